"""Sets the cases of one run against each other: as ratios along an axis, and as curves of time against a size."""

from collections import defaultdict

from bagbench.judge.changes import on_one_clock
from bagbench.judge.contrasts import rows_by
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.suite import suites
from bagbench.model.verdict import Kind
from bagbench.render.page.cases import Entry, as_typed
from bagbench.render.ratio_tables import Ratios, measured_in

_LEAST_SPAN = 1.1  # A choice. Two sizes show growth only if they differ by more than this factor.


def _value_word(case: Case, axis: str) -> str:
    declared = case.benchmark.axes.get(axis)
    if declared and case[axis] in declared.words:
        return declared.words[case[axis]]
    return as_typed(case[axis])


def axes_with_several_values(cases: list[Case]) -> list[str]:
    """The axes of a suite's summary come first, since they are its users' usual questions."""
    values = defaultdict(set)
    for case in cases:
        for axis, value in case.to_dict().items():
            values[axis].add(value)
    asked = [axis for suite in suites() for axis in suite.summary_axes if axis != "phase"]
    return [axis for axis in dict.fromkeys([*asked, *values]) if len(values[axis]) > 1]


def ratios_along(run: Run, axis: str, thresholds: Thresholds) -> dict[str, Entry]:
    """Give each case its ratio to its baseline along the axis, with the two times that the ratio is of."""
    rows = [row for row in rows_by(run, axis)[1] if len(measured_in(row)) > 1]
    if not rows:
        return {}
    ratios = Ratios.of(run, rows, thresholds)
    entries = {}
    for row in rows:
        baseline, *others = measured_in(row)
        for outcome in others:
            contrast = ratios.contrast(row, outcome)
            assert contrast
            timed_baseline, timed_outcome = on_one_clock(baseline, outcome)
            entries[outcome.case.id] = {
                "baseline": baseline.case.id,
                "baseline_value": _value_word(baseline.case, axis),
                "baseline_seconds": timed_baseline.median,
                "seconds": timed_outcome.median,
                "ratio": contrast.ratio,
                "text": str(ratios.cell(row, outcome)),
                "is_clear": contrast.kind in (Kind.SLOWER, Kind.FASTER),
            }
    return entries


def _curves(cases: list[Case], by: str) -> dict[str, list[Case]]:
    """Split the cases by their value of `by`, with its default first. Without that axis they make one curve."""
    if not by:
        return {"": cases}
    curves = defaultdict(list)
    for case in sorted(cases, key=lambda case: not case.is_default(by)):
        curves[_value_word(case, by)].append(case)
    return curves


def _charts(cases: list[Case], size: str, by: str, entries: dict[str, Entry]) -> list[Entry]:
    """Each chart holds cases that differ only in the size and in `by`. Those in which `by` matters come first."""
    cases_by_name = defaultdict(list)
    for case in cases:
        if size in case.sizes and isinstance(case[size], int) and (not by or by in case):
            labels = [label for axis, label in case.labels.items() if axis not in (size, by)]
            cases_by_name[" ".join([case.op, *labels])].append(case)

    def interest(name: str) -> tuple[int, int]:
        ratios = [entries[case.id]["against"].get(by) for case in cases_by_name[name]]
        return sum(ratio["is_clear"] for ratio in ratios if ratio), len(ratios)

    fewest_curves = 2 if by else 1
    charts = []
    for name in sorted(cases_by_name, key=interest, reverse=True):
        curves = [
            {"name": word, "points": sorted((case[size], case.id) for case in members)}
            for word, members in _curves(cases_by_name[name], by).items()
        ]
        if len(curves) >= fewest_curves and any(len(curve["points"]) > 1 for curve in curves):
            charts.append({"size": size, "by": by, "name": name, "curves": curves})
    return charts


def _is_wide(chart: Entry) -> bool:
    """Two close sizes, such as the dims 64 and 65, show no growth. The table of ratios has them."""
    sizes = {size for curve in chart["curves"] for size, _ in curve["points"]}
    return len(sizes) > 2 or bool(max(sizes) > _LEAST_SPAN * min(sizes))


def scaling_charts(cases: list[Case], entries: dict[str, Entry]) -> list[Entry]:
    """The cases must have a time, and their entries their ratios."""
    sizes = dict.fromkeys(axis for case in cases for axis in case.sizes)
    compared = [axis for axis in axes_with_several_values(cases) if axis not in sizes and axis != "op"]
    charts = [chart for by in [*compared, ""] for size in sizes for chart in _charts(cases, size, by, entries)]
    with_wide_charts = {chart["size"] for chart in charts if _is_wide(chart)}
    return [chart for chart in charts if _is_wide(chart) or chart["size"] not in with_wide_charts]
