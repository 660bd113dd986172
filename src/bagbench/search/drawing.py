"""Draws the cases of one space for a hunt, so that pairs of values are covered early."""

import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterator

from bagbench.model.case import Case
from bagbench.model.parameters import Point
from bagbench.search.space import CaseSpace

Filter = Callable[[Point], bool]

# All are choices. A fast path needs most axes at their defaults, and a corner needs several away from them.
_SHARES_OF_ODD_AXES = (0.1, 0.25, 0.5)
_SHARE_OF_MAIN_AXES = 0.85
_SHARE_OF_POWERS_OF_TWO = 0.3  # Models mostly have such sizes, and code has special paths for them.
_ATTEMPTS_FOR_A_SIZE = 5
_CANDIDATES = 3
_DRAWS_FOR_PAIRS = 200  # The first so many draws each choose the candidate with the most new pairs.
_AXES_OF_A_NEIGHBOUR = 3
_CACHES_IN_A_LARGE_TABLE = (1.25, 6.0)


class Drawer:
    def __init__(self, space: CaseSpace, start: Point) -> None:
        """Each draw begins at `start`, and keeps only the changes that leave the point valid."""
        self._space = space
        self._start = start
        self._covered_pairs: set[tuple[Hashable, Hashable]] = set()
        self._draws = 0

    def _traits(self, point: Point) -> Iterator[Hashable]:
        """Sizes count by their order of magnitude, and by whether they fill a vector."""
        for name in self._space.varied:
            value = point[name]
            if self._space.is_size(name):
                yield name, "magnitude", value.bit_length() // 3
                yield name, "divisor", min(math.gcd(value, 16), 16) // 8
            else:
                yield name, value

    def _new_pairs(self, point: Point) -> set[tuple[Hashable, Hashable]]:
        return set(itertools.combinations(self._traits(point), 2)) - self._covered_pairs

    def _with_new_size(
        self, point: Point, name: str, generator: random.Random, most_bytes: int, is_wanted: Filter
    ) -> Point:
        for _ in range(_ATTEMPTS_FOR_A_SIZE):
            size = self._space.draw_value(name, generator)
            assert isinstance(size, int)
            power = 2 ** max(size.bit_length() - 1, 0)
            if generator.random() < _SHARE_OF_POWERS_OF_TWO and power in self._space.values[name]:
                size = power
            candidate = point | {name: size}
            if is_wanted(candidate) and self._space.is_within(candidate, most_bytes):
                return candidate
        return point

    def _with_new_value(self, point: Point, name: str, generator: random.Random, is_wanted: Filter) -> Point:
        values = self._space.boundary_values(name)
        if not self._space.is_main(name):
            values = [value for value in values if value != point[name]]
        candidate = point | {name: generator.choice(values)}
        return candidate if is_wanted(candidate) and self._space.valid_case(candidate) else point

    def _redrawn(
        self, point: Point, names: list[str], generator: random.Random, most_bytes: int, is_wanted: Filter
    ) -> Point:
        """Sizes come last, since the other axes decide how much memory they take."""
        generator.shuffle(names)
        # The size that is drawn first may be huge only if the others leave it room.
        for name in filter(self._space.is_size, names):
            smallest = point | {name: self._space.values[name][0]}
            if is_wanted(smallest) and self._space.valid_case(smallest):
                point = smallest
        for name in sorted(names, key=self._space.is_size):
            if self._space.is_size(name):
                point = self._with_new_size(point, name, generator, most_bytes, is_wanted)
            else:
                point = self._with_new_value(point, name, generator, is_wanted)
        return point

    def _candidate(self, generator: random.Random, most_bytes: int, is_wanted: Filter) -> Point:
        share_of_odd_axes = generator.choice(_SHARES_OF_ODD_AXES)
        names = []
        for name in self._space.varied:
            share = _SHARE_OF_MAIN_AXES if self._space.is_main(name) else share_of_odd_axes
            if generator.random() < share:
                names.append(name)
        return self._redrawn(self._start, names, generator, most_bytes, is_wanted)

    def draw(self, generator: random.Random, most_bytes: int, is_wanted: Filter) -> Point:
        self._draws += 1
        if self._draws > _DRAWS_FOR_PAIRS:
            return self._candidate(generator, most_bytes, is_wanted)
        candidates = [self._candidate(generator, most_bytes, is_wanted) for _ in range(_CANDIDATES)]
        point = max(candidates, key=lambda candidate: len(self._new_pairs(candidate)))
        self._covered_pairs |= self._new_pairs(point)
        return point

    def neighbour(self, point: Point, generator: random.Random, most_bytes: int, is_wanted: Filter) -> Point:
        varied = self._space.varied
        names = generator.sample(varied, min(_AXES_OF_A_NEIGHBOUR, len(varied)))
        return self._redrawn(point, names, generator, most_bytes, is_wanted)

    def beyond_cache(self, point: Point, case: Case, generator: random.Random, cache_bytes: int) -> Point | None:
        """Enlarge the point's table. Its ids then cover the table, since a few batches would stay in the cache."""
        least, most = _CACHES_IN_A_LARGE_TABLE
        size = cache_bytes * math.exp(generator.uniform(math.log(least), math.log(most)))
        changes = case.benchmark.hunting_guide.with_table_of(case, size)
        if not changes or not all(value in self._space.values[name] for name, value in changes.items()):
            return None
        enlarged = self._space.without_short_cuts(point | changes)
        return enlarged if self._space.case(enlarged) else None
