"""Estimates the noise from one run of a history to the next, in natural logarithms of time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bagbench.stats.groups import Floats
from bagbench.stats.stored import LEAST_DRIFT, RATIO_DRIFT

# Where a constant has no source, it is a choice. tests/stats/test_trends.py holds them all to the stated error rates.
_FEWEST_FOR_NOISE = 5
_FEWEST_TO_CLIP = 8
_CLIP = 2.5  # An outlier is pulled in to this many standard deviations.
_LARGEST_NOISE_JUMP = 6  # In median jumps, which comes to about four standard deviations of a jump.
_PRIOR_JUMPS = 3  # With this many, the usual jump of five runs stays right when three of their four jumps are steps.
_MEDIAN_JUMP = 0.954  # Two draws of a normal law differ by this many standard deviations, at the median.
_STATES_APART = 8  # In standard deviations. The two halves of a normal sample lie 2.7 apart.
_FREQUENT_SWITCHES = 1 / 3  # A share of the jumps. Rarer switches leave the median jump nearly as it is.


class NoiseLaw(NamedTuple):
    drift: float  # Two sets of runs differ by this much, however many runs they hold.
    dof_per_run: float  # A bad night is more common than a normal law allows, and a mean of many nights is tamer.
    prior_dof: float  # The weight of the noise that the runs' own processes suggest.


OF_TIMES = NoiseLaw(LEAST_DRIFT, 5, 4)
# A bad night cancels in a ratio to a reference, so a run's own dozen pairs of processes tell nearly all of its noise.
OF_RATIOS = NoiseLaw(RATIO_DRIFT, 20, 20)


class RunNoise(NamedTuple):
    variance: float
    dof: float
    divide: float | None = None  # A level between the two states of a history that keeps switching.


def variance_of_jumps(differences: Floats, expected: float) -> float:
    """Estimate one run's variance from the differences between neighbouring runs, except those that look like steps.

    A step is a jump far larger than the usual one. In a short history most jumps can be steps, so the usual jump is
    the median of the jumps seen and of a few that the `expected` variance would give. Steps only ever raise a median,
    so the jumps seen decide alone where they are the smaller.
    """
    jumps = np.abs(differences)
    prior_jumps = np.full(_PRIOR_JUMPS, _MEDIAN_JUMP * math.sqrt(expected))
    usual_jump = min(np.median(jumps), np.median(np.concatenate([jumps, prior_jumps])))
    return float(np.mean(jumps[jumps <= _LARGEST_NOISE_JUMP * usual_jump] ** 2)) / 2


def _pooled(differences: Floats, expected: float, law: NoiseLaw) -> RunNoise:
    seen = variance_of_jumps(differences, expected)
    dof = 0.6 * len(differences)  # Neighbouring differences overlap.
    variance = (law.prior_dof * expected + dof * seen) / (law.prior_dof + dof)
    return RunNoise(variance, max(law.prior_dof + dof, 2.0 * law.dof_per_run))


def _within_two_states(levels: Floats, expected: float, law: NoiseLaw) -> RunNoise | None:
    """Return the noise within each level if a history keeps switching between two. A switch is no noise."""
    is_high = levels > levels.mean()
    if np.mean(is_high[1:] != is_high[:-1]) < _FREQUENT_SWITCHES:
        return None
    high = levels[is_high]
    low = levels[~is_high]
    noise = _pooled(np.concatenate([np.diff(high), np.diff(low)]), expected, law)
    slow = float(np.median(high))
    fast = float(np.median(low))
    are_distinct = (slow - fast) ** 2 > _STATES_APART**2 * noise.variance
    return noise._replace(divide=(slow + fast) / 2) if are_distinct else None


def noise_between_runs(levels: Floats, expected: float, law: NoiseLaw) -> RunNoise:
    """Estimate the noise, ignoring steps. `expected` is the variance that the runs' own processes suggest."""
    if len(levels) < _FEWEST_FOR_NOISE:
        return RunNoise(expected, 2.0 * law.dof_per_run)
    return _within_two_states(levels, expected, law) or _pooled(np.diff(levels), expected, law)


def without_outliers(levels: Floats, deviation: float) -> Floats:
    """One or two odd runs among ordinary ones are pulled in.

    The last run is spared, and so is a pair at either end, since they may be all that shows a step.
    """
    if len(levels) < _FEWEST_TO_CLIP:
        return levels
    middle = np.median(sliding_window_view(levels, 5), axis=1)
    around = np.concatenate([[np.median(levels[:3])] * 2, middle, [np.median(levels[-3:]), levels[-1]]])
    return np.asarray(np.clip(levels, around - _CLIP * deviation, around + _CLIP * deviation))
