"""Puts runs that had different reference builds, or none, on one scale. Figures are natural logarithms.

Each reference gives a scale of its own, and so do the runs without one. A run against two references joins their scales
closely. Elsewhere there is a break, across which only the times themselves can be compared.
"""

import math
from typing import NamedTuple

import numpy as np

from bagbench.stats.groups import Bools, Floats, Ints
from bagbench.stats.run_levels import Runs
from bagbench.stats.run_noise import OF_TIMES, noise_between_runs
from bagbench.stats.stored import RATIO_DRIFT, SHARE_OF_MACHINE

ALONE = 0  # The scale of a run without a reference, which also fills the places of references that a run lacks.
# Both constants are choices.
_RUNS_AT_A_BREAK = 5  # More runs on either side would be more precise, but give the machine more time to change.
_LEAST_AT_A_BREAK = 0.05  # The machine may have changed at the same time, in a way that the yardsticks miss.


class ReferenceRatios(NamedTuple):
    """Each array has a row for each run. The first four have a column for each of its references."""

    scales: Ints
    ratios: Floats
    variances: Floats
    reference_times: Floats
    edits: Ints  # The version of the user's code that the run had, as a number.
    processes: Floats


class OnScale(NamedTuple):
    """Each array has an entry for each run that has one scale."""

    levels: Floats
    variances: Floats
    systematic: Floats


class JoinedScales:
    """Where each scale lies on that of the first run, and how well that is known."""

    def __init__(self, times: Runs, ratios: ReferenceRatios, shift_from_turns: float) -> None:
        self._times = times
        self._ratios = ratios
        self._shift_from_turns = shift_from_turns
        self._time_variances = noise_between_runs(times.levels, times.expected, OF_TIMES).variance + times.extra
        self.is_alone = (ratios.scales == ALONE).all(axis=1)
        count = len(times.levels)
        self.levels = np.zeros(count)
        self.variances = np.zeros(count)
        self.systematic = np.zeros(count)
        self.offsets: dict[int, float] = {}  # Adding a scale's offset puts its levels on the first run's scale.
        self._is_placed = np.zeros(count, bool)
        while not self._is_placed.all():
            first = int(self._is_placed.argmin())
            was_placed = self._is_placed.copy()
            self._place_by_times(int(ratios.scales[first].max()), first)
            if self._is_placed[-1] and not was_placed[-1]:
                self.linked_to_last = np.flatnonzero(self._is_placed & ~was_placed)

    def having(self, scale: int) -> Bools:
        return np.asarray(self.is_alone if scale == ALONE else (self._ratios.scales == scale).any(axis=1))

    def on(self, scale: int) -> OnScale:
        if scale == ALONE:
            runs = self.is_alone
            return OnScale(self._times.levels[runs], self._time_variances[runs], self._times.systematic[runs])
        cells = self._ratios.scales == scale
        reference_times = self._ratios.reference_times[cells]
        return OnScale(
            self._ratios.ratios[cells],
            self._ratios.variances[cells] + RATIO_DRIFT**2 / 2,
            SHARE_OF_MACHINE * (reference_times - reference_times[0]),
        )

    def _count_steady(self, runs: Ints, levels: Floats) -> int:
        """Count the leading runs that found the machine as the first of them did. The reference tells how that was."""
        machine = self._times.levels[runs] - levels
        deviations = np.sqrt(self._time_variances[runs] + self._time_variances[runs[0]])
        is_steady = np.abs(machine - machine[0]) <= np.maximum(2 * deviations, _LEAST_AT_A_BREAK)
        return int(np.cumprod(is_steady).sum())

    def _error_at_break(self, scale: int, before: Ints, after: Ints) -> float:
        deviations = [
            _LEAST_AT_A_BREAK,
            math.sqrt(sum(self._time_variances[side].mean() / len(side) for side in (before, after))),
            self._times.systematic[after].mean() - self._times.systematic[before].mean(),
        ]
        if scale == ALONE or self.is_alone[before].any():
            deviations.append(self._shift_from_turns)
        return math.hypot(*deviations)

    def _place_by_times(self, scale: int, first: int) -> None:
        """Place a scale by the times on both sides of its first run."""
        times = self._times.levels
        after = np.flatnonzero(self.having(scale))[:_RUNS_AT_A_BREAK]
        levels = self.on(scale).levels[: len(after)]
        steady = self._count_steady(after, levels)
        after = after[:steady]
        offset = float(np.mean(times[after] - levels[:steady]))
        if first == 0:
            self._place(scale, offset, error=0.0)
            return

        before = np.arange(max(first - _RUNS_AT_A_BREAK, 0), first)[::-1]
        before = before[: self._count_steady(before, self.levels[before])]
        offset += float(np.mean(self.levels[before] - times[before]))
        previous_scale = int(self._ratios.scales[first - 1].max())
        has_same_code = self._ratios.edits[first] == self._ratios.edits[first - 1]
        if ALONE not in (scale, previous_scale) and has_same_code:
            # The machine moves only the times, and the reference only the ratios. The build would move both.
            step_by_ratios = levels[0] + self.offsets[previous_scale] - self.levels[first - 1]
            step_by_times = levels[0] + offset - self.levels[first - 1]
            step_by_both = np.clip(step_by_times, min(step_by_ratios, 0), max(step_by_ratios, 0))
            offset += float(step_by_both - step_by_times)
        self._place(scale, offset, self.systematic[first - 1] + self._error_at_break(scale, before, after))

    def _place(self, scale: int, offset: float, error: float) -> None:
        """Place the runs of a scale, and then the scales that share a run with it."""
        having = self.having(scale)
        on_scale = self.on(scale)
        is_new = ~self._is_placed[having]
        new_runs = having & ~self._is_placed
        self.levels[new_runs] = on_scale.levels[is_new] + offset
        self.variances[new_runs] = on_scale.variances[is_new]
        self.systematic[new_runs] = on_scale.systematic[is_new] + error
        self._is_placed[new_runs] = True
        self.offsets[scale] = offset
        for other in map(int, np.unique(self._ratios.scales[having])):
            if other != ALONE and other not in self.offsets:
                self._place_by_shared_runs(other, having & self.having(other))

    def _place_by_shared_runs(self, scale: int, shared: Bools) -> None:
        on_scale = self.on(scale)
        is_shared = shared[self.having(scale)]
        offset = float(np.mean(self.levels[shared] - on_scale.levels[is_shared]))
        variance = np.mean(self.variances[shared] + on_scale.variances[is_shared]) / shared.sum()
        self._place(scale, offset, float(self.systematic[shared].mean()) + math.sqrt(variance))
