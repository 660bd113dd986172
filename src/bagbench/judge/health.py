"""A reference build never changes, so its times show the machine's health. Times are natural logarithms here."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from bagbench.stats.groups import Floats

# The limits are choices. Lower ones would report each restless night as a change of the machine.
_LEAST_CHANGE = math.log1p(0.05)
_LEAST_WITHOUT_NOISE = math.log1p(0.10)  # For runs that are too few to show their usual noise.
_DEVIATIONS = 3
_SHARE_OF_CASES = 0.25
_FEWEST_FOR_NOISE = 4
_JUMP_PER_DEVIATION = 0.954  # The median difference between two draws of a standard normal distribution.


class MachineChange(NamedTuple):
    ratio: float  # The reference's typical time changed by this factor, in the cases that moved.
    moved: int
    cases: int
    start: int  # The first run that has the change.


def _median(values: Floats, axis: int) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A case or a run may have no value at all.
        return np.asarray(np.nanmedian(values, axis=axis))


def slowness(times: Floats) -> Floats:
    """Return how much slower than usual the typical case was in each run. `times` has a row for each run."""
    return _median(times - _median(times, axis=0), axis=1)


def _least_shifts(past: Floats) -> Floats:
    """Return how far each case must move to stand out from its usual ups and downs."""
    if len(past) < _FEWEST_FOR_NOISE:
        return np.full(past.shape[1], _LEAST_WITHOUT_NOISE)
    deviations = _median(np.abs(np.diff(past, axis=0)), axis=0) / _JUMP_PER_DEVIATION
    return np.asarray(np.fmax(_LEAST_CHANGE, _DEVIATIONS * deviations))


def machine_change(times: Floats) -> MachineChange | None:
    """Tell whether many cases of the last run left their usual level in one direction."""
    if len(times) < 2:
        return None
    past = times[:-1]
    shifts = times - _median(past, axis=0)
    least = _least_shifts(past)
    is_slower = shifts[-1] > least
    is_faster = shifts[-1] < -least
    has_moved = is_slower if is_slower.sum() >= is_faster.sum() else is_faster
    moved = int(np.count_nonzero(has_moved))
    cases = int(np.count_nonzero(~np.isnan(shifts[-1])))
    if moved == 0 or moved < _SHARE_OF_CASES * cases:
        return None
    shift_by_run = _median(shifts[:, has_moved], axis=1)
    # The change began after the last run that had no more than half of it.
    runs_without = np.flatnonzero(shift_by_run / shift_by_run[-1] <= 0.5)
    start = int(runs_without[-1]) + 1 if len(runs_without) else 1
    return MachineChange(math.exp(shift_by_run[-1]), moved, cases, start)
