"""The summary of a run answers, in about one screen, what each choice costs against its baseline."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bagbench.judge.contrasts import Row, rows_by
from bagbench.judge.thresholds import Thresholds
from bagbench.model.axis import PHASES
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.suite import suites
from bagbench.render.case_names import short_name, unusual_axes, value_name
from bagbench.render.outline import Grid, Part
from bagbench.render.ratio_tables import Ratios, in_detail, measured_in

# Both limits are choices. With the closing lines, they fill a screen of about 50 lines.
_MOST_TABLES = 6
_MOST_LINES = 5


class _Plainness(NamedTuple):
    """How well a line stands for its table. Lower is plainer, and earlier fields count first."""

    unusual_options: int  # Axes that are not at their defaults, apart from sizes.
    negated_ratio_count: int
    unusual_axes: int

    @classmethod
    def of(cls, baseline: Outcome, ratio_count: int, axis: str) -> "_Plainness":
        unusual = unusual_axes(baseline, [axis, "phase", "device"])
        options = [name for name in unusual if name not in baseline.case.sizes]
        return cls(len(options), -ratio_count, len(unusual))


def _plainest(baselines: Sequence[Outcome], ratio_counts: Sequence[int], axis: str) -> list[int]:
    """Choose the lines to show, given each line's baseline and number of ratios. Return their indices, in order.

    Only lines with the fewest unusual options are shown. Each operator and device gets a line before any gets another.
    """
    plainness = [_Plainness.of(baseline, count, axis) for baseline, count in zip(baselines, ratio_counts, strict=True)]
    fewest_options = min(plainness).unusual_options
    candidates = [line for line in range(len(baselines)) if plainness[line].unusual_options == fewest_options]
    candidates.sort(key=lambda line: plainness[line])

    lines_so_far: Counter[tuple[str, str]] = Counter()
    rank_in_operator = {}
    for line in candidates:
        case = baselines[line].case
        rank_in_operator[line] = lines_so_far[case.op, case["device"]]
        lines_so_far[case.op, case["device"]] += 1
    candidates.sort(key=lambda line: rank_in_operator[line])
    return sorted(candidates[:_MOST_LINES])


def _by_phase(title: str, axis: str, rows: Sequence[Row], ratios: Ratios) -> Grid:
    """An axis with two values needs one ratio for each set of cases, so the phases can stand side by side."""
    rows_by_name: dict[str, dict[str, Row]] = defaultdict(dict)  # The inner keys are phases.
    for row in rows:
        baseline = measured_in(row)[0]
        name = short_name(baseline, [axis, "phase"])
        rows_by_name[name][baseline.case["phase"]] = row
    names = list(rows_by_name)
    first_rows = [next(iter(by_phase.values())) for by_phase in rows_by_name.values()]
    baselines = [measured_in(row)[0] for row in first_rows]
    ratio_counts = [len(by_phase) for by_phase in rows_by_name.values()]
    shown_names = [names[line] for line in _plainest(baselines, ratio_counts, axis)]
    phases = [phase for phase in PHASES if any(phase in rows_by_name[name] for name in shown_names)]

    def cell(row: Row | None) -> str:
        return ratios.cell(row, measured_in(row)[1]) if row else ""

    lines = []
    for name in shown_names:
        cells = [cell(rows_by_name[name].get(phase)) for phase in phases]
        lines.append([name, *cells])
    return Grid("", [title], phases, lines)


def _by_value(title: str, axis: str, run: Run, rows: Sequence[Row], ratios: Ratios) -> Grid:
    most_measured = max(len(measured_in(row)) for row in rows)
    fullest_rows = [row for row in rows if len(measured_in(row)) == most_measured]
    baselines = [measured_in(row)[0] for row in fullest_rows]
    ratio_counts = [most_measured - 1] * len(fullest_rows)
    shown_rows = [fullest_rows[line] for line in _plainest(baselines, ratio_counts, axis)]
    names = {value: value_name(outcome, axis) for row in shown_rows for value, outcome in row.items()}
    all_values, _ = rows_by(run, axis)
    values = [value for value in all_values if value in names]
    lines = []
    for row in shown_rows:
        cells = [ratios.cell(row, row.get(value)) for value in values]
        lines.append([short_name(measured_in(row)[0], [axis]), *cells])
    return Grid("", [title], [names[value] for value in values], lines)


def _table(run: Run, axis: str, rows: Sequence[Row], ratios: Ratios) -> Grid:
    values = {value for row in rows for value, outcome in row.items() if outcome.status == "measured"}
    all_have_phases = all(measured_in(row)[0].case.get("phase") in PHASES for row in rows)
    if len(values) != 2 or axis == "phase" or not all_have_phases:
        return _by_value(f"by {axis}", axis, run, rows, ratios)
    baseline, other = measured_in(rows[0])
    title = f"{value_name(other, axis)} against {value_name(baseline, axis)}"
    definition = baseline.case.benchmark.axes.get(axis)
    values_name_the_axis = definition and (definition.words or definition.needs_no_name)
    if not values_name_the_axis:
        title = f"{axis} {title}"
    return _by_phase(title, axis, rows, ratios)


def varied_axes(run: Run) -> dict[str, list[Row]]:
    """Return each axis's sets of measured cases that differ in nothing else. A suite's summary axes come first."""
    values_by_axis = defaultdict(set)
    for outcome in run.having("measured"):
        for axis, value in outcome.case.items():
            values_by_axis[axis].add(value)
    leading_axes = [axis for suite in suites() for axis in suite.summary_axes]
    varied = {}
    for axis in dict.fromkeys([*leading_axes, *values_by_axis]):
        if len(values_by_axis[axis]) < 2:
            continue
        _, rows = rows_by(run, axis)
        if rows_with_ratios := [row for row in rows if len(measured_in(row)) > 1]:
            varied[axis] = rows_with_ratios
        if len(varied) == _MOST_TABLES:
            break
    return varied


def _usual_sizes(run: Run) -> str:
    cases = {outcome.case.op: outcome.case for outcome in run.having("measured")}.values()
    sizes = {name: case.benchmark.defaults.get(name) for case in cases for name in case.sizes}
    return " ".join(f"{name}:{size:,}" for name, size in sizes.items() if isinstance(size, int))


def summary(run: Run, varied: dict[str, list[Row]], thresholds: Thresholds, is_brief: bool) -> Iterator[Part]:
    """Yield a few lines for each axis if `is_brief`, and otherwise every ratio with its interval."""
    ratios = Ratios.of(run, [row for rows in varied.values() for row in rows], thresholds)
    for axis, rows in varied.items():
        if is_brief:
            yield _table(run, axis, rows, ratios)
        else:
            yield from in_detail(axis, rows, ratios)
    yield from ("", ratios.legend)
    if is_brief and (sizes := _usual_sizes(run)):
        yield f"Unless named: {sizes}"
