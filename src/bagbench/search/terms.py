"""A condition on a time is made of terms, each a rule for one quantity."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bagbench.model.finding import Clause
from bagbench.model.parameters import Point
from bagbench.search.conditions import Rule, patterns

_ERRORS_FOR_A_PART = 0.6  # A choice: a pattern or a bound must explain at least one more reading to be kept.


class Quantity(NamedTuple):
    """An axis, or a product of sizes, which another size may divide."""

    factors: tuple[str, ...]
    divisor: str | None = None

    def __str__(self) -> str:
        product = " * ".join(self.factors)
        return f"{product} / {self.divisor}" if self.divisor else product

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.factors, self.divisor) if self.divisor else self.factors

    def at(self, point: Point) -> Any:
        if len(self.axes) == 1:
            return point[self.factors[0]]
        product = math.prod(point[name] for name in self.factors)
        return product / point[self.divisor] if self.divisor else product


class Term(NamedTuple):
    quantity: Quantity
    rule: Rule

    def holds(self, point: Point) -> bool:
        return self.rule.holds(self.quantity.at(point))

    @property
    def clause(self) -> Clause:
        return Clause(str(self.quantity), self.rule.words)


def all_hold(terms: Iterable[Term], point: Point) -> bool:
    return all(term.holds(point) for term in terms)


def rounded(size: int) -> int:
    """Keep two digits of a size that is not known exactly."""
    return int(float(f"{size:.2g}"))


class Bound(NamedTuple):
    size: int
    is_sharp: bool = True  # The effect ends at once beyond it. Otherwise it fades.

    def __str__(self) -> str:
        return f"{self.size:,}" if self.is_sharp else f"about {rounded(self.size):,}"

    def times(self, factor: int) -> "Bound":
        return Bound(self.size * factor, self.is_sharp and factor == 1)


@dataclass(frozen=True)
class SizeRange:
    """The sizes that follow a pattern, such as "odd", and lie within the bounds."""

    pattern: Rule
    least: Bound | None = None
    most: Bound | None = None

    def holds(self, size: Any) -> bool:
        if (self.least and size < self.least.size) or (self.most and size > self.most.size):
            return False
        return self.pattern.holds(size)

    def without_fading_bounds(self) -> "SizeRange":
        least, most = (bound if bound and bound.is_sharp else None for bound in (self.least, self.most))
        return SizeRange(self.pattern, least, most)

    @property
    def rule(self) -> Rule:
        """The words are empty if every size belongs."""
        if self.least and self.most and self.least.size == self.most.size:
            return Rule(f"{self.least.size:,}", self.holds)
        if self.least and self.most:
            bounds = f"from {self.least} to {self.most}"
        elif self.least:
            bounds = f"at least {self.least}"
        else:
            bounds = f"at most {self.most}" if self.most else ""
        return Rule(" and ".join(filter(None, [bounds, self.pattern.words])), self.holds)


def _reach(sizes: list[int], shows: Mapping[int, bool], known: int) -> Bound | None:
    """Go outwards from the known size, and stop where the most readings are explained. None means never."""
    best_size = known
    best_score = 0.0
    score = 0.0
    for size in sizes:
        score += 1 if shows[size] else -1
        if score > best_score:
            best_size = size
            best_score = score
    return None if score > best_score - _ERRORS_FOR_A_PART else Bound(best_size)


def fit_range(shows: Mapping[int, bool], known: int) -> SizeRange:
    """Find the simplest range that holds at `known`, and agrees with most readings. Noise makes some of them wrong."""
    candidates = []
    for pattern in patterns():
        if not pattern.holds(known):
            continue
        following = sorted(filter(pattern.holds, shows))
        least = _reach([size for size in reversed(following) if size < known], shows, known)
        most = _reach([size for size in following if size > known], shows, known)
        size_range = SizeRange(pattern, least, most)
        errors = sum(size_range.holds(size) != is_shown for size, is_shown in shows.items())
        parts = len(list(filter(None, (pattern.words, least, most))))
        if least and least == most:  # One size is a single part.
            parts = 1
        candidates.append((errors + _ERRORS_FOR_A_PART * parts, size_range))
    return min(candidates, key=lambda candidate: candidate[0])[1]
