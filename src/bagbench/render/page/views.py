"""Prepares one series, or one pair of runs, for the page's script."""

from typing import Any

import numpy as np

from bagbench.judge.health import slowness
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.case import Case
from bagbench.model.metric import METRICS
from bagbench.render.overview import View
from bagbench.render.page.cases import as_typed, case_entries, short, shown_cases
from bagbench.render.page.curves import ratios_along, scaling_charts
from bagbench.render.verdicts import column_names


def _health(view: View) -> list[dict[str, Any]]:
    """Return a line for each reference: its typical time in each run, as a ratio to its usual one."""
    series = view.history.series
    lines = ((name, slowness(series.times_of(reference))) for reference, name in series.references.items())
    return [{"name": name, "ratios": short(np.exp(own))} for name, own in lines if np.isfinite(own).sum() > 1]


def _by_build(view: View, cases: list[Case]) -> dict[str, Any]:
    """Return matrices with a row for each case and a column for each build."""
    series = view.history.series
    if view.is_pair or len(series.builds) < 2 or not cases:
        return {}
    ratios, stands_out = view.history.against_first_build
    columns = [series.column.get(case.id, -1) for case in cases]  # A case of the stable run alone gets an empty row.
    times, ratios, stands_out = (
        np.column_stack([own, np.full(len(own), np.nan)]).T[columns]
        for own in (series.by_build(series.medians), ratios, stands_out)
    )
    clear = np.ascontiguousarray(stands_out == 1, dtype=np.uint8)
    return {"builds": list(series.builds), "times": short(times), "ratios": short(ratios), "clear": clear}


def _words(cases: list[Case]) -> dict[str, tuple[str, str]]:
    """Map the words that stand for one value of an axis, such as "dense", to that axis and value."""
    axes = {
        name: axis for case in {case.op: case for case in cases}.values() for name, axis in case.benchmark.axes.items()
    }
    return {word: (name, as_typed(value)) for name, axis in axes.items() for value, word in axis.words.items()}


def view_data(view: View | None, verdicts: VerdictSet | None) -> dict[str, Any]:
    """Without a view, the verdicts come from a file whose runs are not at hand."""
    cases = shown_cases(view, verdicts)
    entries = case_entries(cases, view, verdicts)
    charts = scaling_charts(cases)
    if view and (axes := {chart["by"] for chart in charts} - {""}) and (run := view.read_last()):
        along = {axis: ratios_along(run, axis, view.history.thresholds) for axis in axes}
        for entry in entries:
            entry["against"] = {axis: ratios[entry["id"]] for axis, ratios in along.items() if entry["id"] in ratios}
    return {
        "cases": entries,
        "names": column_names(verdicts) if verdicts else ("base", "new"),
        "metrics": {name: {"title": own.title, "unit": own.unit.value} for name, own in METRICS.items()},
        "words": _words(cases),
        "scaling": charts,
        "runs": [shot.label for shot in view.history.series.snapshots] if view else [],
        "health": _health(view) if view else [],
        "builds": [],
        **(_by_build(view, cases) if view else {}),
    }
