"""The cases of one benchmark that a search may try: every axis that the user did not hold varies over its space."""

import copy
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.parameters import Point
from bagbench.model.values import Value

# Both are choices. A mix of shares gives plain cases with one odd axis, and cases that are odd in many ways.
_SHARES_OF_ODD_AXES = (0.1, 0.2, 0.4)
_MOST_DRAWS = 2000
_ROOM_BESIDE_PLAIN = 4  # Where the user's own values are large, a case may take this many times the plain one's memory.


def boundaries(values: Sequence[Value]) -> list[Value]:
    """Return the values at which code tends to branch. Of a list, those are all."""
    if not isinstance(values, range):
        return list(values)
    candidates = {values[0], values[-1], 0, -1}
    for exponent in range(abs(values[-1]).bit_length() + 1):
        power = 2**exponent
        # Three times a power of two is a multiple of a vector's width, and yet no power of two.
        candidates |= {power - 1, power, power + 1, 3 * power}
    return [*sorted(value for value in candidates if value in values)]


def touched_bytes(case: Case) -> int:
    """A row counts each time that it is read, since a screening's time grows with that too."""
    footprint = case.benchmark.footprint(case)
    return footprint.resident + footprint.per_call + footprint.rows_read if footprint else 0


class CaseSpace:
    def __init__(
        self, benchmark: Benchmark, held: Mapping[str, Sequence[Value]], make: Callable[[Point], Case], most_bytes: int
    ) -> None:
        """`held` has the values that the user gave, `op` among them. `make` turns a point into its case."""
        self.benchmark = benchmark
        self.held = held.keys()
        self._make = make
        self.values: dict[str, Sequence[Value]] = {
            name: axis.space for name, axis in benchmark.axes.items() if axis.space
        }
        self.values |= held
        self.plain: Point = {name: values[0] for name, values in held.items()}
        for name in self.values.keys() - held.keys():
            axis = benchmark.axes[name]
            self.plain[name] = axis.default if axis.plain is None else axis.plain
        self.varied = [name for name, values in self.values.items() if set(values[:2]) != {self.plain[name]}]
        self._short_cuts = self.values.keys() - held.keys() - set(self.varied)
        self._boundaries = {name: boundaries(self.values[name]) for name in self.varied}
        self.plain_case = make(dict(self.plain))
        held_cases = [make(self.plain | {name: value}) for name, values in held.items() for value in values]
        valid_cases = [case for case in held_cases if not benchmark.why_invalid(case)]
        self._least_room = _ROOM_BESIDE_PLAIN * max((case.estimated_bytes for case in valid_cases), default=0)
        self._least_touched_bytes = _ROOM_BESIDE_PLAIN * max(map(touched_bytes, valid_cases), default=0)
        self._most_bytes = most_bytes

    def is_size(self, name: str) -> bool:
        return isinstance(self.values[name], range)

    def boundary_values(self, name: str) -> list[Value]:
        return self._boundaries[name]

    def is_main(self, name: str) -> bool:
        """Tell whether every id shows the axis, or it is a size."""
        axis = self.benchmark.axes.get(name)
        return axis is None or axis.always_in_id or axis.is_size

    def any_case(self, point: Point) -> Case:
        return self._make(dict(point))

    def valid_case(self, point: Point) -> Case | None:
        """Return the point's case, however large it is, or None if it is invalid."""
        case = self.any_case(point)
        return None if case.benchmark.why_invalid(case) else case

    def case(self, point: Point, most_bytes: int | None = None) -> Case | None:
        """Return None for a point that is invalid or too large."""
        case = self.valid_case(point)
        if case is None or case.estimated_bytes > max(most_bytes or self._most_bytes, self._least_room):
            return None
        return case

    def is_within(self, point: Point, most_touched_bytes: int) -> bool:
        """Tell whether the point is a case whose calls touch no more than this. Its check is left out."""
        case = self.case(point)
        return case is not None and touched_bytes(case) <= max(most_touched_bytes, self._least_touched_bytes)

    def with_room_for(self, case: Case) -> "CaseSpace":
        roomier = copy.copy(self)
        roomier._least_room = max(self._least_room, 2 * case.estimated_bytes)
        return roomier

    def _enabled(self, point: Point, name: str, start: Point) -> Point | None:
        """Find the change of up to two other axes beside which this value is valid, and means something."""
        others = [other for other in self.varied if other != name and not self.is_size(other)]
        changes = [(other, value) for other in others for value in self._boundaries[other] if value != start[other]]
        for count in (0, 1, 2):
            for further in itertools.combinations(changes, count):
                candidate = point | dict(further)
                case = self.case(candidate)
                if case and name in case.labels:
                    return candidate
        return None

    def boundary_points(self, start: Point, with_sizes: bool = True) -> Iterator[Point]:
        """Yield each axis's boundary values in turn, with the other axes as near to `start` as they can be."""
        columns = []
        for name in self.varied if with_sizes else itertools.filterfalse(self.is_size, self.varied):
            values = [value for value in self._boundaries[name] if value != start[name]]
            columns.append([(name, value) for value in values])
        # Every axis gets its first value before any gets its second, in case the time runs out.
        for name, value in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*columns))):
            point = start | {name: value}
            is_default = value == self.benchmark.defaults.get(name)
            if self.is_size(name) or is_default or name not in self.benchmark.axes:
                yield point
            elif enabled := self._enabled(point, name, start):
                yield enabled

    def main_variants(self) -> Iterator[Point]:
        """Yield the plain point with each other value of an axis that every id shows, such as the phase."""
        for name in self.varied:
            axis = self.benchmark.axes.get(name)
            if axis and axis.always_in_id and not self.is_size(name):
                yield from (self.plain | {name: value} for value in self.values[name] if value != self.plain[name])

    def without_short_cuts(self, point: Point) -> Point:
        """Give their defaults back to the axes that the space fixes only to make cases quick."""
        return point | {name: self.benchmark.defaults[name] for name in self._short_cuts}

    def draw_value(self, name: str, generator: random.Random) -> Value:
        values = self.values[name]
        if self.is_size(name) and generator.random() < 0.5:
            return values[int(math.exp(generator.uniform(0, math.log(len(values) + 1)))) - 1]
        return generator.choice(self._boundaries[name])

    def draw(self, start: Point, generator: random.Random, most_bytes: int | None) -> Point | None:
        """Draw a valid point. The axes that every id shows vary often, and the others seldom."""
        share = generator.choice(_SHARES_OF_ODD_AXES)
        for _ in range(_MOST_DRAWS):
            point = dict(start)
            for name in self.varied:
                if generator.random() < (0.75 if self.is_main(name) else 2 * share):
                    point[name] = self.draw_value(name, generator)
            if self.case(point, most_bytes):
                return point
        return None
