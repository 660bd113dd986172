"""Finds the curves of time against a size, and the sets of curves that differ in one other axis."""

from collections import defaultdict
from typing import Any

from bagbench.judge.contrasts import rows_by
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.suite import suites
from bagbench.render.page.cases import as_typed
from bagbench.render.ratio_tables import Ratios, measured_in


def _word(case: Case, axis: str) -> str:
    known = case.benchmark.axes.get(axis)
    return known.words[case[axis]] if known and case[axis] in known.words else as_typed(case[axis])


def _varied(cases: list[Case]) -> list[str]:
    """List the axes whose values are worth a curve each. A suite's own questions come first."""
    values = defaultdict(set)
    sizes = {axis for case in cases for axis in case.sizes}
    for axis, value in (item for case in cases for item in case.to_dict().items()):
        values[axis].add(value)
    asked = (axis for suite in suites() for axis in suite.summary_axes if axis != "phase")
    return [axis for axis in dict.fromkeys([*asked, *values]) if len(values[axis]) > 1 and axis not in (*sizes, "op")]


def _charts(cases: list[Case], size: str, by: str) -> list[dict[str, Any]]:
    """Each chart holds cases that differ only in the size and in `by`. The fullest charts come first."""
    sets: dict[str, list[int]] = defaultdict(list)
    for row, case in enumerate(cases):
        if size in case.sizes and isinstance(case[size], int) and (not by or by in case):
            labels = (label for axis, label in case.labels.items() if axis not in (size, by))
            sets[" ".join([case.op, *labels])].append(row)
    charts = []
    for name, rows in sorted(sets.items(), key=lambda item: -len(item[1])):
        curves = defaultdict(list)
        for row in sorted(rows, key=lambda row: bool(by) and not cases[row].is_default(by)):
            curves[_word(cases[row], by) if by else ""].append((cases[row][size], row))
        if len(curves) > bool(by) and max(map(len, curves.values())) > 1:
            lines = [{"name": word, "points": sorted(points)} for word, points in curves.items()]
            charts.append({"size": size, "by": by, "name": name, "curves": lines})
    return charts


def scaling_charts(cases: list[Case]) -> list[dict[str, Any]]:
    sizes = dict.fromkeys(axis for case in cases for axis in case.sizes)
    return [chart for by in [*_varied(cases), ""] for size in sizes for chart in _charts(cases, size, by)]


def ratios_along(run: Run, axis: str, thresholds: Thresholds) -> dict[str, str]:
    """Give each case its ratio to its baseline along the axis, marked as in a run's own tables."""
    rows = [row for row in rows_by(run, axis)[1] if len(measured_in(row)) > 1]
    ratios = Ratios.of(run, rows, thresholds)
    against = ((row, own, _word(measured_in(row)[0].case, axis)) for row in rows for own in measured_in(row)[1:])
    return {own.case.id: f"{ratios.cell(row, own)} of {baseline}" for row, own, baseline in against}
