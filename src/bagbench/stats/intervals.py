"""Turns estimates into intervals and verdicts, for a whole sweep at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from bagbench.model.verdict import Kind
from bagbench.stats.groups import Bools, Floats, Values
from bagbench.stats.model import Estimate

ERROR_RATE = 0.05  # The probability of any false alarm in a sweep, and of one interval missing the truth.
FEWEST_PAIRS = 2  # One pair of processes cannot show that its luck was out of the ordinary.
_SIZE_TO_WITHIN = 0.03  # By choice, a change is sized to within this, or to a quarter of itself if that is more.
_LARGEST_LOGARITHM = 700  # The exponential of more would overflow.

Kinds = NDArray[np.object_]  # Each entry is a `Kind`.


def half_width(error: Values, dof: Values, drift: Values, rate: Values) -> Floats:
    """Return the largest change that chance explains, except at the given rate. This is the one rule of significance.

    `error` is estimated with `dof` degrees of freedom, and `drift` is taken as known.
    """
    quantile = 1 - rate / 2
    return np.asarray(np.hypot(stdtrit(dof, quantile) * error, ndtri(quantile) * drift))


@dataclass(frozen=True)
class Judgement:
    """Each array has an entry for each case. The first four are those of its estimate."""

    change: Floats
    error: Floats
    dof: Floats
    drift: Floats
    width: Floats  # The interval reaches this far to each side of the change.
    verdict: Kinds
    settled: Bools  # More pairs would add nothing.

    @cached_property
    def ratio(self) -> Floats:
        return np.exp(self.change)

    @cached_property
    def low(self) -> Floats:
        return np.exp(self.change - self.width)

    @cached_property
    def high(self) -> Floats:
        return np.exp(np.minimum(self.change + self.width, _LARGEST_LOGARITHM))


def _kinds(is_slower: Bools, is_faster: Bools, is_same: Bools) -> Kinds:
    kinds = np.full(len(is_same), Kind.INCONCLUSIVE)
    kinds[is_same] = Kind.SAME
    kinds[is_faster] = Kind.FASTER
    kinds[is_slower] = Kind.SLOWER
    return kinds


def _verdicts(change: Floats, width: Floats, limit: Floats) -> Kinds:
    size = np.abs(change)
    is_alarm = (size > limit) & (size > width)
    return _kinds(is_alarm & (change > 0), is_alarm & (change < 0), size + width <= limit)


def judge(estimates: Sequence[Estimate], thresholds: Floats, sequential: bool) -> Judgement:
    """Give each estimate its verdict.

    `slower` means that the ratio is beyond the threshold, and chance cannot explain it, however many cases there are.
    `same` means that the whole interval is inside the threshold.

    A `sequential` comparison has looked at a case after each pair, and could have stopped each time. Its rate is
    divided by the number of pairs. tests/stats/test_statistics.py shows that all the looks together keep to ERROR_RATE.
    """
    change, error, dof, drift, units = np.array(estimates, dtype=np.float64).reshape(-1, 5).T
    limit = np.log1p(thresholds)
    size = np.abs(change)
    rate = ERROR_RATE / units if sequential else np.full(len(change), ERROR_RATE)
    single_width = half_width(error, dof, drift, rate)
    # A case that stands out was picked from many, so it gets the interval that holds for all of them at once.
    joint_width = half_width(error, dof, drift, rate / max(len(change), 1))
    width = np.where(size > limit, joint_width, single_width)
    verdict = _verdicts(change, width, limit)
    is_sized = single_width <= np.maximum(_SIZE_TO_WITHIN, size / 4)
    is_clear_alarm = (verdict != Kind.INCONCLUSIVE) & (size - single_width > limit) & is_sized
    settled = (units >= FEWEST_PAIRS) & ((verdict == Kind.SAME) | is_clear_alarm)
    return Judgement(change, error, dof, drift, width, verdict, settled)


def judge_each(estimates: Sequence[Estimate], thresholds: Floats) -> Judgement:
    """Judge estimates that inform a reader and raise no alarm, so that each has its own plain 95% interval."""
    change, error, dof, drift, _ = np.array(estimates, dtype=np.float64).reshape(-1, 5).T
    width = half_width(error, dof, drift, ERROR_RATE)
    verdict = _verdicts(change, width, np.log1p(thresholds))
    return Judgement(change, error, dof, drift, width, verdict, np.ones(len(change), bool))


def judge_without_noise(ratio: Floats, thresholds: Floats) -> Kinds:
    """Judge files with one process a case, where only a wide threshold stands between noise and an alarm."""
    size = np.log(ratio) / np.log1p(thresholds)
    return _kinds(size > 1, size < -1, np.abs(size) <= 0.5)
