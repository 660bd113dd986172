"""The terrain is all that a hunt may try. It draws the cases, has them screened, and follows up those that fail.

A ground is one operator's part of it, and a spot is one point on a ground. A spot is odd if its time nearly stands out.
"""

import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from bagbench.model.case import Case
from bagbench.model.hunt import Reach
from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.drawing import Drawer, Filter
from bagbench.search.faults import Attempt, Examiner, FaultSearch
from bagbench.search.space import CaseSpace

# An opponent gives the case that a point is set against, or None if there is none.
Opponent = Callable[[Point], Case | None]


class Reading(NamedTuple):
    change: float  # The logarithm of the ratio of the point's time to its opponent's.
    base_seconds: float

    @property
    def added_seconds(self) -> float:
        return self.base_seconds * math.expm1(self.change)


UNOPPOSED = Reading(0.0, 0.0)


class Screener(Protocol):
    def now(self) -> float:
        """Return the seconds that the hunt has spent."""
        ...

    def screen(self, base: Case, new: Case, in_fresh_process: bool, check: bool) -> Reading | Attempt | None:
        """Return an Attempt if the new case does not pass, and None if only the base does not. Raise OutOfTime."""
        ...


class Tier(Enum):
    SMALL = auto()
    MEDIUM = auto()
    BEYOND_CACHE = auto()


# All are choices. A small case takes tens of milliseconds, and one beyond the cache a good part of a second.
SMALL_BYTES = 2**22
MEDIUM_BYTES = 2**25
_SHARE_BEYOND_CACHE = 0.11  # The share is of the whole hunt's time, tracing and confirming included.
_SHARE_OF_MEDIUM = 0.15  # The share is of the time for small and medium cases.
_SEEDED_DRAWS = 50  # The first so many are small, so that the seed alone decides them.
_SHARE_NEAR_ODD_CASES = 0.2
_MOST_ODD_CASES = 20
_WEIGHT_OF_A_SPECIAL_FORM = 0.25  # Such an operator, like sparse_lengths_sum, calls what a more general one does.
_SHARE_IN_KNOWN_REGIONS = 0.05
_MOST_MISSES_IN_A_ROW = 200  # After so many draws without a new case, a space or a tier is exhausted.
_MOST_REMEMBERED = 50_000  # Beyond so many cases, one may be drawn again, and the memory does not grow.


class Ground:
    """One operator's part of the terrain."""

    def __init__(self, space: CaseSpace, faults: FaultSearch) -> None:
        self.space = space
        self.op = space.plain_case.op
        self.faults = faults
        self.guide = space.benchmark.hunting_guide
        # A kernel may take only some sizes, which the search for a start has then changed.
        free_sizes = [
            name for name in space.varied if name not in space.held and faults.start[name] == space.plain[name]
        ]
        self.start = faults.start | {name: size for name, size in self.guide.start.items() if name in free_sizes}
        self.drawer = Drawer(space, self.start)
        self.misses_in_a_row = 0
        self._timed = 0
        self._largest_sizes: dict[str, int] = {}
        self._timed_values: set[tuple[str, Value]] = set()

    @property
    def is_exhausted(self) -> bool:
        return self.misses_in_a_row >= _MOST_MISSES_IN_A_ROW

    def count(self, point: Point) -> None:
        self._timed += 1
        for name in self.space.varied:
            if self.space.is_size(name):
                size: int = point[name]
                self._largest_sizes[name] = max(size, self._largest_sizes.get(name, size))
            else:
                self._timed_values.add((name, point[name]))

    @property
    def reach(self) -> Reach:
        missed_values = {}
        for name in itertools.filterfalse(self.space.is_size, self.space.varied):
            if missed := [value for value in self.space.values[name] if (name, value) not in self._timed_values]:
                missed_values[name] = missed
        return Reach(self._timed, dict(self._largest_sizes), missed_values, self.is_exhausted)


class Spot(NamedTuple):
    ground: Ground
    point: Point


