"""This module finds how each operator's and function's time differs between two sides, from alternating profiles."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.model import mean_estimate
from bagbench.stats.turns import middle_mean

OUTSIDE = "outside any operator"
# Among dozens of rows, a few pass a 95% test by chance. Those differences are smaller than the sum of these two.
_LEAST_SECONDS, _LEAST_SHARE = 0.1e-6, 0.03

Profile = dict[str, Any]  # It is a worker's reply.
Turns = Sequence[tuple[Profile, Profile]]  # They come from one pair of processes, with the base first in each turn.


@dataclass(frozen=True)
class Contribution:
    """All figures are per call of the case."""

    name: str
    kind: str  # It is "operator", "kernel" or "outside" from torch's profiler, or "function" or "native" from Python's.
    base_seconds: float
    new_seconds: float
    error_seconds: float | None  # It is half the width of the difference's 95% interval.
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


def _entry(profile: Profile, kind: str, name: str) -> Sequence[float]:
    if kind == "outside":
        return max(profile["profiled"] - sum(seconds for seconds, _ in profile["operator"].values()), 0.0), 1
    return list(profile[kind].get(name, (0.0, 0)))


def _contribution(pairs: Sequence[Turns], kind: str, name: str) -> Contribution:
    entries = [[(_entry(base, kind, name), _entry(new, kind, name)) for base, new in turns] for turns in pairs]
    # Differences are taken within a turn, in which the machine's speed is about the same for both.
    increases = [middle_mean([new[0] - base[0] for base, new in turns]) for turns in entries]
    estimate = mean_estimate(increases)
    base_calls, new_calls = (statistics.fmean(turn[side][1] for turns in entries for turn in turns) for side in (0, 1))
    before = max(statistics.fmean(middle_mean([base[0] for base, _ in turns]) for turns in entries), 0.0)
    after = max(before + estimate.change, 0.0) if new_calls else 0.0
    error = float(half_width(estimate.error, estimate.freedom, 0.0, ERROR_RATE)) if len(pairs) > 1 else None
    calls = (None, None) if kind == "outside" else (round(base_calls, 2), round(new_calls, 2))
    lines = (side.get("lines", {}).get(name) for side in pairs[-1][-1])
    return Contribution(name, kind, before, after, error, *calls, *lines)


def _ranked(pairs: Sequence[Turns], kinds: Sequence[str]) -> list[Contribution]:
    profiles = [profile for turns in pairs for turn in turns for profile in turn]
    names = {(kind, name) for profile in profiles for kind in kinds for name in profile.get(kind, [OUTSIDE])}
    return sorted((_contribution(pairs, *own) for own in sorted(names)), key=lambda part: -part.increase)


def of_one_rank(pairs: Sequence[Turns]) -> tuple[int | None, Sequence[Turns]]:
    """Return the rank whose own work changed most, and its profiles. The others would only show a wait for it."""
    turns = [turn for own in pairs for turn in own]
    base, new = ([turn[side].get("by_rank", [turn[side]]) for turn in turns] for side in (0, 1))
    if max(len(base[0]), len(new[0])) == 1:
        return None, pairs

    def change(rank: int) -> float:
        return abs(middle_mean([b[rank]["own"] - a[rank]["own"] for a, b in zip(base, new, strict=True)]))

    rank = max(range(len(base[0])), key=change) if len(base[0]) == len(new[0]) else 0
    return rank, [[(a.get("by_rank", [a])[rank], b.get("by_rank", [b])[rank]) for a, b in own] for own in pairs]


def contributions(pairs: Sequence[Turns]) -> list[Contribution]:
    """Return what torch's profiler saw, with the largest increase first."""
    return _ranked(pairs, ("operator", "kernel", "outside"))


def function_contributions(pairs: Sequence[Turns]) -> list[Contribution]:
    """Return what Python's profiler saw, with the largest increase first."""
    return _ranked(pairs, ("function", "native"))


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
