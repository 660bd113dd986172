"""Makes `explain`'s sentences and tables for one case."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bagbench.engine.instructions import Counts
from bagbench.model.verdict import Verdict
from bagbench.render.outline import Grid, Part
from bagbench.render.verdicts import interval
from bagbench.stats.attribution import Attribution, Cause
from bagbench.stats.profiles import Contribution, PartKind
from bagbench.units import format_change, format_seconds

# The constants below are choices.
ROWS_SHOWN = 10  # A report has several tables for each case.
LONGEST_NAME = 100
_LEAST_SHARE = 0.1  # A smaller cause is not worth a place in the first sentence.
_PREFIXES = {PartKind.KERNEL: "kernel ", PartKind.NATIVE: "C++ under "}


class InstructionCount(NamedTuple):
    name: str
    base: float
    new: float

    @property
    def increase(self) -> float:
        return self.new - self.base


def _place(part: Contribution) -> str:
    if part.kind is PartKind.FUNCTION:  # A function is named "function (file)", and gains the line.
        return f"{part.name.removesuffix(')')}:{part.new_line or part.base_line})"
    return _PREFIXES.get(part.kind, "") + part.name[:LONGEST_NAME]


def _named(causes: Sequence[Cause]) -> str:
    """Name the largest cause, and the second too unless the first is the majority."""
    first, *others = causes
    words = f"{first.share:.0%} of that is in {_place(first.part)}"
    if first.share <= 0.5 and others and others[0].share >= _LEAST_SHARE:
        words += f" and {others[0].share:.0%} in {_place(others[0].part)}"
    return words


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
    sign = "+" if seconds >= 0 else ""
    return sign + format_seconds(seconds)


def _calls(part: Contribution) -> str:
    if part.base_calls is None:
        return ""
    if part.new_calls == part.base_calls:
        return f"{part.base_calls:g}"
    return f"{part.base_calls:g} to {part.new_calls:g}"


def _row(part: Contribution) -> list[str]:
    """A change within the noise gets a question mark. A part whose calls were not counted is never absent."""
    mark = "" if part.is_clear else "?"
    return [
        _place(part),
        format_seconds(part.base_seconds) if part.base_calls != 0 else "absent",
        format_seconds(part.new_seconds) if part.new_calls != 0 else "absent",
        mark + _signed(part.increase),
        "" if part.error_seconds is None else f"±{format_seconds(part.error_seconds)}",
        _calls(part),
    ]


def time_table(title: str, parts: Sequence[Contribution], names: tuple[str, str]) -> Grid:
    """The time outside every operator is always shown, beside the largest changes."""
    largest = sorted(parts, key=lambda part: (part.kind is not PartKind.OUTSIDE, -abs(part.increase)))
    rows = [_row(part) for part in parts if part in largest[:ROWS_SHOWN]]
    if rest := largest[ROWS_SHOWN:]:
        base = sum(part.base_seconds for part in rest)
        new = sum(part.new_seconds for part in rest)
        rows.append([f"{len(rest)} others", format_seconds(base), format_seconds(new), _signed(new - base), "", ""])
    return Grid(title, ["where"], [*names, "change", "95%", "calls"], rows)


def count_rows(base: Counts, new: Counts) -> list[InstructionCount]:
    """Return each function's counts, with the largest increase first."""
    names = sorted({*base.by_function, *new.by_function})
    counts = [InstructionCount(name, base.by_function.get(name, 0.0), new.by_function.get(name, 0.0)) for name in names]
    return sorted(counts, key=lambda count: -count.increase)


def count_table(base: Counts, new: Counts, names: tuple[str, str], timed_capability: str | None) -> Iterator[Part]:
    counts = count_rows(base, new)
    largest = sorted(counts, key=lambda count: -abs(count.increase))[:ROWS_SHOWN]
    total = InstructionCount("all functions", sum(base.by_function.values()), sum(new.by_function.values()))
    shown = [total, *(count for count in counts if count in largest)]
    rows = [
        [count.name[:LONGEST_NAME], f"{count.base:,.0f}", f"{count.new:,.0f}", f"{count.increase:+,.0f}"]
        for count in shown
    ]
    yield Grid("Instructions per call, in each function itself", ["where"], [*names, "change"], rows)
    counted_capability = " and ".join(dict.fromkeys([base.cpu_capability, new.cpu_capability]))
    sentence = f"torch's {counted_capability} kernels were counted"
    if timed_capability and counted_capability != timed_capability:
        sentence += f", while its {timed_capability} ones were timed"
    yield ""
    yield f"{sentence}. The verdict does not use the counts."
