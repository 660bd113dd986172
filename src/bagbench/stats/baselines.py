"""Chooses the earlier runs that the end of a history is set against. Figures are natural logarithms.

The first of these rules that applies decides:

1. A history that keeps switching between two levels is set against its latest runs at the faster one.
2. One or two clearly faster runs, just before the end, are a baseline for as many runs as they lasted.
3. A slow last level is set against the fastest level in the window, so it never becomes the baseline by lasting.
4. A fast last level is set against the window's first level of three runs or more, since undoing a slowdown is no gain.
5. Otherwise the last run alone is set against the fastest level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bagbench.stats.model import Estimate
from bagbench.stats.run_levels import RunLevels

_SHORTEST_BASELINE = 3  # One or two runs may be outliers.


class ChangePoint(NamedTuple):
    start: int  # The first run that has the change.
    size: float  # A speed-up is negative.
    is_creep: bool = False


class AgainstBaseline(NamedTuple):
    estimate: Estimate
    baseline: range
    cause: ChangePoint  # Most of `estimate` came from this change.
    recovering: bool = False  # The last level is slow, but its last run is not.


def _lasting(estimate: Estimate, baseline: range, steps: list[ChangePoint], limit: float) -> AgainstBaseline:
    """Attribute a lasting change to the latest large step in its direction, or else to small ones that add up."""
    for step in reversed(steps):
        if step.start >= baseline.stop and step.size * estimate.change > 0 and abs(step.size) > limit:
            return AgainstBaseline(estimate, baseline, step)
    return AgainstBaseline(estimate, baseline, ChangePoint(baseline.stop, estimate.change, is_creep=True))


def _against_fast_state(history: RunLevels, first: int, limit: float) -> AgainstBaseline | None:
    if history.divide is None:
        return None
    fast = [run for run in range(first, history.last) if history.measured[run] < history.divide]
    if len(fast) < 2:
        return None
    # A later slowdown can lie below the divide too, and must not become the baseline.
    neighbours = sliding_window_view(history.measured[fast], min(len(fast), _SHORTEST_BASELINE))
    lowest = np.median(neighbours, axis=1).min()
    highest = lowest + max(limit, 3 * math.sqrt(history.variance))
    fast = [run for run in fast if history.measured[run] <= highest]
    start = next(run for run in reversed(fast) if run - 1 not in fast)
    baseline = range(start, fast[-1] + 1)
    last_run = history.contrast(baseline, range(history.last, history.last + 1), with_outliers=True)
    return AgainstBaseline(last_run, baseline, ChangePoint(baseline.stop, last_run.change))


def _against_lost_gain(history: RunLevels, usual: range, limit: float) -> AgainstBaseline | None:
    end = history.last + 1
    for fast_runs, runs_since in ((2, 2), (2, 1), (1, 1)):
        after = range(end - runs_since, end)
        fast = range(after.start - fast_runs, after.start)
        if fast.start <= usual.start:
            continue
        before = range(usual.start, min(usual.stop, fast.start))
        slowest_fast_run = history.measured[fast.start : fast.stop].max()
        gain = history.contrast(before, fast, with_outliers=True)
        # Each fast run must show at least half of their mean gain, or one outlier could make two runs look fast.
        is_gain = slowest_fast_run < history.level(before) + min(-limit, gain.change / 2)
        is_lost = history.measured[after.start :].min() > slowest_fast_run + limit
        if is_gain and is_lost and history.significance(gain, fast_runs) > 1:
            loss = history.contrast(fast, after, with_outliers=True)
            return AgainstBaseline(loss, fast, ChangePoint(after.start, loss.change))
    return None


def _lasting_slowdown(
    history: RunLevels, fastest: range, last_level: range, steps: list[ChangePoint], limit: float
) -> AgainstBaseline | None:
    if fastest.stop > last_level.start:
        return None
    slowdown = history.contrast(fastest, last_level)
    if slowdown.change <= limit:
        return None
    last_run_change = history.levels[history.last] - history.level(fastest)
    recovering = bool(last_run_change < min(limit, slowdown.change / 3))
    return _lasting(slowdown, fastest, steps, limit)._replace(recovering=recovering)


def _speed_up(
    history: RunLevels, past: list[range], last_level: range, last_run: Estimate, steps: list[ChangePoint], limit: float
) -> AgainstBaseline | None:
    # An old speed-up must not hide that the last run looks slower.
    if not past or last_run.change > limit:
        return None
    settled = [runs for runs in past if len(runs) >= _SHORTEST_BASELINE]
    origin = settled[0] if settled else min(past, key=history.level)
    since_origin = history.contrast(origin, last_level)
    if since_origin.change < -limit:
        return _lasting(since_origin, origin, steps, limit)
    only_returns_to_origin = last_run.change < -limit and len(last_level) == 1
    if only_returns_to_origin:
        return AgainstBaseline(since_origin, origin, ChangePoint(history.last, since_origin.change))
    return None


def against_baseline(
    history: RunLevels, segments: list[range], steps: list[ChangePoint], first: int, limit: float
) -> AgainstBaseline:
    """The window begins at run `first`, and `limit` is the smallest change that matters."""
    last = history.last
    last_level = segments[-1]
    in_window = [runs for runs in segments if runs.stop > first and runs.start < last]
    before_last_run = [range(runs.start, min(runs.stop, last)) for runs in in_window]
    settled = [runs for runs in before_last_run if len(runs) >= _SHORTEST_BASELINE]
    fastest = min([before_last_run[0], *settled], key=history.level)
    past = [runs for runs in before_last_run if runs.stop <= last_level.start]
    last_run = history.contrast(fastest, range(last, last + 1))
    return (
        _against_fast_state(history, first, limit)
        or _against_lost_gain(history, fastest, limit)
        or _lasting_slowdown(history, fastest, last_level, steps, limit)
        or _speed_up(history, past, last_level, last_run, steps, limit)
        or AgainstBaseline(last_run, fastest, ChangePoint(last, last_run.change))
    )
