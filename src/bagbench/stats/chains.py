"""Follows one case through runs that had different reference builds, or none. Figures are natural logarithms."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bagbench.stats.baselines import ChangePoint
from bagbench.stats.groups import Bools, Floats, Ints
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.stats.run_levels import Runs
from bagbench.stats.run_noise import OF_RATIOS, OF_TIMES
from bagbench.stats.scales import ALONE, JoinedScales, OnScale, ReferenceRatios
from bagbench.stats.trends import Trend, follow

_VARIANCE_BY_CHANCE = 1.4  # Of a dozen pairs, the estimated variance is one standard deviation high at this factor.


class Part(NamedTuple):
    runs: Runs
    places: Ints  # Where its runs stand in the whole chain.


@dataclass(frozen=True)
class Chain:
    """The parts hold every run, then those that are joined to the last without a break, and then those on its scale."""

    parts: list[Part]
    breaks: tuple[int, ...] = ()  # Each of these runs shares no scale with the one before it.
    has_reference_builds: bool = True

    @classmethod
    def of_times(cls, times: Runs) -> "Chain":
        return cls([Part(times, np.arange(len(times.levels)))], has_reference_builds=False)

    @property
    def whole(self) -> Runs:
        return self.parts[0].runs

    @property
    def ends_in_ratios(self) -> bool:
        """Tell whether the last run shares a reference with an earlier one."""
        return self.parts[-1].runs.law is OF_RATIOS and len(self.parts[-1].places) > 1


def _runs(figures: OnScale, is_alone: Bools, processes: Floats) -> Runs:
    usual = float(figures.variances[~is_alone].mean())
    extra = np.maximum(figures.variances - usual * np.where(is_alone, 1, _VARIANCE_BY_CHANCE), 0)
    # A lone process has no estimate of its noise, and is given a generous one that counts as known.
    dof = float(np.sum(processes - 1)) if processes.min() > 1 else math.inf
    return Runs(figures.levels, usual, extra, figures.systematic, OF_TIMES if is_alone.any() else OF_RATIOS, dof)


def _on_last_scale(times: Runs, ratios: ReferenceRatios, joined: JoinedScales) -> Part:
    references = set(ratios.scales[-1].tolist()) - {ALONE}
    # On the night of a change, the old reference has the longer past.
    scale = max(references, key=lambda scale: joined.having(scale).sum(), default=ALONE)
    places = np.flatnonzero(joined.having(scale))
    figures = joined.on(scale)
    figures = figures._replace(levels=figures.levels + joined.offsets[scale])
    if scale == ALONE:
        return Part(Runs(figures.levels, times.expected, times.extra[places], figures.systematic), places)
    return Part(_runs(figures, joined.is_alone[places], ratios.processes[places]), places)


def chain_of(times: Runs, ratios: ReferenceRatios, shift_from_turns: float) -> Chain:
    """`times` holds the runs as they would be judged without references. At least one run must have a reference."""
    joined = JoinedScales(times, ratios, shift_from_turns)
    parts = [_on_last_scale(times, ratios, joined)]
    for places in (joined.linked_to_last, np.arange(len(times.levels))):
        if len(places) > len(parts[0].places):
            figures = OnScale(joined.levels[places], joined.variances[places], joined.systematic[places])
            parts.insert(0, Part(_runs(figures, joined.is_alone[places], ratios.processes[places]), places))
    runs_by_scale = [joined.having(scale) for scale in joined.offsets]
    shares_a_scale_with_next = np.any([having[1:] & having[:-1] for having in runs_by_scale], axis=0)
    return Chain(parts, breaks=tuple((np.flatnonzero(~shares_a_scale_with_next) + 1).tolist()))


def _sees_more(wide: Trend, narrow: Trend, first: int, limit: float) -> bool:
    """Tell whether the longer history shows a slowdown against a baseline that lies before the shorter one."""
    slowdown = wide.estimate
    is_significant = slowdown.change > float(half_width(slowdown.error, slowdown.dof, slowdown.drift, ERROR_RATE))
    is_larger = slowdown.change > max(narrow.estimate.change, 0) + limit
    return wide.baseline.start < first and is_significant and is_larger


def _join(wide: Trend, narrow: Trend, places: list[int], limit: float) -> Trend:
    """Join the trend of the runs at these places into that of all runs."""

    def placed(change: ChangePoint) -> ChangePoint:
        return change._replace(start=places[change.start])

    fitted = wide.fitted.copy()
    fitted[places] = narrow.fitted
    changes_elsewhere = [change for change in wide.changes if change.start not in places[1:]]
    changes = sorted([*changes_elsewhere, *map(placed, narrow.changes)])
    if _sees_more(wide, narrow, places[0], limit):
        return replace(wide, fitted=fitted, changes=changes, noise=narrow.noise)
    baseline = range(places[narrow.baseline.start], places[narrow.baseline[-1]] + 1)
    return replace(narrow, fitted=fitted, changes=changes, baseline=baseline, cause=placed(narrow.cause))


def follow_chain(chain: Chain, limit: float, cases: int, window: int) -> Trend:
    """The runs on the last one's scale decide, but a slowdown does not pass because the reference has changed since."""
    trend = follow(chain.whole, limit, cases, window)
    for runs, places in chain.parts[1:]:
        runs_in_window = int(np.count_nonzero(places[:-1] >= places[-1] - window))
        if runs_in_window:
            trend = _join(trend, follow(runs, limit, cases, runs_in_window), places.tolist(), limit)
    return trend
