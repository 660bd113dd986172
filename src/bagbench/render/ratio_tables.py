"""These tables set the values of one axis side by side, within one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bagbench.errors import InputError, suggest
from bagbench.judge.changes import on_one_clock
from bagbench.judge.contrasts import Contrast, Row, contrasts, rows_by
from bagbench.judge.thresholds import Thresholds
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind
from bagbench.render.case_names import short_name, value_name
from bagbench.render.outline import BulletList, Grid, Heading, Part
from bagbench.units import format_ratio, format_seconds, format_share


def measured_in(row: Row) -> list[Outcome]:
    """The first is the row's baseline."""
    return [outcome for outcome in row.values() if outcome.status == "measured"]


@dataclass(frozen=True)
class Ratios:
    """These are the contrasts of some rows, each by the ids of its baseline and of its other case."""

    found: dict[tuple[str, str], Contrast]
    thresholds: Thresholds

    @classmethod
    def of(cls, run: Run, rows: Sequence[Row], thresholds: Thresholds) -> "Ratios":
        pairs = [(first, other) for first, *others in filter(None, map(measured_in, rows)) for other in others]
        keys = [(first.case.id, other.case.id) for first, other in pairs]
        return cls(dict(zip(keys, contrasts(run, pairs, thresholds), strict=True)), thresholds)

    def contrast(self, row: Row, outcome: Outcome) -> Contrast | None:
        return self.found.get((measured_in(row)[0].case.id, outcome.case.id))

    def cell(self, row: Row, outcome: Outcome | None) -> str:
        """Give a baseline its time, and any other case its ratio."""
        if outcome is None or outcome.status != "measured":
            return outcome.status if outcome else ""
        if not (contrast := self.contrast(row, outcome)):
            return format_seconds(outcome.median)
        return {Kind.SAME: "=", Kind.INCONCLUSIVE: "?"}.get(contrast.kind, "") + format_ratio(contrast.ratio)

    @property
    def legend(self) -> str:
        limit = "the threshold" if self.thresholds.groups else format_share(self.thresholds.general)
        marks = f"= marks a ratio that is within {limit} of 1, and ? one that is within the noise"
        if any(own.kind is Kind.INCONCLUSIVE and own.low is None for own in self.found.values()):
            return f"{marks}, or whose noise is unknown. More --processes would measure it."
        return f"{marks}."


def _interval(contrast: Contrast | None) -> str:
    if not contrast or contrast.low is None or contrast.high is None:
        return ""
    return f"{format_ratio(contrast.low)} to {format_ratio(contrast.high)}"


def in_detail(axis: str, rows: Sequence[Row], ratios: Ratios) -> Iterator[Part]:
    """Yield a line for each case, with its time, and its ratio to the first of its set."""
    lines: list[list[str]] = []
    shown: list[Contrast] = []
    for row in rows:
        first = measured_in(row)[0]
        for outcome in row.values():
            contrast = ratios.contrast(row, outcome)
            seconds = str(outcome.status)
            if outcome.status == "measured":
                seconds = format_seconds(
                    on_one_clock(measured_in(row)[-1] if outcome is first else first, outcome)[1].median
                )
            name = short_name(outcome, [axis]) * (outcome is next(iter(row.values())))
            ratio = ratios.cell(row, outcome) + "†" * (not contrast.alternated) if contrast else ""
            lines.append([name, value_name(outcome, axis), seconds, ratio, _interval(contrast)])
            shown += filter(None, [contrast])
    yield Grid(f"By {axis}", ["case", axis], ["time", "ratio", "95% interval"], lines)
    if not all(contrast.alternated for contrast in shown):
        yield "† The two cases were not measured in alternation, so the interval is wider."


def require_rows(run: Run, typed: str) -> tuple[str, list[Row]]:
    axis = typed if any(typed in outcome.case for outcome in run.outcomes.values()) else typed.lower()
    if rows := rows_by(run, axis)[1]:
        return axis, rows
    axes = dict.fromkeys(name for outcome in run.outcomes.values() for name in outcome.case)
    varied = [name for name in axes if rows_by(run, name)[1]]
    fix = suggest(axis, varied) if varied else "Measure a sweep that lists several values of it."
    raise InputError(f"{run.path or run.source}: no cases differ only in '{typed}'. {fix}")


def outline(run: Run, typed: str, thresholds: Thresholds, description: str) -> Iterator[Part]:
    """Yield the report of `--by`, which has a row for each set of cases and a column for each value."""
    axis, rows = require_rows(run, typed)
    ratios = Ratios.of(run, rows, thresholds)
    values = rows_by(run, axis)[0]
    names = {value: value_name(outcome, axis) for row in rows for value, outcome in row.items()}

    def cell(row: Row, outcome: Outcome | None) -> str:
        if not outcome or not (contrast := ratios.contrast(row, outcome)):
            return ratios.cell(row, outcome)
        return f"{format_seconds(outcome.median)} ({ratios.cell(row, outcome)}{'†' * (not contrast.alternated)})"

    yield from (Heading(f"By {axis}"), description)
    lines = [[short_name(measured_in(row)[0], [axis]), *(cell(row, row.get(own)) for own in values)] for row in rows]
    yield Grid("Time per call, and its ratio to the first in the row", ["case"], [names[own] for own in values], lines)
    missing = ((names[value], own) for row in rows for value, own in row.items() if own.status != "measured")
    if reasons := list(dict.fromkeys(f"{name}, {own.status}: {own.reason}" for name, own in missing)):
        yield BulletList("Not measured", reasons)
    yield from ("", "A row names the axes that are not at their defaults.", ratios.legend)
    if not all(contrast.alternated for contrast in ratios.found.values()):
        yield "† The two cases were not measured in alternation, so the noise is larger."