class Terrain:
    def __init__(self, screener: Screener, seed: int, cache_bytes: int) -> None:
        self.screener = screener
        self.grounds: dict[str, Ground] = {}  # Only an operator with a case that passes has a ground.
        self.fault_searches: dict[str, FaultSearch] = {}
        self.seconds_by_tier = dict.fromkeys(Tier, 0.0)
        self.random = random.Random(seed)
        self._seed = seed
        self._cache_bytes = cache_bytes
        self._generators = {tier: random.Random(f"{seed} {tier.name}") for tier in Tier}
        self._open_tiers = set(Tier)
        self._odd_spots: deque[Spot] = deque(maxlen=_MOST_ODD_CASES)
        self._recent_ids: dict[int, None] = {}
        self._drawn_pairs: dict[int, None] = {}
        self._screened = 0
        self._draws = 0
        self._tier = Tier.SMALL

    @property
    def tried(self) -> int:
        return self._screened + sum(search.tried for search in self.fault_searches.values())

    def add(self, space: CaseSpace, smaller_space: CaseSpace, examiner: Examiner) -> None:
        """Failures are traced in `smaller_space`, since they need no large case."""
        faults = FaultSearch(smaller_space, examiner, self._seed)
        self.fault_searches[space.plain_case.op] = faults
        if faults.find_start():
            self.grounds[space.plain_case.op] = Ground(space, faults)

    def general_form(self, spot: Spot) -> Spot | None:
        """Return the same work on a more general operator, where a condition can name more axes."""
        changes = spot.ground.guide.general_form({**spot.ground.space.benchmark.defaults, **spot.point})
        general = self.grounds.get(changes.get("op", ""))
        if general is None:
            return None
        shared = {name: value for name, value in spot.point.items() if name in general.start}
        point = general.start | shared | changes
        return Spot(general, point) if general.space.valid_case(point) else None

    def forms(self, spot: Spot) -> list[Spot]:
        general = self.general_form(spot)
        return [general, spot] if general else [spot]

    def _follow_up(self, spot: Spot, attempt: Attempt) -> None:
        assert attempt.kind
        if spot.ground.faults.is_known(spot.point, attempt.kind):
            return
        if general := self.general_form(spot):
            faults = general.ground.faults
            if not faults.is_known(general.point, attempt.kind):
                faults.examine(general.point)
            if faults.note_other_operator(general.point, attempt.kind, spot.ground.op):
                return
        spot.ground.faults.follow_up(spot.point, attempt)

    def read(
        self, spot: Spot, opponent: Opponent, in_fresh_process: bool = False, check: bool = True
    ) -> Reading | None:
        """Screen a point. Return None if it is no case, or if a side does not pass."""
        case = spot.ground.space.case(spot.point)
        if case is None:
            return None
        base = opponent(spot.point)
        if base is None:
            return UNOPPOSED
        result = self.screener.screen(base, case, in_fresh_process, check)
        if _is_new(self._recent_ids, case.id):
            self._screened += 1
        if isinstance(result, Attempt):
            self._follow_up(spot, result)
            return None
        return result

    def note_odd(self, spot: Spot) -> None:
        """Some later draws will be neighbours of this spot."""
        self._odd_spots.append(spot)

    def forget_odd(self) -> None:
        self._odd_spots.clear()

    def _next_tier(self) -> Tier:
        seconds = self.seconds_by_tier
        if self._draws < _SEEDED_DRAWS:
            return Tier.SMALL
        lacks_large_cases = seconds[Tier.BEYOND_CACHE] < _SHARE_BEYOND_CACHE * self.screener.now()
        if Tier.BEYOND_CACHE in self._open_tiers and lacks_large_cases:
            return Tier.BEYOND_CACHE
        if seconds[Tier.MEDIUM] < _SHARE_OF_MEDIUM * (seconds[Tier.SMALL] + seconds[Tier.MEDIUM]):
            return Tier.MEDIUM
        return Tier.SMALL

    def _filter(self, ground: Ground, generator: random.Random, is_known: Callable[[Spot], bool]) -> Filter:
        """A region was traced from one point, and may be smaller than it seems. One that hangs costs too much."""
        if generator.random() < _SHARE_IN_KNOWN_REGIONS:
            return lambda point: not ground.faults.is_known_to_hang(point)
        return lambda point: not (ground.faults.is_known(point) or is_known(Spot(ground, point)))

    def _beyond_cache(self, grounds: Sequence[Ground], is_known: Callable[[Spot], bool]) -> Spot | None:
        generator = self._generators[Tier.BEYOND_CACHE]
        for _ in range(_MOST_MISSES_IN_A_ROW):
            ground, point = self._draw_among(grounds, generator, SMALL_BYTES, is_known)
            case = ground.space.valid_case(point)
            if case and (enlarged := ground.drawer.beyond_cache(point, case, generator, self._cache_bytes)):
                return Spot(ground, enlarged)
        self._open_tiers.remove(Tier.BEYOND_CACHE)
        return None

    def _weight(self, ground: Ground) -> float:
        """An operator gets cases in proportion to its pairs of axes, and fewer if a more general one covers it."""
        pairs = 1 + len(ground.space.varied) ** 2
        return pairs * _WEIGHT_OF_A_SPECIAL_FORM if self.general_form(Spot(ground, ground.start)) else pairs

    def _draw_among(
        self, grounds: Sequence[Ground], generator: random.Random, most_bytes: int, is_known: Callable[[Spot], bool]
    ) -> Spot:
        (ground,) = generator.choices(grounds, list(map(self._weight, grounds)))
        return Spot(ground, ground.drawer.draw(generator, most_bytes, self._filter(ground, generator, is_known)))

    def _draw(self, grounds: Sequence[Ground], is_known: Callable[[Spot], bool]) -> Spot:
        self._tier = self._next_tier()
        self._draws += 1
        if self._tier is Tier.BEYOND_CACHE:
            if spot := self._beyond_cache(grounds, is_known):
                return spot
            self._tier = Tier.SMALL
        most_bytes = MEDIUM_BYTES if self._tier is Tier.MEDIUM else SMALL_BYTES
        if self._odd_spots and self._draws > _SEEDED_DRAWS and self.random.random() < _SHARE_NEAR_ODD_CASES:
            ground, point = self._odd_spots.pop()
            is_wanted = self._filter(ground, self.random, is_known)
            if ground.space.is_within(point, most_bytes):
                return Spot(ground, ground.drawer.neighbour(point, self.random, most_bytes, is_wanted))
        return self._draw_among(grounds, self._generators[self._tier], most_bytes, is_known)

    def first_spots(self) -> Iterator[Spot]:
        """Yield each operator's start, and then the start with each listed value of each axis."""
        columns = []
        for ground in self.grounds.values():
            points = [ground.start, *ground.space.boundary_points(ground.start, with_sizes=False)]
            columns.append([Spot(ground, point) for point in points])
        for spot in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*columns))):
            if not spot.ground.faults.is_known(spot.point):
                yield spot

    def drawn_spots(self, is_known: Callable[[Spot], bool] = lambda spot: False) -> Iterator[Spot]:
        """Draw until every space is exhausted. `is_known` tells the regions in which more cases would teach little."""
        while grounds := [ground for ground in self.grounds.values() if not ground.is_exhausted]:
            yield self._draw(grounds, is_known)

    def explore(self, spot: Spot, opponent: Opponent) -> Reading | None:
        """Screen a drawn spot, unless it has been set against the same case before. It counts towards the reach."""
        ground, point = spot
        case = ground.space.case(point)
        base = opponent(point) if case else None
        is_hopeless = ground.faults.is_known_to_hang(point)
        if not (case and base) or is_hopeless or not _is_new(self._drawn_pairs, f"{case.id} {base.id}"):
            ground.misses_in_a_row += 1
            return None
        ground.misses_in_a_row = 0
        began = self.screener.now()
        reading = self.read(spot, lambda _: base)
        if reading:
            self.seconds_by_tier[self._tier] += self.screener.now() - began
            ground.count(point)
        return reading


def _is_new(recent: dict[int, None], text: str) -> bool:
    """Tell whether the text is not among the recent ones, and remember it."""
    key = hash(text)
    if key in recent:
        return False
    recent[key] = None
    if len(recent) > _MOST_REMEMBERED:
        del recent[next(iter(recent))]
    return True
