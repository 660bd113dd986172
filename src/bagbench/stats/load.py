"""Says how far other programs' use of the cores may have moved a ratio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bagbench.model.samples import Replicate

BUSY_SHARE = 0.05  # Losing the core for this share of the time could move a time by the default threshold.
# A worker that gets its core back finds colder caches, which taking off the wait does not undo.
_DAMAGE_PER_WAIT = 0.1
# A wait that could not be taken off may lie wholly in one side's samples, so two standard deviations cover all of it.
_DOUBT_PER_WAIT = 0.5
_LARGEST_SHARE = 0.99


class Load(NamedTuple):
    """Each field is a share of the time that one side's samples took."""

    preempted: float
    taken_off: float

    @classmethod
    def of(cls, replicates: Sequence[Replicate]) -> "Load":
        preempted = sum(replicate.preempted for replicate in replicates)
        taken_off = sum(replicate.taken_off for replicate in replicates)
        return cls(preempted / len(replicates), taken_off / len(replicates))

    @property
    def is_busy(self) -> bool:
        return self.preempted > BUSY_SHARE

    @property
    def left_in(self) -> float:
        """Return the logarithm of the factor by which waiting has lengthened the samples."""
        return _stretch(self.preempted) - _stretch(self.taken_off)


def _stretch(share: float) -> float:
    return -math.log1p(-min(share, _LARGEST_SHARE))


def doubt_from_load(base: Load, new: Load) -> float:
    """Return a standard deviation for the logarithm of the ratio. Damage that both sides suffer alike cancels."""
    unequal_waits = _stretch(new.taken_off) - _stretch(base.taken_off)
    return math.hypot(_DAMAGE_PER_WAIT * unequal_waits, _DOUBT_PER_WAIT * max(base.left_in, new.left_in))
