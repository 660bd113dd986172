"""Shrinks a case that shows something to the simplest one that does, and finds the condition under which it shows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.conditions import Rule, one_of, rule_for_sizes
from bagbench.search.space import CaseSpace

# A test says whether a point shows the thing. None means that the point tells nothing, as an invalid one does.
Test = Callable[[Point], bool | None]

_SAMPLED_SIZES = 4  # A choice: so many values tell whether a size matters that did not have to change.


@dataclass(frozen=True)
class Region:
    simplest: Point
    rules: Mapping[str, Rule]
    changed: frozenset[str]  # The axes in which the simplest point differs from the start.

    def contains(self, point: Point) -> bool:
        return all(rule.holds(point[name]) for name, rule in self.rules.items())


def changed_axes(point: Point, start: Point) -> list[str]:
    return [name for name in point if point[name] != start[name]]


def shrink(point: Point, start: Point, shows: Test) -> Point:
    """Put axes back to their values in `start`, until no more can be. One may be needed only until another is back."""
    while True:
        before = point
        for name in changed_axes(point, start):
            candidate = point | {name: start[name]}
            if shows(candidate):
                point = candidate
        if point == before:
            return point


class _Variation:
    """What shows along one axis, with the others held at the simplest point."""

    def __init__(self, space: CaseSpace, point: Point, name: str, shows: Test) -> None:
        self._space = space
        self._point = point
        self._name = name
        self._shows = shows
        self.results: dict[Value, bool | None] = {point[name]: True}

    def values_with(self, result: bool) -> list[Value]:
        in_order = dict.fromkeys([*self._space.boundary_values(self._name), *self.results])
        return [value for value in in_order if self.results.get(value) is result]

    def _try(self, value: Value) -> bool | None:
        if value not in self.results:
            self.results[value] = self._shows(self._point | {self._name: value})
        return self.results[value]

    def _possible_values(self) -> list[Value]:
        values = self._space.boundary_values(self._name)
        return [value for value in values if self._space.case(self._point | {self._name: value})]

    def usually_hides_it(self) -> bool:
        """A few degenerate values, such as bags of one id, hide most faults, and are no part of their conditions."""
        values = [value for value in self._possible_values() if value != self._point[self._name]]
        is_size = self._space.is_size(self._name)
        if is_size:
            # An odd stride reaches powers of two and their neighbours alike.
            stride = len(values) // (2 * _SAMPLED_SIZES) * 2 + 1
            values = values[stride // 2 + 1 :: stride][:_SAMPLED_SIZES]
        results = [result for result in map(self._try, values) if result is not None]
        is_quantity = is_size or any(isinstance(value, float) for value in values)
        if is_quantity:
            return results.count(False) > len(results) / 2
        return results.count(False) >= max(len(results) / 2, 1)

    def _narrow_the_edge(self, sizes: list[int]) -> None:
        """Bisect between two neighbouring sizes, if only there the result changes."""
        edges = [
            place for place in range(1, len(sizes)) if self.results[sizes[place]] != self.results[sizes[place - 1]]
        ]
        if len(edges) != 1:
            return
        space = self._space.values[self._name]
        low = space.index(sizes[edges[0] - 1])
        high = space.index(sizes[edges[0]])
        while high - low > 1:
            middle = (low + high) // 2
            if self._try(space[middle]) == self.results[space[low]]:
                low = middle
            else:
                high = middle

    def rule(self) -> Rule:
        for value in self._possible_values():
            self._try(value)
        if not self._space.is_size(self._name):
            return one_of(self.values_with(True))
        self._narrow_the_edge(sorted(self.sizes_with(True) + self.sizes_with(False)))
        return rule_for_sizes(self.sizes_with(True), self.sizes_with(False))

    def sizes_with(self, result: bool) -> list[int]:
        return [value for value in self.values_with(result) if isinstance(value, int)]


def region_around(space: CaseSpace, simplest: Point, start: Point, shows: Test, varies_all: bool) -> Region:
    """Vary one axis at a time. Without `varies_all`, only the axes that had to change are varied."""
    changed = changed_axes(simplest, start)
    rules = {}
    for name in space.varied:
        variation = _Variation(space, simplest, name, shows)
        if name not in changed and not (varies_all and variation.usually_hides_it()):
            continue
        rules[name] = variation.rule()
        if name in changed and space.is_size(name):
            distances = {
                size: abs(math.log((abs(size) + 1) / (abs(start[name]) + 1))) for size in variation.sizes_with(True)
            }
            simplest = simplest | {name: min(distances, key=distances.__getitem__)}
    return Region(simplest, rules, frozenset(changed))
