"""Follows one case through its history: the steps and creep, and its end against its baseline.

Figures are natural logarithms. `run_levels.py` states the model, and `baselines.py` the choice of a baseline.
"""

import math
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from bagbench.stats.baselines import AgainstBaseline, ChangePoint, against_baseline
from bagbench.stats.groups import Floats
from bagbench.stats.model import Estimate
from bagbench.stats.run_levels import RunLevels, Runs

_FEWEST_FOR_A_TREND = 3  # Two runs are a comparison.


@dataclass(frozen=True)
class Trend:
    fitted: Floats
    noise: float  # One run's standard deviation.
    changes: list[ChangePoint]  # Only those beyond the threshold are listed.
    # The remaining fields are those of `AgainstBaseline`.
    estimate: Estimate
    baseline: range
    cause: ChangePoint
    recovering: bool = False


def _notable_changes(steps: list[ChangePoint], limit: float) -> list[ChangePoint]:
    """Return the large steps, and as a creep the last small ones if they go one way and add up."""
    changes = [step for step in steps if abs(step.size) > limit]
    # The newest step comes first in this list.
    small = list(takewhile(lambda step: abs(step.size) <= limit and step.size * steps[-1].size > 0, reversed(steps)))
    total = sum(step.size for step in small)
    if abs(total) > limit:
        changes.append(ChangePoint(small[-1].start, total, is_creep=True))
    return changes


def follow(series: Runs, limit: float, cases: int, window: int) -> Trend:
    """`limit` is the smallest change that matters. `cases` are followed at once, and look `window` runs back."""
    history = RunLevels(series, cases)
    window_start = max(0, history.last - window)
    segments = history.segments()
    fitted = np.concatenate([np.full(len(runs), history.level(runs)) for runs in segments])
    steps = [ChangePoint(runs.start, float(fitted[runs.start] - fitted[runs.start - 1])) for runs in segments[1:]]
    changes = _notable_changes(steps, limit) if len(fitted) >= _FEWEST_FOR_A_TREND else []
    ending = against_baseline(history, segments, steps, window_start, limit)

    # A creep over the whole history is tried first, and then one within the window.
    for first in sorted({0, window_start}):
        creep = history.creep(first, fitted, limit)
        if creep is None:
            continue
        fitted = np.concatenate([fitted[:first], creep.line])
        cause = ChangePoint(creep.start, creep.estimate.change, is_creep=True)
        changes = [*(step for step in steps if abs(step.size) > limit and step.start <= first), cause]
        would_hide_a_slowdown = cause.size <= 0 and ending.estimate.change > limit
        if not would_hide_a_slowdown:
            ending = AgainstBaseline(creep.estimate, range(first, creep.start), cause)
        break
    return Trend(fitted, math.sqrt(history.variance), changes, *ending)
