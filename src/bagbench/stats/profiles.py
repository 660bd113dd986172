"""Finds how each operator's and function's time differs between two sides, from alternating profiles."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.model import mean_estimate
from bagbench.stats.turns import middle_mean

OUTSIDE = "outside any operator"
# Among dozens of rows, a few pass a 95% test by chance. A clear difference also exceeds the sum of these two choices.
_LEAST_SECONDS = 0.1e-6
_LEAST_SHARE = 0.03

Profile = dict[str, Any]  # A worker's reply.
Turns = Sequence[tuple[Profile, Profile]]  # The turns of one pair of processes, with the base first in each.


class PartKind(str, Enum):
    """The values are the keys of a worker's reply, and the words in `explain`'s JSON."""

    # torch's profiler sees the first three, and Python's the others.
    OPERATOR = "operator"
    KERNEL = "kernel"
    OUTSIDE = "outside"
    FUNCTION = "function"
    NATIVE = "native"


@dataclass(frozen=True)
class Contribution:
    """All figures are per call of the case."""

    name: str
    kind: PartKind
    base_seconds: float
    new_seconds: float
    error_seconds: float | None  # Half the width of the difference's 95% interval.
    base_calls: float | None
    new_calls: float | None
    base_line: int | None = None  # A Python function begins at this line.
    new_line: int | None = None

    @property
    def increase(self) -> float:
        return self.new_seconds - self.base_seconds

    @property
    def is_clear(self) -> bool:
        """Tell whether the difference is beyond the noise."""
        least = _LEAST_SECONDS + _LEAST_SHARE * self.base_seconds
        return self.error_seconds is not None and abs(self.increase) > max(self.error_seconds, least)


class _Entry(NamedTuple):
    seconds: float
    calls: float


def _entry(profile: Profile, kind: PartKind, name: str) -> _Entry:
    if kind is PartKind.OUTSIDE:
        in_operators = sum(seconds for seconds, _ in profile[PartKind.OPERATOR.value].values())
        return _Entry(max(profile["profiled"] - in_operators, 0.0), 1)
    return _Entry(*profile[kind.value].get(name, (0.0, 0)))


def _contribution(pairs: Sequence[Turns], kind: PartKind, name: str) -> Contribution:
    entries = [[(_entry(base, kind, name), _entry(new, kind, name)) for base, new in turns] for turns in pairs]
    # Differences are taken within a turn, in which the machine's speed is about the same for both.
    increase = mean_estimate([middle_mean([new.seconds - base.seconds for base, new in turns]) for turns in entries])
    base_calls = statistics.fmean(base.calls for turns in entries for base, _ in turns)
    new_calls = statistics.fmean(new.calls for turns in entries for _, new in turns)
    base_seconds = max(statistics.fmean(middle_mean([base.seconds for base, _ in turns]) for turns in entries), 0.0)
    last_base, last_new = pairs[-1][-1]
    return Contribution(
        name,
        kind,
        base_seconds,
        new_seconds=max(base_seconds + increase.change, 0.0) if new_calls else 0.0,
        error_seconds=float(half_width(increase.error, increase.dof, 0.0, ERROR_RATE)) if len(pairs) > 1 else None,
        base_calls=None if kind is PartKind.OUTSIDE else round(base_calls, 2),
        new_calls=None if kind is PartKind.OUTSIDE else round(new_calls, 2),
        base_line=last_base.get("lines", {}).get(name),
        new_line=last_new.get("lines", {}).get(name),
    )


def _ranked(pairs: Sequence[Turns], kinds: Sequence[PartKind]) -> list[Contribution]:
    profiles = [profile for turns in pairs for turn in turns for profile in turn]
    parts = {(kind, name) for profile in profiles for kind in kinds for name in profile.get(kind.value, [OUTSIDE])}
    return sorted((_contribution(pairs, kind, name) for kind, name in sorted(parts)), key=lambda part: -part.increase)


def _by_rank(profile: Profile) -> list[Profile]:
    return list(profile.get("by_rank", [profile]))


def _on_rank(turns: Turns, rank: int) -> Turns:
    return [(_by_rank(base)[rank], _by_rank(new)[rank]) for base, new in turns]


def of_one_rank(pairs: Sequence[Turns]) -> tuple[int | None, Sequence[Turns]]:
    """Return the rank whose own work changed most, and its profiles. The others would only show a wait for it."""
    all_turns = [turn for turns in pairs for turn in turns]
    base_ranks, new_ranks = (len(_by_rank(profile)) for profile in all_turns[0])
    if max(base_ranks, new_ranks) == 1:
        return None, pairs

    def change(rank: int) -> float:
        return abs(middle_mean([new["own"] - base["own"] for base, new in _on_rank(all_turns, rank)]))

    rank = max(range(base_ranks), key=change) if base_ranks == new_ranks else 0
    return rank, [_on_rank(turns, rank) for turns in pairs]


def contributions(pairs: Sequence[Turns]) -> list[Contribution]:
    """Return what torch's profiler saw, with the largest increase first."""
    return _ranked(pairs, (PartKind.OPERATOR, PartKind.KERNEL, PartKind.OUTSIDE))


def function_contributions(pairs: Sequence[Turns]) -> list[Contribution]:
    """Return what Python's profiler saw, with the largest increase first."""
    return _ranked(pairs, (PartKind.FUNCTION, PartKind.NATIVE))


def plain_seconds(pairs: Sequence[Turns]) -> float:
    """Return the time of the base's call without a profiler, at the speed that the machine had between the profiles."""
    return statistics.fmean(middle_mean([base["plain"] for base, _ in turns]) for turns in pairs)


def profiler_costs(pairs: Sequence[Turns]) -> tuple[float, float]:
    """Return the seconds that the profiler adds to a call, on each side."""
    base, new = (
        max(statistics.median(turn[side]["profiled"] - turn[side]["plain"] for turns in pairs for turn in turns), 0.0)
        for side in (0, 1)
    )
    return base, new
