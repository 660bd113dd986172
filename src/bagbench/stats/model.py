"""States the one model behind every ratio, and estimates it. All figures are natural logarithms.

    reading of turn t in process p  =  truth + R + P[p] + T[p, t]

T is the noise of a turn, and P the luck of a process, such as where its pages landed. R is what differs between two
stored runs as a whole; it is zero for what took turns. Building a case again in the same process adds nothing that
could be seen, so the model has no term for it.

A process's value is an average of its n turns, with the variance u = var(P) + var(T) / n. The estimate is the mean of
the values weighted by 1 / u, as in a random-effects meta-analysis. Its variance is s / sum(1 / u), where the scale s
says how far the values really scatter, in units of u (Hartung and Knapp, 2001). Two or three processes say little
about s, so `moderated` lets it borrow from what is usual, as the moderated t does (Smyth, 2004).
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from bagbench.stats.groups import Floats, Ints, sums

# Nine cases from 256 KB to 256 MB, in six pairs of processes each, gave 0 to 2.1% for P, and 3% to 9% for T.
PROCESS_NOISE = 0.015
USUAL_TURN_NOISE = 0.05
# The next three are choices.
_TURN_PRIOR_DOF = 4  # The usual noise of a turn counts as this many turns, which matters only for slow calls.
_PRIOR_DOF = 8  # With 8, a variance may be 0.46 to 3.7 times the usual one, in 19 cases of 20.
_FEWEST_TO_SHOW_THE_USUAL = 3  # One noisy case cannot move the median of this many.


class Estimate(NamedTuple):
    change: float
    error: float = math.nan  # The standard error is NaN if there is too little to tell.
    dof: float = math.nan  # The degrees of freedom of `error`.
    drift: float = 0.0  # The standard deviation of R, which is taken as known.
    units: int = 1  # The pairs of processes, or the processes on the side with fewer.

    def with_drift(self, *deviations: float) -> "Estimate":
        return self._replace(drift=math.hypot(self.drift, *deviations))


class Readings(NamedTuple):
    """The first two arrays have an entry for each process of each case, and the last has one for each case."""

    values: Floats
    variances: Floats  # The turns give a value this variance.
    processes: Ints


class Estimates(NamedTuple):
    """Each array has an entry for each case."""

    change: Floats
    error: Floats
    dof: Floats
    processes: Ints

    def of_case(self, place: int) -> Estimate:
        change, error, dof, processes = (float(values[place]) for values in self)
        return Estimate(change, error, dof, units=int(processes))


def variances_of_values(squares: Floats, turns: Ints, processes: Ints) -> Floats:
    """Return var(T) / n for each process, from each one's sum of squares about its own value."""
    prior_squares = _TURN_PRIOR_DOF * USUAL_TURN_NOISE**2
    dof = sums(turns.astype(float) - 1, processes)
    of_a_turn = (prior_squares + sums(squares, processes)) / (_TURN_PRIOR_DOF + dof)
    return np.asarray(np.repeat(of_a_turn, processes) / turns)


def moderated(scales: Floats, dof: Floats) -> tuple[Floats, Floats]:
    """Pull each scale towards the usual one of all cases, which is at least 1. Return it with its degrees of freedom.

    A noisy case keeps its own, larger scale, since some cases are noisy by nature.
    """
    is_known = (dof > 0) & (scales > 0)
    usual = 1.0
    if is_known.sum() >= _FEWEST_TO_SHOW_THE_USUAL:
        # An estimated variance lies below the true one more often than above it.
        median_shares = chdtri(dof[is_known], 0.5) / dof[is_known]
        usual = max(usual, float(np.median(scales[is_known] / median_shares)))
    pooled = (_PRIOR_DOF * usual + dof * scales) / (_PRIOR_DOF + dof)
    return np.maximum(pooled, scales), dof + _PRIOR_DOF


def combine(readings: Readings) -> Estimates:
    values, variances, processes = readings
    weights = 1 / (PROCESS_NOISE**2 + variances)
    total_weights = sums(weights, processes)
    means = sums(weights * values, processes) / total_weights
    scatter = sums(weights * (values - np.repeat(means, processes)) ** 2, processes)
    dof_of_case = processes.astype(float) - 1
    scales, dof = moderated(scatter / np.maximum(dof_of_case, 1), dof_of_case)
    return Estimates(means, np.sqrt(scales / total_weights), dof, processes)


def mean_estimate(values: Sequence[float]) -> Estimate:
    """Use plain Student's t over the processes, for a figure whose usual noise is not known."""
    mean = statistics.fmean(values)
    count = len(values)
    if count < 2:
        return Estimate(mean)
    return Estimate(mean, statistics.stdev(values) / math.sqrt(count), count - 1, units=count)


def difference(base: Estimate, new: Estimate) -> Estimate:
    """Subtract one independent estimate from another, with Welch's degrees of freedom."""
    error = math.hypot(base.error, new.error)
    dof = error**4 / (base.error**4 / base.dof + new.error**4 / new.dof)
    drift = math.hypot(base.drift, new.drift)
    return Estimate(new.change - base.change, error, dof, drift, min(base.units, new.units))
