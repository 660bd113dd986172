"""The model of one case's history, and the steps and creep that can be fitted to it. Figures are natural logarithms.

    level of run r  =  truth(r) + N[r] + S[r]

The truth is constant between steps, or flat and then a straight line, which is called creep. N is the noise from run
to run, which `run_noise.py` estimates. S is a systematic error: two runs share it as far as their entries in
`Runs.systematic` are equal. A step or a creep is kept only if N and S cannot explain it, over all the cases that are
followed and all the runs at which it could have begun.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bagbench.stats.groups import Floats
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.model import Estimate
from bagbench.stats.run_noise import OF_TIMES, NoiseLaw, noise_between_runs, without_outliers
from bagbench.stats.segmentation import segment

# The constants below are choices, which tests/stats/test_trends.py holds to the stated error rates.
_SHORTEST_CREEP = 10  # Over fewer runs, a creep is hard to tell from a step.
_CREEP_MARGIN = 4.0  # A creep must beat the steps by this many variances, so that a small step keeps its name.
_CREEP_STARTS = 64  # Trying more starts would cost time, and a creep's start is vague anyway.
_SHARE_OF_ERROR_RATE = 1 / 4  # Steps and creep share the error rate with the verdict on the last run.


class Runs(NamedTuple):
    """One case's history. Each array has an entry for each run."""

    levels: Floats
    expected: float  # The variance from run to run that the runs' processes suggest.
    extra: Floats  # The variance that a run has beyond the usual.
    systematic: Floats
    law: NoiseLaw = OF_TIMES
    most_dof: float = math.inf  # `expected` is known no better than the processes behind it allow.


class Creep(NamedTuple):
    line: Floats  # The fitted levels, from the first run that was fitted.
    start: int  # The first run on the slope.
    estimate: Estimate  # The whole rise or fall.


def _mean(values: Floats, runs: range) -> float:
    return float(values[runs.start : runs.stop].sum()) / len(runs)


class RunLevels:
    """A history with its noise estimated. `levels` is `measured` with the outliers pulled in."""

    def __init__(self, runs: Runs, cases: int) -> None:
        self.measured = runs.levels
        self.systematic = runs.systematic
        self.law = runs.law
        self.last = len(runs.levels) - 1
        noise = noise_between_runs(runs.levels, runs.expected, runs.law)
        self.variance = noise.variance
        self.variances = noise.variance + runs.extra
        self.dof = min(noise.dof, runs.most_dof)
        self.divide = noise.divide
        self.levels = runs.levels if self._alternates() else without_outliers(runs.levels, math.sqrt(noise.variance))
        self._error_rate = ERROR_RATE * _SHARE_OF_ERROR_RATE / cases
        self._step_penalty = 3 * math.log(max(len(runs.levels), 10)) * noise.variance

    def _alternates(self) -> bool:
        """Where each of two states holds a third of the runs, neither is an outlier."""
        return self.divide is not None and bool(1 / 3 <= np.mean(self.measured < self.divide) <= 2 / 3)

    def level(self, runs: range) -> float:
        return _mean(self.levels, runs)

    def contrast(self, before: range, after: range, with_outliers: bool = False) -> Estimate:
        levels = self.measured if with_outliers else self.levels
        change = _mean(levels, after) - _mean(levels, before)
        variance = sum(_mean(self.variances, runs) / len(runs) for runs in (before, after))
        fewer_runs = min(len(before), len(after))
        dof = min(self.dof, self.law.dof_per_run * fewer_runs)
        drift = math.hypot(self.law.drift, _mean(self.systematic, after) - _mean(self.systematic, before))
        return Estimate(change, math.sqrt(variance), dof, drift, fewer_runs)

    def significance(self, estimate: Estimate, possible_starts: int) -> float:
        """Return the change as a multiple of the largest that noise explains. A result above 1 is significant."""
        width = half_width(estimate.error, estimate.dof, estimate.drift, self._error_rate / possible_starts)
        return abs(estimate.change) / float(width)

    def _step_significances(self, segments: list[range]) -> list[float]:
        return [
            self.significance(self.contrast(before, after), len(self.levels) - after.start)
            for before, after in pairwise(segments)
        ]

    def segments(self) -> list[range]:
        """Least squares proposes the steps, and the weakest goes until all that are left are significant."""
        segments = segment(self.levels, self._step_penalty)
        steps = self._step_significances(segments)
        while steps and min(steps) <= 1:
            weakest = steps.index(min(steps))
            segments[weakest : weakest + 2] = [range(segments[weakest].start, segments[weakest + 1].stop)]
            # Only the steps into and out of the merged segment have changed.
            left = max(weakest - 1, 0)
            steps[left : weakest + 2] = self._step_significances(segments[left : weakest + 2])
        return segments

    def _best_creep(self, first: int) -> Creep:
        """Regress the levels from run `first` on ramps that start at different runs, and keep the best fit."""
        levels = self.levels[first:]
        count = len(levels)
        last_flat_runs = np.unique(np.linspace(0, count - 1 - _SHORTEST_CREEP, _CREEP_STARTS).astype(int))[:, None]
        ramps = np.maximum(np.arange(count) - last_flat_runs, 0) / (count - 1 - last_flat_runs)
        ramps -= ramps.mean(axis=1, keepdims=True)
        squares = (ramps**2).sum(axis=1)
        products = ramps @ levels
        best = int(np.argmax(products**2 / squares))
        ramp = ramps[best]
        size = float(products[best] / squares[best])
        error = math.sqrt(ramp**2 @ self.variances[first:]) / squares[best]
        drift = math.hypot(self.law.drift, ramp @ self.systematic[first:] / squares[best])
        start = first + int(last_flat_runs[best, 0]) + 1
        return Creep(levels.mean() + size * ramp, start, Estimate(size, error, self.dof, drift, _SHORTEST_CREEP))

    def creep(self, first: int, fitted_steps: Floats, limit: float) -> Creep | None:
        """Return a creep from run `first` if it is beyond the limit, significant, and fits better than the steps."""
        levels = self.levels[first:]
        if len(levels) <= _SHORTEST_CREEP:
            return None
        creep = self._best_creep(first)
        if abs(creep.estimate.change) <= limit or self.significance(creep.estimate, len(levels)) <= 1:
            return None
        # A creep has as many parameters as one step, so only the further steps pay the penalty.
        further_steps = max(int(np.count_nonzero(np.diff(fitted_steps[first:]))) - 1, 0)
        cost_of_steps = ((levels - fitted_steps[first:]) ** 2).sum() + further_steps * self._step_penalty
        cost_of_creep = ((levels - creep.line) ** 2).sum() + _CREEP_MARGIN * self.variance
        return creep if cost_of_creep < cost_of_steps else None
