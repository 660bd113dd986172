"""This module finds the steps and creep in one case's history, and sets its last run against its baseline.

Times are natural logarithms. The unit of evidence is a run. Steps and creep are found alike in both directions.
"""

import math
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bagbench.stats.groups import Floats
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.model import Estimate
from bagbench.stats.run_noise import OF_TIMES, NoiseLaw, noise_between_runs, without_outliers
from bagbench.stats.segmentation import segment

_SHORTEST_BASELINE = 3  # One or two runs may be outliers.
_FEWEST_FOR_A_TREND = 3  # Two runs are a comparison.
_SHORTEST_CREEP = 10  # Over fewer runs, a creep is hard to tell from a step.
_CREEP_MARGIN = 4.0  # A creep must beat the steps by this many variances, so that a small step keeps its name.
_CREEP_STARTS = 64  # Trying more would cost time, and a creep's start is vague anyway.


class Change(NamedTuple):
    start: int  # This is the first run that has it.
    size: float  # It is negative for a speed-up.
    is_creep: bool = False


class Runs(NamedTuple):
    levels: Floats
    expected: float  # Their processes suggest this variance from run to run.
    extra: Floats  # Each run has this much variance of its own beyond the usual.
    systematic: Floats  # Runs share this error, as far as their values here are equal.
    law: NoiseLaw = OF_TIMES
    most_freedom: float = math.inf  # `expected` is known no better than the processes behind it allow.


@dataclass(frozen=True)
class Trend:
    fitted: Floats
    noise: float  # It is one run's standard deviation.
    changes: list[Change]  # Only those beyond the threshold are listed.
    estimate: Estimate  # It sets the present against the baseline.
    baseline: range
    cause: Change  # Most of `estimate` came from this change.
    recovering: bool = False  # The last segment is slow, but its last run is not.


class _Standing(NamedTuple):
    """These are the last four fields of a Trend."""

    estimate: Estimate
    baseline: range
    cause: Change
    recovering: bool = False


class _Creep(NamedTuple):
    line: Floats  # It starts at the first run of the baseline.
    standing: _Standing


def _mean(values: Floats, runs: range) -> float:
    return float(values[runs.start : runs.stop].sum()) / len(runs)


