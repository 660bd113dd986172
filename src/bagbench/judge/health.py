"""A reference never changes, so its own times show the health of the machine. They are natural logarithms here."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from bagbench.stats.groups import Floats

# These balance missing a change of the machine against reporting each restless night as one.
_LEAST_CHANGE = math.log1p(0.05)
_LEAST_WITHOUT_NOISE = math.log1p(0.10)  # This holds while the runs are too few to show their usual noise.
_DEVIATIONS = 3
_SHARE_OF_CASES = 0.25
_FEWEST_FOR_NOISE = 4
_JUMP_PER_DEVIATION = 0.954  # This is the median difference between two draws of a standard normal law.


class MachineChange(NamedTuple):
    ratio: float  # The reference's typical time changed by this factor, in the cases that moved.
    moved: int
    cases: int
    start: int  # This is the first run that has the change.


def _median(values: Floats, axis: int) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A case or a run may have no value at all.
        return np.asarray(np.nanmedian(values, axis=axis))


def slowness(times: Floats) -> Floats:
    """Return how much slower than usual the typical case was in each run. `times` has a row for each run."""
    return _median(times - _median(times, 0), 1)


def machine_change(times: Floats) -> MachineChange | None:
    """Set the last run against the usual level of the earlier ones, and against their usual ups and downs."""
    if len(times) < 2:
        return None
    past = times[:-1]
    least = np.full(times.shape[1], _LEAST_WITHOUT_NOISE)
    if len(past) >= _FEWEST_FOR_NOISE:
        least = np.fmax(_LEAST_CHANGE, _DEVIATIONS * _median(np.abs(np.diff(past, axis=0)), 0) / _JUMP_PER_DEVIATION)
    shifts = times - _median(past, 0)
    moved = max(shifts[-1] > least, shifts[-1] < -least, key=np.count_nonzero)
    cases = int(np.count_nonzero(~np.isnan(shifts[-1])))
    if not moved.any() or moved.sum() < _SHARE_OF_CASES * cases:
        return None
    typical = _median(shifts[:, moved], 1)
    before = np.flatnonzero(typical / typical[-1] <= 0.5)
    return MachineChange(math.exp(typical[-1]), int(moved.sum()), cases, int(before[-1]) + 1 if len(before) else 1)
