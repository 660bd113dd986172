"""Tables that set the values of one axis side by side, within one run."""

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
from bagbench.render.limit_tables import about_limits, multiples_by_value
from bagbench.render.outline import BulletList, CaseFigure, Grid, Heading, Part
from bagbench.units import format_ratio, format_seconds, format_share

_MARKS = {Kind.SAME: "=", Kind.INCONCLUSIVE: "?"}


def measured_in(row: Row) -> list[Outcome]:
    """Return the measured cases of a row. The first is its baseline."""
    return [outcome for outcome in row.values() if outcome.status == "measured"]


@dataclass(frozen=True)
class Ratios:
    """The contrasts within some rows."""

    by_ids: dict[tuple[str, str], Contrast]  # The keys are the ids of the baseline and of the other case.
    thresholds: Thresholds

    @classmethod
    def of(cls, run: Run, rows: Sequence[Row], thresholds: Thresholds) -> "Ratios":
        pairs = []
        for row in rows:
            measured = measured_in(row)
            pairs += [(measured[0], other) for other in measured[1:]]
        keys = [(baseline.case.id, other.case.id) for baseline, other in pairs]
        return cls(dict(zip(keys, contrasts(run, pairs, thresholds), strict=True)), thresholds)

    def contrast(self, row: Row, outcome: Outcome) -> Contrast | None:
        return self.by_ids.get((measured_in(row)[0].case.id, outcome.case.id))

    def cell(self, row: Row, outcome: Outcome | None) -> str:
        """Give a baseline its time, and any other case its ratio."""
        if outcome is None:
            return ""
        if outcome.status != "measured":
            return outcome.status
        if not (contrast := self.contrast(row, outcome)):
            return CaseFigure.of(outcome.case.id, format_seconds(outcome.median))
        return CaseFigure.of(outcome.case.id, _MARKS.get(contrast.kind, "") + format_ratio(contrast.ratio))

    @property
    def legend(self) -> str:
        limit = "the threshold" if self.thresholds.groups else format_share(self.thresholds.general)
        marks = f"= marks a ratio that is within {limit} of 1, and ? one that is within the noise"
        if any(contrast.kind is Kind.INCONCLUSIVE and contrast.low is None for contrast in self.by_ids.values()):
            return f"{marks}, or whose noise is unknown. More --processes would measure it."
        return f"{marks}."


def _interval(contrast: Contrast | None) -> str:
    if not contrast or contrast.low is None or contrast.high is None:
        return ""
    return f"{format_ratio(contrast.low)} to {format_ratio(contrast.high)}"


def _marked_ratio(row: Row, outcome: Outcome, ratios: Ratios) -> str:
    """Return the ratio, with a † if the two cases did not alternate. A case that has no ratio gets nothing."""
    contrast = ratios.contrast(row, outcome)
    if not contrast:
        return ""
    mark = "" if contrast.alternated else "†"
    return ratios.cell(row, outcome) + mark


def _comparable_time(row: Row, outcome: Outcome) -> str:
    """Give the time on the clock that the ratio uses. The baseline takes the clock of its ratio to the last case."""
    if outcome.status != "measured":
        return outcome.status
    measured = measured_in(row)
    partner = measured[-1] if outcome is measured[0] else measured[0]
    _, on_shared_clock = on_one_clock(partner, outcome)
    return format_seconds(on_shared_clock.median)


def in_detail(axis: str, rows: Sequence[Row], ratios: Ratios) -> Iterator[Part]:
    """Yield a line for each case, with its time, and its ratio to the first of its set."""
    lines = []
    all_alternated = True
    for row in rows:
        for position, outcome in enumerate(row.values()):
            contrast = ratios.contrast(row, outcome)
            if contrast and not contrast.alternated:
                all_alternated = False
            name = short_name(outcome, [axis]) if position == 0 else ""
            time = _comparable_time(row, outcome)
            ratio = _marked_ratio(row, outcome, ratios)
            lines.append([name, value_name(outcome, axis), time, ratio, _interval(contrast)])
    yield Grid(f"By {axis}", ["case", axis], ["time", "ratio", "95% interval"], lines)
    if not all_alternated:
        yield "† The two cases were not measured in alternation, so the interval is wider."


def require_rows(run: Run, typed: str) -> tuple[str, list[Row]]:
    """Return the axis that the user meant, and the sets of cases that differ only in it."""
    axis = typed if any(typed in outcome.case for outcome in run.outcomes.values()) else typed.lower()
    _, rows = rows_by(run, axis)
    if rows:
        return axis, rows
    axes = dict.fromkeys(name for outcome in run.outcomes.values() for name in outcome.case)
    varied = [name for name in axes if rows_by(run, name)[1]]
    fix = suggest(axis, varied) if varied else "Measure a sweep that lists several values of it."
    raise InputError(f"{run.path or run.source}: no cases differ only in '{typed}'. {fix}")


def outline(run: Run, typed: str, thresholds: Thresholds, description: str) -> Iterator[Part]:
    """Yield the report of `--by`, which has a row for each set of cases and a column for each value."""
    axis, rows = require_rows(run, typed)
    ratios = Ratios.of(run, rows, thresholds)
    values, _ = rows_by(run, axis)
    names = {value: value_name(outcome, axis) for row in rows for value, outcome in row.items()}

    def cell(row: Row, outcome: Outcome | None) -> str:
        if outcome and (ratio := _marked_ratio(row, outcome, ratios)):
            return f"{format_seconds(outcome.median)} ({ratio})"
        return ratios.cell(row, outcome)

    lines = []
    reasons = []
    for row in rows:
        cells = [cell(row, row.get(value)) for value in values]
        lines.append([short_name(measured_in(row)[0], [axis]), *cells])
        for value, outcome in row.items():
            if outcome.status != "measured":
                reasons.append(f"{names[value]}, {outcome.status}: {outcome.reason}")

    yield Heading(f"By {axis}")
    yield description
    headers = [names[value] for value in values]
    yield Grid("Time per call, and its ratio to the first in the row", ["case"], headers, lines)
    yield from multiples_by_value(axis, rows, {value: names[value] for value in values})
    if reasons:
        yield BulletList("Not measured", list(dict.fromkeys(reasons)))
    yield from ("", "A row names the axes that are not at their defaults.", ratios.legend)
    if not all(contrast.alternated for contrast in ratios.by_ids.values()):
        yield "† The two cases were not measured in alternation, so the noise is larger."
    yield from about_limits([outcome for row in rows for outcome in measured_in(row)])
