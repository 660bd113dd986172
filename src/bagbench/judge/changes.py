"""Finds how much each case's time changed between two runs, and how well that is known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bagbench.judge.estimating import Sides, are_paired, gather_evidence
from bagbench.judge.thresholds import Thresholds
from bagbench.model.metric import WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind
from bagbench.stats.intervals import judge, judge_without_noise
from bagbench.stats.slow_calls import find_slow_calls


@dataclass(frozen=True)
class Change:
    """The change in one case that both runs measured on the same inputs."""

    kind: Kind  # Slower, faster, the same or inconclusive.
    ratio: float  # The new time over the base time.
    low: float | None  # The ratio's interval is None without an estimate of the noise.
    high: float | None
    threshold: float
    base_seconds: float
    new_seconds: float
    processes: int  # The number of pairs of processes, or of processes on the side with fewer.
    settled: bool  # More pairs would add nothing.
    foreign: bool = False  # Another tool measured it, so the foreign threshold applied.
    intermittent: bool = False  # Only some calls changed, so the ratio and the times are those of the means.
    on_wall_time: bool = False  # The device time of this CUDA case cannot be told, so wall time was judged.
    reference_seconds: tuple[float, float] | None = None  # The common reference's time in each run, if it was used.
    was_busy: bool = False  # Other programs took a notable share of a side's time.
    turn_noise: float = math.nan  # Where the sides took turns, one turn's ratio had this standard deviation.


def _needs_wall_time(before: Outcome, after: Outcome) -> bool:
    """A CPU's time includes dispatch, so a GPU's must too if the two are compared."""
    return before.needs_wall_time or after.needs_wall_time or before.case.on_cuda != after.case.on_cuda


def on_one_clock(before: Outcome, after: Outcome) -> tuple[Outcome, Outcome]:
    """Return both outcomes, with their wall times if either one's device time cannot be told."""
    if _needs_wall_time(before, after):
        return before.on_wall_clock(), after.on_wall_clock()
    return before, after


def on_new_ids(base: Run, new: Run) -> Run:
    """Return the base of a pair of variants, with each outcome under the id of its counterpart."""
    if not are_paired(base, new) or not any(outcome.partner for outcome in base.outcomes.values()):
        return base
    return replace(base, outcomes={outcome.partner or outcome.case.id: outcome for outcome in base.outcomes.values()})


def _sides(before: Outcome, after: Outcome, metric: str | None) -> Sides:
    if metric is None and _needs_wall_time(before, after):
        metric = WALL.name
    if metric is None:
        return Sides(before, after)
    return Sides(before.on_metric(metric), after.on_metric(metric), metric)


def _threshold(case: Sides, thresholds: Thresholds, metric: str | None) -> float:
    share = thresholds.of_metric(metric) if metric else thresholds.of(case.new.case)
    return max(share, thresholds.foreign) if case.is_foreign else share


def unless_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def measure_changes(
    base: Run, new: Run, ids: list[str], thresholds: Thresholds, metric: str | None = None
) -> dict[str, Change]:
    """Return the changes in time, or in a timed metric. Both runs must have measured it for every case in `ids`."""
    cases = {case_id: _sides(base.outcomes[case_id], new.outcomes[case_id], metric) for case_id in ids}
    limits = np.array([_threshold(case, thresholds, metric) for case in cases.values()], dtype=np.float64)
    is_foreign = np.array([case.is_foreign for case in cases.values()], dtype=bool)
    paired = are_paired(base, new)
    evidence = gather_evidence(base, new, cases)
    typical = judge([evidence[case_id].typical for case_id in ids], limits, sequential=paired)
    typical.verdict[is_foreign] = judge_without_noise(typical.ratio, limits)[is_foreign]
    mean = judge([evidence[case_id].mean for case_id in ids], limits, sequential=paired)
    slow_calls = find_slow_calls(typical, mean, limits, took_turns=paired)

    changes = {}
    for place, (case_id, case) in enumerate(cases.items()):
        follows_mean = bool(slow_calls.follows_mean[place])
        may_have_slow_calls = bool(slow_calls.is_suspect[place])
        judged = mean if follows_mean else typical
        ratio = float(judged.ratio[place])
        base_seconds = case.base.mean if follows_mean else case.base.median
        new_seconds = case.new.mean if follows_mean else case.new.median
        if paired:  # Two medians can fall in different moods of the machine, and the paired ratio cannot.
            new_seconds = base_seconds * ratio
        noise_of_typical, noise_of_mean = evidence[case_id].turn_noise
        changes[case_id] = Change(
            kind=judged.verdict[place],
            ratio=ratio,
            low=unless_nan(judged.low[place]),
            high=unless_nan(judged.high[place]),
            threshold=float(limits[place]),
            base_seconds=base_seconds,
            new_seconds=new_seconds,
            processes=evidence[case_id].typical.units,
            settled=bool(judged.settled[place]) and not may_have_slow_calls,
            foreign=case.is_foreign,
            intermittent=follows_mean,
            on_wall_time=case.metric is not None,
            reference_seconds=evidence[case_id].reference_seconds,
            was_busy=any(load.is_busy for load in case.loads),
            turn_noise=noise_of_mean if follows_mean or may_have_slow_calls else noise_of_typical,
        )
    return changes
