"""Makes `explain`'s sentences and tables for one case."""

from collections.abc import Iterator, Sequence

from bagbench.engine.instructions import Counts
from bagbench.model.verdict import Verdict
from bagbench.render.outline import Grid, Part
from bagbench.render.verdicts import interval
from bagbench.stats.attribution import Attribution, Cause
from bagbench.stats.profiles import Contribution, PartKind
from bagbench.units import format_change, format_seconds

ROWS_SHOWN = 10  # This balances detail against the length of a report with tables for each case.
_LONGEST_NAME = 100
_LEAST_SHARE = 0.1  # A smaller cause is not worth a place in the first sentence.


def _place(part: Contribution) -> str:
    if part.kind is PartKind.FUNCTION:
        return f"{part.name.removesuffix(')')}:{part.new_line or part.base_line})"
    return {PartKind.KERNEL: "kernel ", PartKind.NATIVE: "C++ under "}.get(part.kind, "") + part.name[:_LONGEST_NAME]


def _named(causes: Sequence[Cause]) -> str:
    (first, *others) = causes
    more = ""
    if first.share <= 0.5 and others and others[0].share >= _LEAST_SHARE:
        more = f" and {others[0].share:.0%} in {_place(others[0].part)}"
    return f"{first.share:.0%} of that is in {_place(first.part)}{more}"


def finding(verdict: Verdict, attribution: Attribution | None) -> str:
    """Say in one sentence how much the time changed, where, and how much of that is not explained."""
    assert verdict.ratio and verdict.base_seconds
    size = f"{format_change(verdict.ratio)} ({interval(verdict) or 'no interval'})"
    start = f"{verdict.kind.value.capitalize()}: {size} from {format_seconds(verdict.base_seconds)} a call"
    if attribution is None:
        return f"{start}, so there is no culprit to name."
    if not attribution.causes or attribution.causes[0].share < _LEAST_SHARE:
        return f"{start}; no one place stands out, and {attribution.unexplained:.0%} remains unexplained."
    return f"{start}; {_named(attribution.causes)}, and {attribution.unexplained:.0%} remains unexplained."


def _signed(seconds: float) -> str:
    return f"{'+' * (seconds >= 0)}{format_seconds(seconds)}"


def _row(part: Contribution) -> list[str]:
    calls = "" if part.base_calls is None else f"{part.base_calls:g}"
    calls += f" to {part.new_calls:g}" * (part.new_calls != part.base_calls) if calls else ""
    return [
        _place(part),
        format_seconds(part.base_seconds) if part.base_calls != 0 else "absent",
        format_seconds(part.new_seconds) if part.new_calls != 0 else "absent",
        "?" * (not part.is_clear) + _signed(part.increase),
        "" if part.error_seconds is None else f"±{format_seconds(part.error_seconds)}",
        calls,
    ]


def time_table(title: str, parts: Sequence[Contribution], names: tuple[str, str]) -> Grid:
    largest = sorted(parts, key=lambda part: (part.kind is not PartKind.OUTSIDE, -abs(part.increase)))
    rows = [_row(part) for part in parts if part in largest[:ROWS_SHOWN]]
    if rest := largest[ROWS_SHOWN:]:
        sums = [sum(part.base_seconds for part in rest), sum(part.new_seconds for part in rest)]
        rows.append([f"{len(rest)} others", *map(format_seconds, sums), _signed(sums[1] - sums[0]), "", ""])
    return Grid(title, ["where"], [*names, "change", "95%", "calls"], rows)


def count_rows(base: Counts, new: Counts) -> list[tuple[str, float, float]]:
    """Return each function with its two counts, with the largest increase first."""
    names = sorted({*base.by_function, *new.by_function})
    rows = ((name, base.by_function.get(name, 0.0), new.by_function.get(name, 0.0)) for name in names)
    return sorted(rows, key=lambda row: row[1] - row[2])


def count_table(base: Counts, new: Counts, names: tuple[str, str], timed_capability: str | None) -> Iterator[Part]:
    rows = count_rows(base, new)
    largest = sorted(rows, key=lambda row: -abs(row[2] - row[1]))[:ROWS_SHOWN]
    total = "all functions", sum(base.by_function.values()), sum(new.by_function.values())
    cells = [
        [name[:_LONGEST_NAME], f"{before:,.0f}", f"{after:,.0f}", f"{after - before:+,.0f}"]
        for name, before, after in [total, *(row for row in rows if row in largest)]
    ]
    yield Grid("Instructions per call, in each function itself", ["where"], [*names, "change"], cells)
    counted = " and ".join(dict.fromkeys([base.cpu_capability, new.cpu_capability]))
    differs = f", while its {timed_capability} ones were timed" * (counted != timed_capability)
    yield from ("", f"torch's {counted} kernels were counted{differs}. The verdict does not use the counts.")
