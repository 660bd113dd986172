"""Sets the cases of a run that was made with --limit against their limits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from bagbench.judge.contrasts import Row
from bagbench.model.samples import Outcome
from bagbench.model.values import Value
from bagbench.render.case_names import short_name
from bagbench.render.outline import CaseFigure, Grid, Part
from bagbench.units import format_ratio, format_seconds, plural

_CASES_WITH_MOST_TO_GAIN = 5  # A choice.
_LEAST_CREDIBLE_MULTIPLE = 0.9  # A choice. Noise alone seldom puts a case further below its limit.


def limit_name(outcome: Outcome) -> str:
    return "bandwidth bound" if outcome.case.on_cuda else "limit"


def limit_cells(outcome: Outcome) -> dict[str, str]:
    """Return a case's cells by their headers. They are empty if it has no limit."""
    limit = outcome.limit
    return {
        limit_name(outcome): format_seconds(limit) if limit else "",
        "multiple": format_ratio(outcome.median / limit) if limit else "",
    }


def multiples_by_value(axis: str, rows: Sequence[Row], names: Mapping[Value, str]) -> Iterator[Part]:
    """Yield the table that --by adds, which has a column for each value in `names`."""

    def cell(outcome: Outcome | None) -> str:
        if outcome is None or not (limit := outcome.limit):
            return ""
        return f"{format_ratio(outcome.median / limit)} of {format_seconds(limit)}"

    lines = []
    kinds: set[str] = set()
    for row in rows:
        if with_limit := [outcome for outcome in row.values() if outcome.limit]:
            kinds.update(map(limit_name, with_limit))
            lines.append([short_name(with_limit[0], [axis]), *(cell(row.get(value)) for value in names)])
    if lines:
        title = f"Time as a multiple of the {' or the '.join(sorted(kinds, reverse=True))}"
        yield Grid(title, ["case"], list(names.values()), lines)


def _most_to_gain(name: str, outcomes: Sequence[Outcome]) -> Iterator[Part]:
    gains = {outcome.case.id: outcome.median - outcome.limit for outcome in outcomes if outcome.limit}
    gaining = [outcome for outcome in outcomes if gains[outcome.case.id] > 0]
    gaining.sort(key=lambda outcome: -gains[outcome.case.id])
    rows = []
    for outcome in gaining[:_CASES_WITH_MOST_TO_GAIN]:
        case_id = outcome.case.id
        figures = format_seconds(outcome.median), *limit_cells(outcome).values(), format_seconds(gains[case_id])
        rows.append([CaseFigure.of(case_id, short_name(outcome)), *figures])
    if rows:
        yield Grid("Most time to gain", ["case"], ["time", name, "multiple", "to gain"], rows)


def _notes(measured: Sequence[Outcome], names: Sequence[str]) -> Iterator[str]:
    if "limit" in names:
        yield "limit: the least time that this machine needs to move the case's data. multiple: the time over that."
    if "bandwidth bound" in names:
        yield "bandwidth bound: the bytes that must move, over the measured bandwidth. multiple: the time over that."
    for outcome in measured:
        if outcome.limit and (multiple := outcome.median / outcome.limit) < _LEAST_CREDIBLE_MULTIPLE:
            yield (
                f"Warning: {outcome.case.id} took {format_ratio(multiple)} of its {limit_name(outcome)}, "
                "which is therefore no bound for it. Measure it again with more --processes on a quiet machine."
            )
    for reason, count in Counter(outcome.why_no_limit for outcome in measured if outcome.why_no_limit).items():
        yield f"No limit for {plural(count, 'case')}: {reason}."


def _by_name_of_limit(measured: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    by_name: dict[str, list[Outcome]] = {}
    for outcome in measured:
        if outcome.limit:
            by_name.setdefault(limit_name(outcome), []).append(outcome)
    return by_name


def every_multiple(measured: Sequence[Outcome]) -> Iterator[Part]:
    """Yield a row for each case that has a limit, the furthest from it first."""
    for name, outcomes in _by_name_of_limit(measured).items():
        outcomes.sort(key=lambda outcome: (outcome.limit or 0.0) / outcome.median)
        rows = [
            [outcome.case.id, format_seconds(outcome.median), *limit_cells(outcome).values()] for outcome in outcomes
        ]
        yield Grid(f"Each case against its {name}", ["case"], ["time", name, "multiple"], rows, has_ids=True)


def about_limits(measured: Sequence[Outcome]) -> Iterator[Part]:
    """Yield the cases with the most time to gain, and what the figures mean. A run without --limit gets nothing."""
    by_name = _by_name_of_limit(measured)
    for name, outcomes in by_name.items():
        if len(measured) > 1:
            yield from _most_to_gain(name, outcomes)
    if notes := list(_notes(measured, list(by_name))):
        yield from ("", *notes)
