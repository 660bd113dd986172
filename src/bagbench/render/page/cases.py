"""Gathers all that the page tells of each case. templates/page/types.d.ts describes the keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.judge.figures import COLUMNS
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.axis import spell
from bagbench.model.case import Case
from bagbench.model.metric import METRICS, WALL
from bagbench.model.values import Value
from bagbench.model.verdict import Verdict
from bagbench.render.overview import View
from bagbench.render.reproduce import ab_command, run_command
from bagbench.stats.groups import Floats


def short(values: Floats) -> NDArray[np.float32]:
    """Round to four digits, which keeps a year of runs to a few megabytes. NaN becomes null."""
    scale = 10.0 ** (3 - np.floor(np.log10(values)))
    return np.ascontiguousarray(np.round(values * scale) / scale, dtype=np.float32)


def as_typed(value: Value) -> str:
    """Spell a value as --where takes it. A value with a space is spelled as in an id, so that it stays one word."""
    return str(value).lower() if value is None or isinstance(value, bool) else spell(value)


def _of_verdict(verdict: Verdict) -> dict[str, Any]:
    metrics = {
        name: {"verdict": own.kind.value, "base": own.base, "value": own.new, "ratio": own.ratio}
        for name, own in verdict.metrics.items()
    }
    told = {name: getattr(verdict, name) for name in ("low", "high", "threshold", "note", "since", "base_seconds")}
    seconds = {"seconds": verdict.new_seconds} if verdict.new_seconds else {}
    return {"verdict": verdict.kind.value, "ratio": verdict.apparent_ratio, "metrics": metrics, **told, **seconds}


def _of_last_run(view: View, case_id: str, place: int | None) -> dict[str, Any]:
    """`place` is the case's row among the last run's measured ones."""
    last = view.history.last
    if not (outcome := last.outcomes.get(case_id)):
        return {"verdict": "removed"}
    found: dict[str, Any] = {"verdict": outcome.status, "note": outcome.reason}
    if place is None:
        return found
    timed = {name: float(rows[case_id][0]) for name, rows in last.metric_figures.items() if case_id in rows}
    found["metrics"] = {name: {"value": value} for name, value in (outcome.exact | timed).items() if name in METRICS}
    found["seconds"] = float(view.history.series.medians[-1, view.history.series.column[case_id]])
    if WALL.name in timed and case_id not in last.needs_wall_time:
        found["device_seconds"] = float(last.figures[place, COLUMNS.index("median")])
    bandwidth = view.bandwidths.get(case_id)
    return found | (bandwidth._asdict() if bandwidth else {})


def _past(view: View, case_id: str) -> dict[str, Any] | None:
    history = view.history
    if view.is_pair or not (trend := history.trends.get(case_id)):
        return None
    rows = history.rows_of(case_id)
    column = history.series.column[case_id]
    chain = history.chains[case_id]
    fitted = np.full(len(history.series.snapshots), np.nan)
    fitted[rows] = trend.fitted
    changes = ((int(rows[own.start]), float(np.exp(own.size)), own.is_creep) for own in trend.changes)
    return {
        "measured": short(history.series.medians[:, column]),
        "corrected": short(np.exp(history.levels[:, column])),
        "fitted": short(np.exp(fitted)),
        "is_corrected": bool(history.series.is_corrected[column]) or chain.has_reference_builds,
        "noise": trend.noise,
        "changes": [dict(zip(("run", "ratio", "is_creep"), own, strict=True)) for own in changes],
        "breaks": [int(rows[place]) for place in chain.breaks],
    }


def _command(view: View, case: Case) -> str | None:
    """Return the command that repeats the comparison, or else the one that times the case alone."""
    history = view.history
    last = view.history.last
    if case.is_foreign or case.id not in last.outcomes:
        return None
    if view.is_pair:
        base = history.series.snapshots[0].run
    elif trend := history.trends.get(case.id):
        base = history.snapshot_at(case.id, trend.baseline[-1]).run
    elif len(rows := history.rows_of(case.id)) and rows[-1] < len(history.series.snapshots) - 1:
        base = history.series.snapshots[rows[-1]].run  # It is the last run in which the case had a time.
    else:
        return run_command(case, last.run)
    return ab_command(case, base.environment, last.environment, last.run, base)


def shown_cases(view: View | None, verdicts: VerdictSet | None) -> list[Case]:
    """Cases that never ran, such as those for an absent GPU, are only counted in the conclusion."""
    judged = {own.id: verdicts.cases[own.id] for own in verdicts.records if own.ran} if verdicts else {}
    if view is None or view.is_pair:
        return list(judged.values())
    outcomes = view.history.series.outcomes
    return list(
        ({i: own.case for i, own in outcomes.items() if own.status in ("measured", "failed")} | judged).values()
    )


def case_entries(cases: list[Case], view: View | None, verdicts: VerdictSet | None) -> list[dict[str, Any]]:
    records = {verdict.id: verdict for verdict in verdicts.records} if verdicts else {}
    places = {case_id: place for place, case_id in enumerate(view.history.last.measured)} if view else {}
    entries = []
    for case in cases:
        entry: dict[str, Any] = {"id": case.id, "axes": {name: as_typed(own) for name, own in case.to_dict().items()}}
        if view and case.id in view.history.series.column:
            entry |= _of_last_run(view, case.id, places.get(case.id))
            entry |= {"past": _past(view, case.id), "command": _command(view, case)}
        if verdicts and case.id in records:
            judged = _of_verdict(records[case.id])
            entry |= judged | {"metrics": entry.get("metrics", {}) | judged["metrics"]}
            entry["command"] = verdicts.commands.get(case.id, entry.get("command"))
        entries.append(entry)
    return entries
