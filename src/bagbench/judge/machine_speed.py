"""Tells from the yardsticks how slow the machine was in each run of a series, and what that did to each case.

The model is that of stats/stored.py. A matrix has a row for each run and a column for each case, and holds logarithms.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bagbench.judge.figures import Figures, column_means
from bagbench.judge.run_warnings import YARDSTICKS_MADE_OF
from bagbench.judge.snapshots import Snapshot
from bagbench.stats.groups import Bools, Floats
from bagbench.stats.stored import LASTING_SLOPE, fit_slope

_FEWEST_FOR_A_USUAL_SPEED = 10  # A choice. With fewer runs, a yardstick's mean may be far from its usual time.
_MACHINE_WANDER = 0.15  # The speed of a shared VM differs by about this much from run to run.


class MachineSpeed:
    def __init__(self, snapshots: Sequence[Snapshot], figures: Figures, is_corrected: Bools) -> None:
        """`is_corrected` marks the cases that the yardsticks say anything about."""
        self._snapshots = snapshots
        self._figures = figures
        self._is_corrected = is_corrected

    @cached_property
    def _slopes(self) -> Floats:
        """Fit how each case follows the yardsticks, from the processes within each run."""
        totals = {name: np.nansum(self._figures[name], axis=0) for name in ("xx", "xy", "yy")}
        # Each run's mean costs one degree of freedom, and so does the slope.
        dof = np.maximum(np.nansum(self._figures["processes"] - 1, axis=0) - 1, 1)
        fit = fit_slope(totals["xx"], totals["xy"], totals["yy"], dof)
        return np.where(self._is_corrected, fit.slope, 0.0)

    def _comparable_rows(self, yardstick: str) -> list[list[int]]:
        """Return the groups of runs in which a yardstick was the same code on the same machine."""
        groups = defaultdict(list)
        for row, snapshot in enumerate(self._snapshots):
            code = getattr(snapshot.environment, YARDSTICKS_MADE_OF[yardstick])
            groups[str(code), snapshot.environment.processor, snapshot.run.method].append(row)
        return list(groups.values())

    @cached_property
    def _slowness(self) -> Floats:
        """Return how much slower than usual the machine was while each case was measured."""
        slowness = np.zeros_like(self._figures["time"])
        for yardstick in YARDSTICKS_MADE_OF:
            for rows in self._comparable_rows(yardstick):
                times = self._figures[yardstick][rows]
                slowness[rows] += (times - column_means(times)) / len(YARDSTICKS_MADE_OF)
        return slowness

    @cached_property
    def lasting_slowness(self) -> Floats:
        """Return how much slower than usual the machine was over each run as a whole."""
        by_run = np.nan_to_num(column_means(self._slowness.T[self._is_corrected]))
        return np.where(self._is_corrected, by_run[:, None], 0.0)

    def at_usual_speed(self, times: Floats) -> Floats:
        return np.asarray(times - self._slopes * self._slowness - LASTING_SLOPE * self.lasting_slowness)

    def variance_between_processes(self) -> Floats:
        """Return the variance between a run's processes that the yardsticks do not explain."""
        figures = self._figures
        squares = figures["yy"] - 2 * self._slopes * figures["xy"] + self._slopes**2 * figures["xx"]
        return np.asarray(np.maximum(squares, 0) / np.maximum(figures["processes"] - 1, 1))

    def variance_of_unknown_speed(self) -> Floats:
        """A yardstick cannot tell the speed in a run that shares its Python or numpy with too few others."""
        share_unknown = np.zeros(len(self._snapshots))
        for yardstick in YARDSTICKS_MADE_OF:
            groups = self._comparable_rows(yardstick)
            for rows in groups:
                if len(groups) > 1 and len(rows) < _FEWEST_FOR_A_USUAL_SPEED:
                    share_unknown[rows] += 1 / len(YARDSTICKS_MADE_OF)
        return np.outer(share_unknown * _MACHINE_WANDER, self._slopes) ** 2
