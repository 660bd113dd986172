"""Finds the sizes along one axis at which a change of time shows, with the other axes held."""

import math
from collections.abc import Iterable
from dataclasses import replace

from bagbench.model.finding import Curve
from bagbench.model.parameters import Point
from bagbench.search.probing import ChangeProbe
from bagbench.search.space import touched_bytes
from bagbench.search.terms import Bound, SizeRange, fit_range
from bagbench.search.terrain import MEDIUM_BYTES, UNOPPOSED

# All are choices.
_COARSE_FACTOR = 4
_OFFSETS = (1, 2, 4, 8, 16, 32)  # Beside a multiple of 64, these tell one modulus from another.
_LEAST_JUMP = 0.8  # An edge is sharp if the effect still falls by this share of the bar between neighbouring sizes.
SHARE_OF_PEAK = 0.75
_CLEAR_EFFECT = 1.5  # At this many times the threshold, a confirmation decides quickly.


class SizeTrace:
    def __init__(self, probe: ChangeProbe, point: Point, name: str) -> None:
        self._probe = probe
        self._point = point
        self._name = name
        self._space = probe.ground.space
        self._size: int = point[name]
        self._start_size: int = probe.ground.start[name]
        case = self._space.valid_case(point)
        assert case
        self._most_bytes = max(MEDIUM_BYTES, 5 * touched_bytes(case) // 2)
        self._shows: dict[int, bool] = {self._size: True}

    def _at(self, size: int) -> Point:
        return self._point | {self._name: size}

    def _effect(self, size: int) -> float:
        return self._probe.effect(self._at(size)) or 0.0

    def _is_affordable(self, size: int) -> bool:
        """Shrinking has tried the start's size, however large that makes the case."""
        if size == self._start_size:
            return True
        return size in self._space.values[self._name] and self._space.is_within(self._at(size), self._most_bytes)

    def _try(self, sizes: Iterable[int]) -> None:
        for size in filter(self._is_affordable, sorted(set(sizes) - self._shows.keys())):
            point = self._at(size)
            if self._probe.shows(point) is not None and self._probe.reading(point) != UNOPPOSED:
                self._shows[size] = not self._probe.surely_hides(point)

    def _powers(self, factor: int) -> list[int]:
        values = self._space.values[self._name]
        assert isinstance(values, range)
        powers = [factor**exponent for exponent in range(math.ceil(math.log(max(values[-1], 2), factor)) + 1)]
        # A user's range may step over the powers.
        return [values[min(max((power - values.start) // values.step, 0), len(values) - 1)] for power in powers]

    def ladder(self) -> list[int]:
        """List the affordable powers of two, with the point's own size and its successor."""
        sizes = sorted({*self._powers(2), self._size, self._size + 1})
        return list(filter(self._is_affordable, sizes))

    def may_matter(self) -> bool:
        """Try a few sizes, far apart and next door. Most axes need no more."""
        self._try([*self._powers(_COARSE_FACTOR), self._size + 1, 3 * self._size // 2])
        return not all(self._shows.values())

    def _edge(self, size_range: SizeRange, inside: int, outwards: int) -> Bound:
        """Bisect between the last size that shows and the first beyond it, for as long as the edge looks sharp."""
        values = self._space.values[self._name]
        assert isinstance(values, range)
        beyond = [size for size in self._shows if size_range.pattern.holds(size) and (size - inside) * outwards > 0]
        outside = min(beyond, key=lambda size: abs(size - inside))
        while self._effect(inside) - self._effect(outside) >= _LEAST_JUMP * self._probe.bar:
            between = values[values.index(min(inside, outside)) + 1 : values.index(max(inside, outside))]
            halves = between[len(between) // 2 :], between[: len(between) // 2][::-1]
            middle = next((size for half in halves for size in half if size_range.pattern.holds(size)), None)
            if middle is not None:
                self._try([middle])
            if middle not in self._shows:
                return Bound(inside)
            if self._shows[middle]:
                inside = middle
            else:
                outside = middle
        return Bound(inside, is_sharp=False)

    def size_range(self) -> SizeRange:
        multiple = max(self._size // 64, 1) * 64
        near = [self._start_size, self._size - 1, self._size + 1, self._size // 2, 2 * self._size, 3 * self._size // 4]
        self._try([*self._powers(2), *near, *(multiple + offset for offset in _OFFSETS)])
        # A size that hides the change may be the end of a range, or a gap in a pattern. Its successors tell which.
        hiding = sorted(size for size, is_shown in self._shows.items() if not is_shown and size > self._size)
        self._try(size + step for size in hiding[:2] for step in (1, 2))
        fitted = fit_range(self._shows, self._size)
        if fitted.pattern.words:  # The powers of two may all lie outside the pattern, and then tell nothing of bounds.
            self._try(power + self._size % 64 for power in self._powers(_COARSE_FACTOR) if power >= 64)
            self._try([3, 5, 6, 7, 12, 24])
            fitted = fit_range(self._shows, self._size)
        least = fitted.least and self._edge(fitted, fitted.least.size, outwards=-1)
        most = fitted.most and self._edge(fitted, fitted.most.size, outwards=1)
        return replace(fitted, least=least, most=most)

    def simplest_size(self, size_range: SizeRange) -> int:
        """Return the size nearest to the start's at which the effect is still clear."""
        effects = {
            size: self._effect(size) for size, is_shown in self._shows.items() if is_shown and size_range.holds(size)
        }
        effects.setdefault(self._size, self._effect(self._size))
        clear = max(SHARE_OF_PEAK * effects[self._size], _CLEAR_EFFECT * self._probe.threshold)
        least_effect = min(clear, SHARE_OF_PEAK * max(effects.values()))
        sizes = [size for size, effect in effects.items() if effect >= least_effect] or [self._size]
        return min(sizes, key=lambda size: abs(math.log((abs(size) + 1) / (abs(self._start_size) + 1))))

    def least_changed_seconds(self) -> float:
        readings = [self._probe.reading(self._at(size)) for size, is_shown in self._shows.items() if is_shown]
        return min((abs(reading.added_seconds) for reading in readings if reading), default=0.0)

    def curve(self, size_range: SizeRange) -> Curve:
        readings = {size: self._probe.reading(self._at(size)) for size in sorted(self._shows)}
        ratios = {
            size: math.exp(reading.change) for size, reading in readings.items() if reading and reading.base_seconds
        }
        return Curve(self._name, dict(ratios.items()), list(filter(size_range.holds, ratios)))
