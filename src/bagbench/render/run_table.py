"""Renders a row for every case of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress

from rich.console import RenderableType

from bagbench.model.axis import PHASES
from bagbench.model.case import Case
from bagbench.model.metric import EXACT_METRICS, METRICS
from bagbench.model.samples import Outcome
from bagbench.render.case_names import axis_name, named_axes
from bagbench.render.columns import ColumnLayout
from bagbench.render.metrics import format_value
from bagbench.units import format_rate, format_seconds, plural


def _is_starred(outcome: Outcome) -> bool:
    figures = outcome.figures()
    return bool(figures.get("launch_gaps")) or figures.get("judged_on") == "wall"


def _figures(outcome: Outcome) -> dict[str, str]:
    figures = outcome.figures()
    cells = {
        "device" if outcome.case.on_cuda else "median": format_seconds(outcome.median) + "*" * _is_starred(outcome),
        "spread": "" if figures["spread"] is None else f"±{figures['spread']:.0%}",
        "lookups/s": "" if outcome.lookups is None else format_rate(figures["lookups_per_second"]),
        "GB/s": "" if outcome.bytes is None else f"{figures['gb_per_second']:,.2f}",
        "wall": format_seconds(figures["wall_seconds"]) if outcome.case.on_cuda else "",
    }
    cells |= {own.title: format_value(own, figures.get(name)) for name, own in METRICS.items() if own.needs_ranks}
    return cells | {METRICS[name].title: format_value(METRICS[name], figures.get(name)) for name in EXACT_METRICS}


def _entries(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return size if isinstance(size, tuple) else (size,)


def _size(case: Case, axis: str) -> str:
    """Format a size, showing a list as its range."""
    entries = _entries(case[axis])
    return "-".join(f"{end:,}" for end in sorted({min(entries), max(entries)})) if axis in case.sizes else ""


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


def _group_table(title: str, outcomes: list[Outcome]) -> ColumnLayout:
    """Tabulate cases of one operator and one device. A phase or a size that they all share goes into the title."""
    sizes = [axis for axis in outcomes[0].case if any(axis in outcome.case.sizes for outcome in outcomes)]
    # Different lists of sizes can span the same range. Such rows also show their lists.
    alike = Counter(_labels(outcome, sizes) for outcome in outcomes)
    rows = [
        [*_labels(outcome, sizes, alike[_labels(outcome, sizes)] > 1), *_figures(outcome).values()]
        for outcome in sorted(outcomes, key=lambda outcome: _order(outcome.case, sizes))
    ]
    labels = ["phase", *sizes, "options"]
    figures = list(_figures(outcomes[0]))
    columns = list(zip(*rows, strict=True))
    shared = {name: cells[0] for name, cells in zip(labels[:-1], columns, strict=False) if len(set(cells)) == 1}
    if named := [f"{name}:{cell}" if name in sizes else cell for name, cell in shared.items() if cell]:
        title += f": {' '.join(named)}"
    filled = [any(cells) and name not in shared for name, cells in zip([*labels, *figures], columns, strict=True)]
    filled[len(labels) - 1] |= not any(filled[: len(labels)])
    kept = list(compress(labels, filled)), list(compress(figures, filled[len(labels) :]))
    return ColumnLayout(title, *kept, [list(compress(row, filled)) for row in rows], sizes)


def every_row(measured: list[Outcome]) -> Iterator[RenderableType]:
    groups = defaultdict(list)
    for outcome in sorted(measured, key=lambda outcome: (outcome.case["device"], outcome.case.op)):
        groups[f"{outcome.case.op} on {outcome.case['device']}"].append(outcome)
    for title, outcomes in groups.items():
        yield from [""] * (title != next(iter(groups)))
        yield _group_table(title, outcomes)
    if measured:
        has_spread = any(len(outcome.replicates) > 1 for outcome in measured)
        yield "Times are per call." + " spread: half the range of the worker processes' medians." * has_spread
    if starred := list(filter(_is_starred, measured)):
        yield "* The call waits for the device or gives it no work, or the host could not run ahead of it."
        yield "  The device time then includes gaps between launches."
        if on_wall := sum(outcome.figures().get("judged_on") == "wall" for outcome in starred):
            yield f"  Verdicts use the wall time of a call that waits or gives no work: {plural(on_wall, 'case')} here."
