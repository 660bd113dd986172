"""The one rule for slow calls, which decides whether a verdict follows the typical time or the mean.

The typical time is deaf to a neighbour's bursts, and equally deaf to a slowdown in every 50th call. The mean hears
both. One stall can strike anywhere, and moves the mean by one standard error. Slow calls strike one side again and
again, and two of them already move it by 1.4.
"""

import math
from typing import NamedTuple

import numpy as np

from bagbench.model.verdict import LARGE_SLOWDOWN, Kind
from bagbench.stats.groups import Bools, Floats
from bagbench.stats.intervals import ERROR_RATE, Judgement, half_width

MORE_THAN_ONE_STALL = 1.3  # The line lies between one stall and two, in standard errors.
_SURE_RATE = ERROR_RATE / 10  # The question is asked of many cases.


class SlowCalls(NamedTuple):
    follows_mean: Bools
    is_suspect: Bools  # The verdict follows the typical time so far, but more turns could change that.


def find_slow_calls(typical: Judgement, mean: Judgement, thresholds: Floats, took_turns: bool) -> SlowCalls:
    limit = np.log1p(thresholds)
    gap = np.abs(mean.change - typical.change)
    # Beside a large steady change, a gap of a few points is no reason to call the whole change intermittent.
    matters = gap > np.maximum(limit / 2, np.abs(typical.change) / 4)
    is_beyond = np.abs(mean.change) > limit
    is_repeated = gap > MORE_THAN_ONE_STALL * np.hypot(mean.error, mean.drift)
    if took_turns:  # One huge stall raises no alarm, but neither is such a case shown to be the same.
        is_repeated |= gap > math.log(LARGE_SLOWDOWN)
    is_sure = gap > half_width(mean.error, mean.dof, mean.drift, _SURE_RATE)
    # An alarm stands until the mean is known well enough to size it or to contradict it.
    has_alarm = (typical.verdict == Kind.SLOWER) | ((typical.verdict == Kind.FASTER) & (mean.change < 0))
    would_blur_alarm = has_alarm & (mean.verdict == Kind.INCONCLUSIVE)
    follows_mean = matters & (is_sure | (is_repeated & is_beyond)) & ~would_blur_alarm
    return SlowCalls(follows_mean, matters & is_beyond & ~follows_mean)
