"""From estimates to intervals and verdicts, for a whole sweep at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from bagbench.analysis.estimates import Estimate

Floats = NDArray[np.float64]

ERROR_RATE = 0.05  # of any false alarm in a sweep, and of one interval missing
# `ab` looks after every pair from the fifth to the sixtieth. Those looks are so alike that they cost no more than
# this many independent ones; tests/test_statistics.py simulates it.
FEWEST_PAIRS, MOST_PAIRS, _LOOKS = 5, 60, 10
_SIZE_TO_WITHIN = 0.03  # or a quarter of the change, if that is more


@dataclass(frozen=True)
class Judgement:
    verdict: NDArray[np.str_]
    ratio: Floats
    low: Floats
    high: Floats
    settled: NDArray[np.bool_]  # more pairs would add nothing


def judge(estimates: Sequence[Estimate], thresholds: Floats, sequential: bool) -> Judgement:
    """`slower`: the ratio is beyond the threshold, and chance cannot explain it, however many cases there are.

    `same`: the whole interval is inside the threshold.
    """
    change, error, freedom, drift, units = np.array(estimates, dtype=np.float64).reshape(-1, 5).T
    rate = ERROR_RATE / (_LOOKS if sequential else 1)

    def half_width(rate: float) -> Floats:
        return np.asarray(np.hypot(stdtrit(freedom, 1 - rate / 2) * error, ndtri(1 - rate / 2) * drift))

    limit = np.log1p(thresholds)
    beyond = np.abs(change) > limit
    own = half_width(rate)
    # A case that stands out was picked from many, so it gets the interval that holds for all of them at once.
    width = np.where(beyond, half_width(rate / max(len(change), 1)), own)
    alarm = beyond & (np.abs(change) > width)
    same = np.abs(change) + width <= limit
    verdict = np.select([alarm & (change > 0), alarm, same], ["slower", "faster", "same"], "inconclusive")
    is_sized = own <= np.maximum(_SIZE_TO_WITHIN, np.abs(change) / 4)
    settled = (units >= FEWEST_PAIRS) & (same | (alarm & is_sized & (np.abs(change) - own > limit)))
    return Judgement(verdict, np.exp(change), np.exp(change - width), np.exp(np.minimum(change + width, 700)), settled)


def judge_without_noise(ratio: Floats, thresholds: Floats) -> NDArray[np.str_]:
    """For files with one process a case, where only a wide threshold stands between noise and an alarm."""
    size = np.log(ratio) / np.log1p(thresholds)
    return np.select([size > 1, size < -1, np.abs(size) <= 0.5], ["slower", "faster", "same"], "inconclusive")