class _History:
    def __init__(self, runs: Runs, cases: int) -> None:
        self.measured, expected, extra, self.systematic, self.law, most_freedom = runs
        self.variance, freedom, self.divide = noise_between_runs(self.measured, expected, self.law)
        self.freedom = min(freedom, most_freedom)
        # Where each of two states holds a third of the runs, neither is an outlier.
        alternates = self.divide is not None and 1 / 3 <= np.mean(self.measured < self.divide) <= 2 / 3
        self.levels = self.measured if alternates else without_outliers(self.measured, math.sqrt(self.variance))
        self.last = len(self.levels) - 1
        self.variances = self.variance + extra
        self.rate = ERROR_RATE / 4 / cases  # Steps and creep share the rate with the verdict on the last run.
        self.penalty = 3 * math.log(max(len(self.levels), 10)) * self.variance

    def level(self, runs: range) -> float:
        return _mean(self.levels, runs)

    def contrast(self, before: range, after: range, with_outliers: bool = False) -> Estimate:
        levels = self.measured if with_outliers else self.levels
        variance = sum(_mean(self.variances, runs) / len(runs) for runs in (before, after))
        shorter = min(len(before), len(after))
        freedom = min(self.freedom, self.law.freedom_per_run * shorter)
        drift = math.hypot(self.law.drift, _mean(self.systematic, after) - _mean(self.systematic, before))
        return Estimate(_mean(levels, after) - _mean(levels, before), math.sqrt(variance), freedom, drift, shorter)

    def strength(self, estimate: Estimate, places: int) -> float:
        """Above 1, chance cannot explain it, however many cases there are and `places` where it could have begun."""
        width = half_width(estimate.error, estimate.freedom, estimate.drift, self.rate / places)
        return abs(estimate.change) / float(width)

    def segments(self) -> list[range]:
        """Least squares proposes the steps, and the weakest goes until all that are left hold."""

        def step_strength(before: range, after: range) -> float:
            return self.strength(self.contrast(before, after), len(self.levels) - after.start)

        found = segment(self.levels, self.penalty)
        strengths = [step_strength(*pair) for pair in pairwise(found)]
        while strengths and min(strengths) <= 1:
            weakest = strengths.index(min(strengths))
            found[weakest : weakest + 2] = [range(found[weakest].start, found[weakest + 1].stop)]
            left = max(weakest - 1, 0)
            strengths[left : weakest + 2] = [step_strength(*pair) for pair in pairwise(found[left : weakest + 2])]
        return found

    def creep(self, first: int, steps: Floats, limit: float) -> _Creep | None:
        """From run `first`, fit a flat line and then a steady rise or fall.

        Return it if it fits better than the steps.
        """
        levels = self.levels[first:]
        count = len(levels)
        if count <= _SHORTEST_CREEP:
            return None
        starts = np.unique(np.linspace(0, count - 1 - _SHORTEST_CREEP, _CREEP_STARTS).astype(int))[:, None]
        ramps = np.maximum(np.arange(count) - starts, 0) / (count - 1 - starts)
        ramps -= ramps.mean(axis=1, keepdims=True)
        squares, products = (ramps**2).sum(axis=1), ramps @ levels
        best = int(np.argmax(products**2 / squares))
        size = float(products[best] / squares[best])
        line = levels.mean() + size * ramps[best]
        error = math.sqrt(ramps[best] ** 2 @ self.variances[first:]) / squares[best]
        drift = math.hypot(self.law.drift, ramps[best] @ self.systematic[first:] / squares[best])
        estimate = Estimate(size, error, self.freedom, drift, _SHORTEST_CREEP)
        further_steps = max(int(np.count_nonzero(np.diff(steps[first:]))) - 1, 0)
        to_beat = ((levels - steps[first:]) ** 2).sum() + further_steps * self.penalty - _CREEP_MARGIN * self.variance
        if abs(size) <= limit or self.strength(estimate, count) <= 1 or ((levels - line) ** 2).sum() >= to_beat:
            return None
        start = first + int(starts[best, 0]) + 1
        return _Creep(line, _Standing(estimate, range(first, start), Change(start, size, is_creep=True)))


def _lasting(estimate: Estimate, baseline: range, steps: list[Change], limit: float) -> _Standing:
    """Attribute a lasting change to the latest large step in its direction, or else to small ones that add up."""
    along = [step for step in steps if step.start >= baseline.stop and step.size * estimate.change > 0]
    gradual = Change(baseline.stop, estimate.change, is_creep=True)
    return _Standing(estimate, baseline, next((step for step in reversed(along) if abs(step.size) > limit), gradual))


def _lost_gain(history: _History, usual: range, limit: float) -> _Standing | None:
    """One or two clearly faster runs are a baseline too, but only for as many runs as they lasted."""
    end = history.last + 1
    for length, since in ((2, 2), (2, 1), (1, 1)):
        fast, after = range(end - since - length, end - since), range(end - since, end)
        if fast.start <= usual.start:
            continue
        before = range(usual.start, min(usual.stop, fast.start))
        slowest_fast_run = history.measured[fast.start : fast.stop].max()
        gain = history.contrast(before, fast, with_outliers=True)
        is_gain = slowest_fast_run < history.level(before) + min(-limit, gain.change / 2)
        is_lost = history.measured[after.start :].min() > slowest_fast_run + limit
        if is_gain and is_lost and history.strength(gain, length) > 1:
            loss = history.contrast(fast, after, with_outliers=True)
            return _Standing(loss, fast, Change(after.start, loss.change))
    return None


