"""Prepares one series, or one pair of runs, for the page's script."""

import numpy as np

from bagbench.judge.health import slowness
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.case import Case
from bagbench.model.metric import METRICS
from bagbench.render.overview import View
from bagbench.render.page.cases import Entry, as_typed, case_entries, rounded, shown_cases
from bagbench.render.page.curves import axes_with_several_values, ratios_along, scaling_charts
from bagbench.render.verdicts import column_names


def _health(view: View) -> list[Entry]:
    """Return a line for each reference: its typical time in each run, as a ratio to its usual one."""
    series = view.history.series
    lines = []
    for reference, name in series.references.items():
        ratios = np.exp(slowness(series.times_of(reference)))
        if np.count_nonzero(np.isfinite(ratios)) > 1:
            lines.append({"name": name, "ratios": rounded(ratios)})
    return lines


def _add_builds(view: View, entries: dict[str, Entry]) -> list[str]:
    """Give each case that ever had a time its figures in each build, and return the builds."""
    series = view.history.series
    if view.is_pair or len(series.builds) < 2:
        return []
    times = series.by_build(series.medians)
    ratios, stands_out = view.history.against_first_build
    for case_id, column in series.column.items():
        if case_id in entries and not np.isnan(times[:, column]).all():
            entries[case_id]["by_build"] = {
                "times": rounded(times[:, column]),
                "ratios": rounded(ratios[:, column]),
                "is_clear": np.ascontiguousarray(stands_out[:, column], dtype=np.uint8),
            }
    return list(series.builds)


def _add_ratios(view: View, cases: list[Case], entries: dict[str, Entry]) -> list[str]:
    """Give each case its ratios to other cases of the last run, and return the axes that have any."""
    if view.last_run is None:
        return []
    axes = []
    for axis in axes_with_several_values(cases):
        ratios = ratios_along(view.last_run, axis, view.history.thresholds)
        for case_id in ratios.keys() & entries.keys():
            entries[case_id]["against"][axis] = ratios[case_id]
        if ratios:
            axes.append(axis)
    return axes


def _value_words(cases: list[Case]) -> dict[str, tuple[str, str]]:
    """Map the words that stand for one value of an axis, such as "dense", to that axis and value."""
    benchmarks = {case.op: case.benchmark for case in cases}
    return {
        word: (name, as_typed(value))
        for benchmark in benchmarks.values()
        for name, axis in benchmark.axes.items()
        for value, word in axis.words.items()
    }


def view_data(view: View | None, verdicts: VerdictSet | None) -> Entry:
    """Without a view, the verdicts come from a file whose runs are not at hand."""
    cases = shown_cases(view, verdicts)
    entries = {entry["id"]: {**entry, "against": {}} for entry in case_entries(cases, view, verdicts)}
    timed = [case for case in cases if entries[case.id].keys() & {"seconds", "derived_seconds"}]
    data: Entry = {
        "cases": list(entries.values()),
        "names": column_names(verdicts) if verdicts else ("base", "new"),
        "metrics": {name: {"title": metric.title, "unit": metric.unit.value} for name, metric in METRICS.items()},
        "words": _value_words(cases),
        "runs": [],
        "builds": [],
        "health": [],
        "ratio_axes": [],
    }
    if view:
        data["runs"] = [snapshot.label for snapshot in view.history.series.snapshots]
        data["builds"] = _add_builds(view, entries)
        data["health"] = _health(view)
        data["ratio_axes"] = _add_ratios(view, timed, entries)
    data["scaling"] = scaling_charts(timed, entries)
    return data
