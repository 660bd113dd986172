"""This module follows one case through runs that had different references, or none. Times are natural logarithms.

Each reference gives a scale of its own, and so do the runs without one. A run against two references joins their scales
closely. Elsewhere there is a break, across which only the times themselves can be compared.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagbench.stats.groups import Floats, Ints
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.run_noise import OF_RATIOS, OF_TIMES, noise_between_runs
from bagbench.stats.stored import RATIO_DRIFT, SHARE_OF_MACHINE
from bagbench.stats.trends import Change, Runs, Trend, follow

ALONE = 0  # This is the scale of a run without a reference, and fills the places of references that a run lacks.
_RUNS_AT_A_BREAK = 5  # More runs on either side would be more precise, but give the machine more time to change.
_VARIANCE_BY_CHANCE = 1.4  # Of a dozen pairs, the estimated variance is one standard deviation high at this factor.
_LEAST_AT_A_BREAK = 0.05  # The machine may have changed at the same time, in a way that the yardsticks miss.


class Readings(NamedTuple):
    """Each array has a row for each run, and a column for each of its references."""

    scales: Ints
    ratios: Floats
    variances: Floats
    reference_times: Floats
    edits: Ints  # This and the next have no columns. It numbers the versions of the user's code that the runs had.
    processes: Floats


class Part(NamedTuple):
    runs: Runs
    places: Ints  # These are the places of its runs in the whole chain.


@dataclass(frozen=True)
class Chain:
    """The parts hold every run, then those that are joined to the last without a break, and then those on its scale."""

    parts: list[Part]
    breaks: tuple[int, ...] = ()  # Each of these runs shares no scale with the one before it.
    has_references: bool = True

    @classmethod
    def of_times(cls, times: Runs) -> "Chain":
        return cls([Part(times, np.arange(len(times.levels)))], has_references=False)

    @property
    def whole(self) -> Runs:
        return self.parts[0].runs

    @property
    def ends_in_ratios(self) -> bool:
        """Tell whether the last run shares a reference with an earlier one."""
        return self.parts[-1].runs.law is OF_RATIOS and len(self.parts[-1].places) > 1


class _Scales:
    """This finds where each scale lies on that of the first run, and how well that is known."""

    def __init__(self, times: Runs, readings: Readings, shift_from_turns: float) -> None:
        self.times, self.readings, self.shift_from_turns = times, readings, shift_from_turns
        self.is_alone = (readings.scales == ALONE).all(axis=1)
        self.noise = noise_between_runs(times.levels, times.expected, OF_TIMES).variance + times.extra
        count = len(times.levels)
        self.levels, self.variances, self.systematic = np.zeros((3, count))
        self.is_placed = np.zeros(count, bool)
        self.offsets: dict[int, float] = {}
        while not self.is_placed.all():
            first = int(self.is_placed.argmin())
            earlier = self.is_placed.copy()
            self._begin(int(readings.scales[first].max()), first)
            if self.is_placed[-1] and not earlier[-1]:
                self.linked_to_last = np.flatnonzero(self.is_placed & ~earlier)

    def having(self, scale: int) -> NDArray[np.bool_]:
        return np.asarray(self.is_alone if scale == ALONE else (self.readings.scales == scale).any(axis=1))

    def on(self, scale: int) -> tuple[Floats, Floats, Floats]:
        """Return the levels, the variances and the systematic errors of the runs that have this scale."""
        if scale == ALONE:
            return self.times.levels[self.is_alone], self.noise[self.is_alone], self.times.systematic[self.is_alone]
        ratios, variances, times = (values[self.readings.scales == scale] for values in self.readings[1:4])
        return ratios, variances + RATIO_DRIFT**2 / 2, SHARE_OF_MACHINE * (times - times[0])

    def _steady(self, rows: Ints, levels: Floats) -> int:
        """Count the runs that found the machine as the first of them did. The reference tells how that was."""
        machine = self.times.levels[rows] - levels
        allowed = np.maximum(2 * np.sqrt(self.noise[rows] + self.noise[rows[0]]), _LEAST_AT_A_BREAK)
        return int(np.cumprod(np.abs(machine - machine[0]) <= allowed).sum())

    def _begin(self, scale: int, first: int) -> None:
        """Place a scale by the times on both sides of its first run."""
        times, after = self.times, np.flatnonzero(self.having(scale))[:_RUNS_AT_A_BREAK]
        own = self.on(scale)[0][: len(after)]
        count = self._steady(after, own)
        after, own = after[:count], own[:count]
        offset, error = float(np.mean(times.levels[after] - own)), 0.0
        if first:
            before = np.arange(max(first - _RUNS_AT_A_BREAK, 0), first)[::-1]
            before = before[: self._steady(before, self.levels[before])]
            offset += float(np.mean(self.levels[before] - times.levels[before]))
            previous, edits = int(self.readings.scales[first - 1].max()), self.readings.edits
            if ALONE not in (scale, previous) and edits[first] == edits[first - 1]:
                # The machine moves only the times, and the reference only the ratios. The build would move both.
                by_ratios = own[0] + self.offsets[previous] - self.levels[first - 1]
                by_times = own[0] + offset - self.levels[first - 1]
                offset += float(np.clip(by_times, min(by_ratios, 0), max(by_ratios, 0)) - by_times)
            error = self.systematic[first - 1] + math.hypot(
                _LEAST_AT_A_BREAK,
                math.sqrt(sum(self.noise[side].mean() / len(side) for side in (before, after))),
                times.systematic[after].mean() - times.systematic[before].mean(),
                self.shift_from_turns * (scale == ALONE or self.is_alone[before].any()),
            )
        self._place(scale, offset, error)

    def _place(self, scale: int, offset: float, error: float) -> None:
        """Place the runs of a scale, and then the scales that share a run with it."""
        having, (levels, variances, systematic) = self.having(scale), self.on(scale)
        is_new, rows = ~self.is_placed[having], having & ~self.is_placed
        self.levels[rows], self.variances[rows] = levels[is_new] + offset, variances[is_new]
        self.systematic[rows], self.is_placed[rows], self.offsets[scale] = systematic[is_new] + error, True, offset
        for other in map(int, np.unique(self.readings.scales[having])):
            if other != ALONE and other not in self.offsets:
                both, (its_levels, its_variances, _) = having & self.having(other), self.on(other)
                shared = both[self.having(other)]
                variance = np.mean(self.variances[both] + its_variances[shared]) / both.sum()
                its_offset = float(np.mean(self.levels[both] - its_levels[shared]))
                self._place(other, its_offset, float(self.systematic[both].mean()) + math.sqrt(variance))


def _runs(
    levels: Floats, variances: Floats, systematic: Floats, is_alone: NDArray[np.bool_], processes: Floats
) -> Runs:
    usual = float(variances[~is_alone].mean())
    extra = np.maximum(variances - usual * np.where(is_alone, 1, _VARIANCE_BY_CHANCE), 0)
    # A lone process has no estimate of its noise, and is given a generous one that counts as known.
    freedom = float(np.sum(processes - 1)) if processes.min() > 1 else math.inf
    return Runs(levels, usual, extra, systematic, OF_TIMES if is_alone.any() else OF_RATIOS, freedom)


def chain_of(times: Runs, readings: Readings, shift_from_turns: float) -> Chain:
    """`times` holds the runs as they would be judged without references. At least one run must have a reference."""
    found = _Scales(times, readings, shift_from_turns)
    # On the night of a change, the old reference has the longer past.
    last = max(set(readings.scales[-1].tolist()) - {ALONE} or {ALONE}, key=lambda scale: found.having(scale).sum())
    places, (levels, variances, systematic) = np.flatnonzero(found.having(last)), found.on(last)
    if last == ALONE:
        latest = Runs(levels + found.offsets[last], times.expected, times.extra[places], systematic)
    else:
        latest = _runs(
            levels + found.offsets[last], variances, systematic, found.is_alone[places], readings.processes[places]
        )
    goes_on = np.any([having[1:] & having[:-1] for having in map(found.having, found.offsets)], axis=0)
    parts = [Part(latest, places)]
    for rows in (found.linked_to_last, np.arange(len(times.levels))):
        if len(rows) > len(parts[0].places):
            runs = _runs(
                found.levels[rows],
                found.variances[rows],
                found.systematic[rows],
                found.is_alone[rows],
                readings.processes[rows],
            )
            parts.insert(0, Part(runs, rows))
    return Chain(parts, tuple((np.flatnonzero(~goes_on) + 1).tolist()))


def _sees_more(wide: Trend, narrow: Trend, first: int, limit: float) -> bool:
    """Tell whether the longer history shows a slowdown against a baseline that lies before the shorter one."""
    found = wide.estimate
    chance = float(half_width(found.error, found.freedom, found.drift, ERROR_RATE))
    return wide.baseline.start < first and found.change > max(max(narrow.estimate.change, 0) + limit, chance)


def _within(wide: Trend, narrow: Trend, places: list[int], limit: float) -> Trend:
    """Join the trend of some runs into that of all."""

    def placed(change: Change) -> Change:
        return change._replace(start=places[change.start])

    fitted = wide.fitted.copy()
    fitted[places] = narrow.fitted
    changes = sorted([*(own for own in wide.changes if own.start not in places[1:]), *map(placed, narrow.changes)])
    if _sees_more(wide, narrow, places[0], limit):
        return replace(wide, fitted=fitted, changes=changes, noise=narrow.noise)
    baseline = range(places[narrow.baseline.start], places[narrow.baseline[-1]] + 1)
    return replace(narrow, fitted=fitted, changes=changes, baseline=baseline, cause=placed(narrow.cause))


def follow_chain(chain: Chain, limit: float, cases: int, window: int) -> Trend:
    """The runs on the last one's scale decide, but a slowdown does not pass because the reference has changed since."""
    trend = follow(chain.whole, limit, cases, window)
    for runs, places in chain.parts[1:]:
        if in_window := int(np.count_nonzero(places[:-1] >= places[-1] - window)):
            trend = _within(trend, follow(runs, limit, cases, in_window), places.tolist(), limit)
    return trend