def _against_fast_state(history: _History, first: int, limit: float) -> _Standing | None:
    """In a history that keeps switching between two levels, the latest runs at the faster one are the baseline."""
    if history.divide is None:
        return None
    fast = [run for run in range(first, history.last) if history.measured[run] < history.divide]
    if len(fast) < 2:
        return None
    # A later slowdown can lie below the divide too, and must not become the baseline.
    lowest = np.median(sliding_window_view(history.measured[fast], min(len(fast), _SHORTEST_BASELINE)), axis=1).min()
    fast = [run for run in fast if history.measured[run] <= lowest + max(limit, 3 * math.sqrt(history.variance))]
    start = next(run for run in reversed(fast) if run - 1 not in fast)
    baseline = range(start, fast[-1] + 1)
    tonight = history.contrast(baseline, range(history.last, history.last + 1), with_outliers=True)
    return _Standing(tonight, baseline, Change(baseline.stop, tonight.change))


def _standing(history: _History, segments: list[range], steps: list[Change], first: int, limit: float) -> _Standing:
    """A slowdown is measured from the fastest level in the window, so it never becomes the baseline by lasting.

    A speed-up is measured from the window's first level, since undoing a slowdown is no gain.
    """
    last, now = history.last, segments[-1]
    earlier = [range(runs.start, min(runs.stop, last)) for runs in segments if runs.stop > first and runs.start < last]
    settled = [runs for runs in earlier if len(runs) >= _SHORTEST_BASELINE]
    fastest = min([earlier[0], *settled], key=history.level)
    tonight = history.contrast(fastest, range(last, last + 1))
    if brief := _against_fast_state(history, first, limit) or _lost_gain(history, fastest, limit):
        return brief
    if fastest.stop <= now.start and (lately := history.contrast(fastest, now)).change > limit:
        recovering = tonight.change < min(limit, lately.change / 3)
        return _lasting(lately, fastest, steps, limit)._replace(recovering=recovering)
    # An old speed-up must not hide that the last run looks slower.
    if tonight.change <= limit and (past := [runs for runs in earlier if runs.stop <= now.start]):
        origin = next((runs for runs in past if runs in settled), min(past, key=history.level))
        if (lately := history.contrast(origin, now)).change < -limit:
            return _lasting(lately, origin, steps, limit)
        if tonight.change < -limit and len(now) == 1:  # It only returns to an earlier level.
            return _Standing(lately, origin, Change(last, lately.change))
    return _Standing(tonight, fastest, Change(last, tonight.change))


def _changes(steps: list[Change], limit: float) -> list[Change]:
    """Return the large steps, and as a creep the last small ones if they go one way and add up."""
    small = list(takewhile(lambda step: abs(step.size) <= limit and step.size * steps[-1].size > 0, reversed(steps)))
    total = sum(step.size for step in small)
    gradual = [Change(small[-1].start, total, is_creep=True)] if abs(total) > limit else []
    return [*(step for step in steps if abs(step.size) > limit), *gradual]


def follow(series: Runs, limit: float, cases: int, window: int) -> Trend:
    """`limit` is the threshold, `cases` the number that are followed at once, and `window` a number of runs."""
    history = _History(series, cases)
    first, segments = max(0, history.last - window), history.segments()
    fitted = np.concatenate([np.full(len(runs), history.level(runs)) for runs in segments])
    steps = [Change(runs.start, float(fitted[runs.start] - fitted[runs.start - 1])) for runs in segments[1:]]
    changes = _changes(steps, limit) if len(fitted) >= _FEWEST_FOR_A_TREND else []
    standing = _standing(history, segments, steps, first, limit)
    for start in dict.fromkeys([0, first]):
        if creep := history.creep(start, fitted, limit):
            fitted = np.concatenate([fitted[:start], creep.line])
            earlier = [step for step in steps if abs(step.size) > limit and step.start <= start]
            changes = [*earlier, creep.standing.cause]
            if creep.standing.estimate.change > 0 or standing.estimate.change <= limit:
                standing = creep.standing
            break
    return Trend(fitted, math.sqrt(history.variance), changes, *standing)
