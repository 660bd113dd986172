"""Turns the samples of subjects that took turns into the model's readings, for many cases at once."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bagbench.model.samples import Replicate
from bagbench.stats.groups import Floats, Ints, sorted_within, starts_of, sums
from bagbench.stats.model import Readings, variances_of_values

Pairs = list[tuple[list[float], list[float]]]  # Each process that timed both subjects has their samples here.


def by_process(base: Sequence[Replicate], new: Sequence[Replicate]) -> Pairs:
    partners = {replicate.process: replicate.samples for replicate in new}
    return [(replicate.samples, partners[replicate.process]) for replicate in base if replicate.process in partners]


def turn_by_turn(base: Sequence[Replicate], new: Sequence[Replicate]) -> Pairs:
    """Return no pairs unless each sample of one side has its counterpart on the other."""
    pairs = by_process(base, new)
    return pairs if all(len(before) == len(after) for before, after in pairs) else []


class SideTimes(NamedTuple):
    """One side's times lie in one flat array, by case, process and turn."""

    seconds: Floats
    turns: Ints  # Each process of each case has this many.
    processes: Ints  # Each case has this many.

    def mean_by_case(self, values: Floats) -> Floats:
        """Average an array that has an entry for each sample."""
        counts = np.add.reduceat(self.turns, starts_of(self.processes))
        return np.asarray(sums(values, counts) / counts)

    def for_each_sample(self, by_case: Floats) -> Floats:
        return np.repeat(np.repeat(by_case, self.processes), self.turns)


def flattened(cases: Sequence[Pairs]) -> tuple[SideTimes, SideTimes]:
    """Return the base's samples and the new side's. There must be a case, and each must have a pair."""
    processes = np.array([len(pairs) for pairs in cases])

    def side(number: int) -> SideTimes:
        replicates = [pair[number] for pairs in cases for pair in pairs]
        turns = np.array([len(samples) for samples in replicates])
        return SideTimes(np.fromiter(chain.from_iterable(replicates), np.float64, turns.sum()), turns, processes)

    return side(0), side(1)


def _middle_means(values: Floats, turns: Ints, processes: Ints) -> Readings:
    """Give each process the mean of its middle half, whose variance follows from the winsorized values (Yuen, 1974)."""
    ordered = sorted_within(values, turns)
    starts = starts_of(turns)
    cuts = (turns + 1) // 4
    kept = turns - 2 * cuts
    lowest = ordered[starts + cuts]
    highest = ordered[starts + turns - 1 - cuts]
    winsorized = np.clip(ordered, np.repeat(lowest, turns), np.repeat(highest, turns))
    totals = sums(winsorized, turns)
    squares = sums((winsorized - np.repeat(totals / turns, turns)) ** 2, turns)
    middle_means = (totals - cuts * (lowest + highest)) / kept
    return Readings(middle_means, variances_of_values(squares * (turns / kept) ** 2, turns, processes), processes)


def middle_mean(values: Sequence[float]) -> float:
    """Return the mean of the middle half, which resists outliers well enough and is steadier than the median."""
    return float(_middle_means(np.array(values, float), np.array([len(values)]), np.array([1])).values[0])


def typical_ratios(base: SideTimes, new: SideTimes) -> Readings:
    """Each turn gives a ratio, in which the machine's speed at that moment cancels."""
    return _middle_means(np.log(new.seconds / base.seconds), base.turns, base.processes)


def mean_ratios(base: SideTimes, new: SideTimes) -> Readings:
    """Each turn gives its share of the ratio of the total times, to first order, so that slow calls count in full."""
    base_means = base.for_each_sample(base.mean_by_case(base.seconds))
    new_means = new.for_each_sample(new.mean_by_case(new.seconds))
    shares = np.log(new_means / base_means) + new.seconds / new_means - base.seconds / base_means
    values = sums(shares, base.turns) / base.turns
    squares = sums((shares - np.repeat(values, base.turns)) ** 2, base.turns)
    return Readings(values, variances_of_values(squares, base.turns, base.processes), base.processes)


def family_ratios(first: SideTimes, second: SideTimes) -> Readings:
    """The members of a family take rounds of unequal length, so each process gives the ratio of two averages."""
    before = _middle_means(np.log(first.seconds), first.turns, first.processes)
    after = _middle_means(np.log(second.seconds), second.turns, second.processes)
    return Readings(after.values - before.values, before.variances + after.variances, first.processes)
