"""Renders a row for every case of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from bagbench.model.axis import PHASES
from bagbench.model.case import Case
from bagbench.model.metric import EXACT_METRICS, METRICS
from bagbench.model.samples import Outcome
from bagbench.model.step import ModelStep
from bagbench.render.case_names import axis_name, named_axes
from bagbench.render.columns import ColumnLayout
from bagbench.render.limit_tables import limit_cells
from bagbench.render.metrics import format_value
from bagbench.render.steps import names_of
from bagbench.units import format_rate, format_seconds, plural


def _is_starred(outcome: Outcome) -> bool:
    """A star marks a device time that includes gaps between launches."""
    figures = outcome.figures()
    return bool(figures.get("launch_gaps")) or figures.get("judged_on") == "wall"


def _figures(outcome: Outcome) -> dict[str, str]:
    """Return the cells of figures by their headers."""
    figures = outcome.figures()
    time_header = "device" if outcome.case.on_cuda else "median"
    star = "*" if _is_starred(outcome) else ""
    cells = {
        time_header: format_seconds(outcome.median) + star,
        "spread": "" if figures["spread"] is None else f"±{figures['spread']:.0%}",
        **limit_cells(outcome),
        "lookups/s": "" if outcome.lookups is None else format_rate(figures["lookups_per_second"]),
        "GB/s": "" if outcome.bytes is None else f"{figures['gb_per_second']:,.2f}",
        "wall": format_seconds(figures["wall_seconds"]) if outcome.case.on_cuda else "",
    }
    metrics_of_ranks = [name for name, metric in METRICS.items() if metric.needs_ranks]
    for name in (*metrics_of_ranks, *EXACT_METRICS):
        metric = METRICS[name]
        cells[metric.title] = format_value(metric, figures.get(name))
    return cells


def _entries(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return size if isinstance(size, tuple) else (size,)


def _size(case: Case, axis: str) -> str:
    """Format a size, showing a list as its range."""
    if axis not in case.sizes:
        return ""
    entries = _entries(case[axis])
    return "-".join(f"{end:,}" for end in sorted({min(entries), max(entries)}))


def _labels(outcome: Outcome, sizes: list[str], with_lists: bool = False) -> tuple[str, ...]:
    case = outcome.case
    options = (
        axis_name(outcome, axis)
        for axis in named_axes(outcome)
        if axis not in (*sizes, "phase", "device") or (with_lists and isinstance(case[axis], tuple))
    )
    return str(case.get("phase", "")), *(_size(case, axis) for axis in sizes), " ".join(options)


def _order(case: Case, sizes: list[str]) -> list[int]:
    phase = PHASES.index(case["phase"]) if case.get("phase") in PHASES else len(PHASES)
    return [phase, *(max(_entries(case[axis])) for axis in sizes)]


def _rows(outcomes: list[Outcome], sizes: list[str]) -> list[list[str]]:
    label_counts = Counter(_labels(outcome, sizes) for outcome in outcomes)
    rows = []
    for outcome in sorted(outcomes, key=lambda outcome: _order(outcome.case, sizes)):
        # Different lists of sizes can span the same range. Such rows also show their lists.
        is_ambiguous = label_counts[_labels(outcome, sizes)] > 1
        rows.append([*_labels(outcome, sizes, with_lists=is_ambiguous), *_figures(outcome).values()])
    return rows


def _group_table(title: str, outcomes: list[Outcome]) -> ColumnLayout:
    """Tabulate cases of one operator and one device. A phase or a size that they all share goes into the title."""
    sizes = [axis for axis in outcomes[0].case if any(axis in outcome.case.sizes for outcome in outcomes)]
    rows = _rows(outcomes, sizes)
    labels = ["phase", *sizes, "options"]
    headers = [*labels, *_figures(outcomes[0])]
    options_column = len(labels) - 1

    shared_values = []
    label_columns = []
    figure_columns = []
    for column, header in enumerate(headers):
        cells = {row[column] for row in rows}
        if not any(cells):
            continue
        if column > options_column:
            figure_columns.append(column)
        elif column == options_column or len(cells) > 1:
            label_columns.append(column)
        elif header in sizes:
            shared_values.append(f"{header}:{cells.pop()}")
        else:
            shared_values.append(cells.pop())
    if shared_values:
        title += f": {' '.join(shared_values)}"
    if not label_columns:  # A layout needs one column of labels, even an empty one.
        label_columns = [options_column]

    return ColumnLayout(
        title,
        [headers[column] for column in label_columns],
        [headers[column] for column in figure_columns],
        [[row[column] for column in label_columns + figure_columns] for row in rows],
        sizes,
    )


def every_row(measured: list[Outcome], step: ModelStep | None = None) -> Iterator[RenderableType]:
    groups = defaultdict(list)
    for outcome in sorted(measured, key=lambda outcome: (outcome.case["device"], outcome.case.op)):
        title = f"{outcome.case.op} on {outcome.case['device']}"
        if names := names_of(step, outcome.case.id):
            title = f"{names}, {title}"
        groups[title].append(outcome)
    for position, (title, outcomes) in enumerate(groups.items()):
        if position > 0:
            yield ""
        yield _group_table(title, outcomes)
    if any(len(outcome.replicates) > 1 for outcome in measured):
        yield "Times are per call. spread: half the range of the worker processes' medians."
    elif measured:
        yield "Times are per call."
    if starred := list(filter(_is_starred, measured)):
        yield "* The call waits for the device or gives it no work, or the host could not run ahead of it."
        yield "  The device time then includes gaps between launches."
        if on_wall := sum(outcome.figures().get("judged_on") == "wall" for outcome in starred):
            yield f"  Verdicts use the wall time of a call that waits or gives no work: {plural(on_wall, 'case')} here."
