"""Gives the model's terms for two stored runs. All figures are natural logarithms.

With a common reference build, each run has a ratio that took turns, and R is small. Without one, the machine's speed
is in every time. Each process's time is then regressed on the yardsticks, and the runs are compared at equal speed.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from bagbench.model.samples import Replicate
from bagbench.stats.groups import Floats, Values
from bagbench.stats.model import Estimate

# Each drift is a part of R's standard deviation. scripts/ablation.py shows what removing one would cost.
RATIO_DRIFT = 0.005
# Two builds do not suffer alike from a slower machine, so their ratio may move by this share of the reference's change.
SHARE_OF_MACHINE = 0.03
LEAST_DRIFT = 0.01
DRIFT_PER_NOISE = 0.3  # A share of the noise between processes does not average out.
BLIND_DRIFT = 0.05  # A guess, for what was not measured: other hardware, no yardstick, or a lone pair's luck.
STALL_DRIFT = 0.05  # Stalls that no worker can see lift the mean of one run and not that of another.

# The mean and the spread of the slope over the cases of scripts/forty.toml.
USUAL_SLOPE = 0.65
SLOPE_SPREAD = 0.25
# A neighbour that stays for a whole run slows a case more than the yardsticks' ups and downs within a run suggest, and
# by an amount that differs from case to case. These three were fitted to 27 pairs of runs of scripts/forty.toml.
LASTING_SLOPE = 0.3
_LASTING_SPREAD = 0.25
_LASTING_SPREAD_PER_NOISE = 2.0

# Taking turns slows a case, since it shares the caches with the other build. On scripts/forty.toml the fastest
# processes of small cases took up to 8% longer than alone, and those of large ones up to 85%.
_SMALL_BYTES = 2**20
_SMALL_SHIFT = 0.04
_LARGE_SHIFT = 0.2


def shift_from_turns(peak_bytes: float | None) -> float:
    """Return the standard deviation of the difference between a case's time alone and beside a reference."""
    return _SMALL_SHIFT if peak_bytes is not None and peak_bytes < _SMALL_BYTES else _LARGE_SHIFT


class Fit(NamedTuple):
    slope: Floats
    precision: Floats  # The precision is one over the slope's variance.
    noise: Floats  # The variance between processes that the slope leaves.


def fit_slope(xx: Values, xy: Values, yy: Values, dof: Values) -> Fit:
    """Fit the slope from the sums of squares of the yardsticks (x) and times (y), each about its own run's mean.

    The slope is fitted within runs, so a real change cannot be taken for the machine. Where the machine held steady
    there is little to fit, and the slope stays near the usual one, with its full uncertainty.
    """
    noise = np.maximum((yy - xy**2 / (xx + 1e-30)) / dof, 1e-12)
    precision = xx / noise + SLOPE_SPREAD**-2
    return Fit((xy / noise + USUAL_SLOPE * SLOPE_SPREAD**-2) / precision, precision, noise)


def lasting_spread(noise: float) -> float:
    """Return how far a case with this variance between processes may be from LASTING_SLOPE."""
    return float((_LASTING_SPREAD**2 + _LASTING_SPREAD_PER_NOISE**2 * noise) ** 0.5)


def _machine_levels(replicates: Sequence[Replicate], yardsticks: Sequence[str]) -> list[float]:
    """Return the logarithm of the geometric mean of the yardsticks, of which there are at most two."""
    if not yardsticks:
        return [0.0] * len(replicates)
    first = yardsticks[0]
    last = yardsticks[-1]
    return [math.log(replicate.yardsticks[first] * replicate.yardsticks[last]) / 2 for replicate in replicates]


def machine_shift(base: Sequence[Replicate], new: Sequence[Replicate], yardsticks: Sequence[str]) -> float:
    return statistics.fmean(_machine_levels(new, yardsticks)) - statistics.fmean(_machine_levels(base, yardsticks))


def _centred(base: list[float], new: list[float]) -> tuple[float, list[float]]:
    """Return the difference of the runs' means, and each value less its own run's mean."""
    base_mean = sum(base) / len(base)
    new_mean = sum(new) / len(new)
    return new_mean - base_mean, [value - base_mean for value in base] + [value - new_mean for value in new]


def stored_estimate(
    base: Sequence[Replicate],
    new: Sequence[Replicate],
    yardsticks: Sequence[str],
    run_shift: float = 0.0,
    steady_within: float | None = None,
    average: Callable[[list[float]], float] = statistics.median,
) -> Estimate:
    """Estimate the difference between the runs at equal speed of the machine, by an analysis of covariance.

    `yardsticks` names those that mean the same in both runs. `run_shift` is their change over the runs as a whole.
    `steady_within` is given for a device whose speed is known to have differed by no more than that, as a GPU's is.
    """
    times = [[math.log(average(replicate.samples)) for replicate in side] for side in (base, new)]
    change, y = _centred(*times)
    shift, x = _centred(_machine_levels(base, yardsticks), _machine_levels(new, yardsticks))
    change -= LASTING_SLOPE * run_shift
    units = min(len(base), len(new))
    if units < 2:
        return Estimate(change - USUAL_SLOPE * shift)

    dof = len(y) - (3 if yardsticks else 2)
    fit = fit_slope(sum(map(mul, x, x)), sum(map(mul, x, y)), sum(map(mul, y, y)), dof)
    slope, precision, noise = map(float, fit)
    variance = noise * (1 / len(base) + 1 / len(new)) + shift**2 / precision
    if steady_within is not None:
        drift = LEAST_DRIFT**2 + DRIFT_PER_NOISE**2 * noise + steady_within**2
    elif yardsticks:
        drift = LEAST_DRIFT**2 + DRIFT_PER_NOISE**2 * noise + (lasting_spread(noise) * run_shift) ** 2
    else:
        drift = BLIND_DRIFT**2 + noise
    return Estimate(change - slope * shift, math.sqrt(variance), dof, math.sqrt(drift), units)
