"""A probe tells whether a suspect's change of time also shows at other points, despite the noise of screening."""

import copy
import math
import statistics
from collections.abc import Set

from bagbench.model.parameters import Point
from bagbench.search.terrain import UNOPPOSED, Ground, Opponent, Reading, Spot, Terrain

# All are choices.
_LEAST_BAR = 0.75  # The bar is at least this share of the threshold, so that a change near the threshold is traced too.
_DOUBT = 0.5  # A reading within this share of the bar is taken again.
_MOST_READINGS = 3
_FRESH_READINGS = 2
_HIGHEST_BAR = math.log(2)


class Knowledge:
    """What earlier findings say about a point. The base class knows of none."""

    def regions_at(self, point: Point) -> Set[object]:
        return frozenset()

    def effect_at(self, point: Point, base_seconds: float) -> float:
        return 0.0


class ChangeProbe:
    """An effect is a logarithm of a ratio, in the suspect's direction, beyond what known findings explain."""

    def __init__(
        self,
        terrain: Terrain,
        ground: Ground,
        opponent: Opponent,
        direction: int,
        threshold: float,
        known: Knowledge,
    ) -> None:
        """`direction` is 1 for slower and -1 for faster. `threshold` is a logarithm too."""
        self.ground = ground
        self.threshold = threshold
        self.bar = threshold  # A point shows the suspect's change if its effect reaches this.
        self._terrain = terrain
        self._opponent = opponent
        self._direction = direction
        self._known = known
        self._suspects_regions: Set[object] = frozenset()
        self._readings: dict[str, list[Reading | None]] = {}  # The keys are case ids.

    def aim_at(self, point: Point, effect: float) -> None:
        """Set the bar at half of the effect, which lies furthest from both the effect and its absence."""
        self.bar = min(max(effect / 2, _LEAST_BAR * self.threshold), max(_HIGHEST_BAR, self.threshold))
        self._suspects_regions = self._known.regions_at(point)

    def against(self, opponent: Opponent) -> "ChangeProbe":
        """Return a probe with the same bar for another opponent."""
        other = copy.copy(self)
        other._opponent = opponent
        other._readings = {}
        return other

    def is_opposed_in(self, name: str, point: Point) -> bool:
        """Tell whether the point's opponent has another value of this axis."""
        other = self._opponent(point)
        return other is not None and other.get(name) != point[name]

    def now(self) -> float:
        return self._terrain.screener.now()

    def reading(self, point: Point, at_least: int = 1) -> Reading | None:
        """Return the median reading. Results are not checked here, since the confirmation checks the finding's."""
        case = self.ground.space.case(point)
        if case is None or self.ground.faults.is_known(point):
            return None
        readings = self._readings.setdefault(case.id, [])
        while None not in readings and UNOPPOSED not in readings:
            if len(readings) >= at_least and (
                len(readings) >= _MOST_READINGS or not self._is_in_doubt(point, readings)
            ):
                break
            readings.append(self._terrain.read(Spot(self.ground, point), self._opponent, check=False))
        if None in readings:
            return None
        return Reading(*map(statistics.median, zip(*filter(None, readings), strict=True)))

    def shows_in_fresh_processes(self, point: Point) -> bool:
        """Shrinking keeps the points whose readings were high, so some reach its end by luck. New readings tell."""
        for _ in range(_FRESH_READINGS):
            reading = self._terrain.read(Spot(self.ground, point), self._opponent, in_fresh_process=True)
            if reading is None or self._effect_of(point, reading) < self.bar:
                return False
        return True

    def _is_in_doubt(self, point: Point, readings: list[Reading | None]) -> bool:
        distances = [self._effect_of(point, reading) - self.bar for reading in readings if reading]
        if len(distances) > 1:
            return min(distances) < 0 < max(distances)
        return abs(distances[0]) < _DOUBT * self.bar

    def _effect_of(self, point: Point, reading: Reading) -> float:
        return self._direction * reading.change - self._known.effect_at(point, reading.base_seconds)

    def effect(self, point: Point, at_least: int = 1) -> float | None:
        reading = self.reading(point, at_least)
        return None if reading is None else self._effect_of(point, reading)

    def shows(self, point: Point, at_least: int = 1) -> bool | None:
        """Return None where the point tells nothing: it is no case, fails, or lies in another finding's region."""
        if not self._known.regions_at(point) <= self._suspects_regions:
            return None
        effect = self.effect(point, at_least)
        return None if effect is None else effect >= self.bar

    def surely_shows(self, point: Point) -> bool | None:
        """A step of shrinking cannot be taken back, so it needs two readings."""
        return self.shows(point) and self.shows(point, at_least=2)

    def surely_hides(self, point: Point) -> bool:
        return self.shows(point) is False and self.shows(point, at_least=2) is False
