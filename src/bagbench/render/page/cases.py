"""Gathers all that the page tells of each case. templates/page/types.d.ts describes the keys."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.judge.figures import COLUMNS
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.axis import spell
from bagbench.model.case import Case
from bagbench.model.metric import METRICS, WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.values import Value
from bagbench.model.verdict import Verdict
from bagbench.render.limit_tables import limit_name
from bagbench.render.overview import View
from bagbench.render.reproduce import ab_command, run_command
from bagbench.stats.groups import Floats

Entry = dict[str, Any]


def rounded(values: Floats) -> NDArray[np.float32]:
    """Round to four digits, which keeps a year of runs to a few megabytes. NaN becomes null."""
    scale = 10.0 ** (3 - np.floor(np.log10(values)))
    return np.ascontiguousarray(np.round(values * scale) / scale, dtype=np.float32)


def as_typed(value: Value) -> str:
    """Spell a value as --where takes it. A value with a space is spelled as in an id, so that it stays one word."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return spell(value)


def has_derived_time(verdict: Verdict) -> bool:
    """Where the sides took turns, a verdict's new time is its base time multiplied by its ratio."""
    if verdict.foreign or not (verdict.ratio and verdict.base_seconds and verdict.new_seconds):
        return False
    return math.isclose(verdict.new_seconds, verdict.base_seconds * verdict.ratio)


def _allows_for_machine(verdict: Verdict, case: Case) -> bool:
    """The yardsticks say nothing about a GPU, and other tools do not time them."""
    if verdict.ratio is None or has_derived_time(verdict):
        return False
    return verdict.by_reference or not (verdict.foreign or case.on_cuda)


def _of_verdict(verdict: Verdict, case: Case) -> Entry:
    entry: Entry = {
        "verdict": verdict.kind.value,
        "ratio": verdict.apparent_ratio,
        "low": verdict.low,
        "high": verdict.high,
        "threshold": verdict.threshold,
        "note": verdict.note,
        "since": verdict.since,
        "allows_for_machine": _allows_for_machine(verdict, case),
        "base_seconds": verdict.base_seconds,
        "metrics": {
            name: {"verdict": metric.kind.value, "base": metric.base, "value": metric.new, "ratio": metric.ratio}
            for name, metric in verdict.metrics.items()
        },
    }
    if has_derived_time(verdict):
        entry["derived_seconds"] = verdict.new_seconds
    elif verdict.new_seconds:
        entry["seconds"] = verdict.new_seconds
    return entry


def _of_limit(outcome: Outcome) -> Entry:
    if limit := outcome.limit:
        return {"limit": {"name": limit_name(outcome), "seconds": limit, "multiple": outcome.median / limit}}
    return {"why_no_limit": outcome.why_no_limit} if outcome.why_no_limit else {}


def _of_last_run(view: View, case_id: str, row: int | None) -> Entry:
    """`row` is the case's place among the last run's measured ones."""
    last = view.history.last
    series = view.history.series
    outcome = last.outcomes.get(case_id)
    if outcome is None:
        return {"verdict": "removed"}
    if row is None:
        return {"verdict": outcome.status, "note": outcome.reason}
    median = COLUMNS.index("median")
    timed = {name: float(rows[case_id][median]) for name, rows in last.metric_figures.items() if case_id in rows}
    entry: Entry = {
        "verdict": outcome.status,
        "note": outcome.reason,
        "seconds": float(series.medians[-1, series.column[case_id]]),
        "metrics": {name: {"value": value} for name, value in (outcome.exact | timed).items() if name in METRICS},
    }
    if WALL.name in timed and case_id not in last.needs_wall_time:
        entry["device_seconds"] = float(last.figures[row, median])
    if outcome.bytes is not None:
        entry["gb_per_second"] = outcome.bytes / entry["seconds"] / 1e9
    if view.last_run and case_id in view.last_run.outcomes:
        entry |= _of_limit(view.last_run.outcomes[case_id])
    return entry


def _past(view: View, case_id: str) -> Entry | None:
    history = view.history
    if view.is_pair or case_id not in history.trends:
        return None
    trend = history.trends[case_id]
    chain = history.chains[case_id]
    runs = history.rows_of(case_id)
    column = history.series.column[case_id]
    measured = history.series.medians[:, column]
    corrected = np.exp(history.levels[:, column])
    fitted = np.full(len(measured), np.nan)
    fitted[runs] = np.exp(trend.fitted)
    # The levels are only meant to be compared with each other: the first runs set their scale, however slow those
    # found the machine. The median run is what a reader takes for usual.
    to_usual_speed = np.median(measured[runs] / corrected[runs])
    is_corrected = bool(history.series.is_corrected[column]) or chain.has_reference_builds
    return {
        "measured": rounded(measured),
        "corrected": rounded(corrected * to_usual_speed) if is_corrected else None,
        "fitted": rounded(fitted * to_usual_speed),
        "noise": trend.noise,
        "changes": [
            {"run": int(runs[change.start]), "ratio": math.exp(change.size), "is_creep": change.is_creep}
            for change in trend.changes
        ],
        "breaks": [int(runs[position]) for position in chain.breaks],
    }


def _base_run(view: View, case_id: str) -> Run | None:
    history = view.history
    snapshots = history.series.snapshots
    if view.is_pair:
        return snapshots[0].run
    if trend := history.trends.get(case_id):
        return history.snapshot_at(case_id, trend.baseline[-1]).run
    runs_with_a_time = history.rows_of(case_id)
    if len(runs_with_a_time) and runs_with_a_time[-1] < len(snapshots) - 1:
        return snapshots[int(runs_with_a_time[-1])].run
    return None


def _command(view: View, case: Case) -> str | None:
    """Return the command that repeats the comparison, or else the one that times the case alone."""
    last = view.history.last
    if case.is_foreign or case.id not in last.outcomes:
        return None
    if base := _base_run(view, case.id):
        return ab_command(case, base.environment, last.environment, last.run, base)
    return run_command(case, last.run)


def shown_cases(view: View | None, verdicts: VerdictSet | None) -> list[Case]:
    """A history also shows the cases that only its earlier runs tried."""
    cases = {}
    if view and not view.is_pair:
        for case_id, outcome in view.history.series.outcomes.items():
            if case_id in view.history.last.outcomes or outcome.status in ("measured", "failed"):
                cases[case_id] = outcome.case
    if verdicts:
        cases |= {verdict.id: verdicts.cases[verdict.id] for verdict in verdicts.records}
    return list(cases.values())


def case_entries(cases: list[Case], view: View | None, verdicts: VerdictSet | None) -> list[Entry]:
    verdict_of = {verdict.id: verdict for verdict in verdicts.records} if verdicts else {}
    row_of = {case_id: row for row, case_id in enumerate(view.history.last.measured)} if view else {}
    entries = []
    for case in cases:
        entry: Entry = {"id": case.id, "axes": {axis: as_typed(value) for axis, value in case.to_dict().items()}}
        if view and case.id in view.history.series.column:
            entry |= _of_last_run(view, case.id, row_of.get(case.id))
            entry["past"] = _past(view, case.id)
            entry["command"] = _command(view, case)
        if verdicts and case.id in verdict_of:
            measured_metrics = entry.get("metrics", {})
            entry |= _of_verdict(verdict_of[case.id], case)
            entry["metrics"] = measured_metrics | entry["metrics"]
            entry["command"] = verdicts.commands.get(case.id, entry.get("command"))
        entries.append(entry)
    return entries
