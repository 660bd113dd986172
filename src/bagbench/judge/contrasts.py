"""A contrast is the ratio between two cases of one run that differ in a single axis."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bagbench.judge.changes import on_one_clock, unless_nan
from bagbench.judge.run_warnings import shared_yardsticks
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.values import Value
from bagbench.model.verdict import Kind
from bagbench.stats import turns
from bagbench.stats.intervals import judge_each
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import Estimate, combine
from bagbench.stats.stored import stored_estimate

Row = dict[Value, Outcome]  # The keys are one axis's values, with the baseline's first.


@dataclass(frozen=True)
class Contrast:
    ratio: float  # The ratio of the two medians, so that it agrees with the times beside it.
    low: float | None  # With `high`, it bounds the ratio's 95% interval.
    high: float | None
    kind: Kind
    alternated: bool


def _other_axes(case: Case, axis: str, shared_axes: set[str]) -> tuple[object, ...]:
    """Return what the cases of one row agree in.

    Two operators are alike if they agree in the axes that they share, and have all others at their defaults.
    """
    others = [(name, value) for name, value in case.items() if name != axis]
    if axis != "op":
        return tuple(others)
    defaults = case.benchmark.defaults
    return tuple(sorted((name, value) for name, value in others if name in shared_axes or value != defaults.get(name)))


def _ordered(axis: str, outcomes: Sequence[Outcome]) -> list[Value]:
    """Sizes ascend. Any other axis begins with its default, and goes on in the sweep's order."""
    cases = {outcome.case[axis]: outcome.case for outcome in outcomes}
    if all(axis in case.sizes and isinstance(value, int) for value, case in cases.items()):
        return sorted(cases)
    return sorted(cases, key=lambda value: not cases[value].is_default(axis))


def _has_a_time(row: Row) -> bool:
    return any(outcome.status == "measured" for outcome in row.values())


def rows_by(run: Run, axis: str) -> tuple[list[Value], list[Row]]:
    """Return the axis's values with the baseline first, and the sets of cases that differ in nothing else."""
    outcomes = [outcome for outcome in run.outcomes.values() if axis in outcome.case and not outcome.is_foreign]
    shared_axes: set[str] = set()
    if outcomes and axis == "op":
        shared_axes = set.intersection(*(set(outcome.case) for outcome in outcomes))
    by_other_axes: dict[object, Row] = defaultdict(dict)
    for outcome in outcomes:
        by_other_axes[_other_axes(outcome.case, axis, shared_axes)][outcome.case[axis]] = outcome
    rows = [row for row in by_other_axes.values() if len(row) > 1 and _has_a_time(row)]
    values = _ordered(axis, [outcome for row in rows for outcome in row.values()])
    rank = {value: place for place, value in enumerate(values)}
    return values, [{value: row[value] for value in sorted(row, key=rank.__getitem__)} for row in rows]


def were_alternated(first: Outcome, second: Outcome) -> bool:
    return first.family is not None and first.family == second.family


def _apart(run: Run, first: Outcome, second: Outcome) -> Estimate:
    """Two cases that did not alternate are compared as two stored runs are."""
    if first.case.on_cuda or second.case.on_cuda:
        steady_within = 0.0 if first.case.on_cuda and second.case.on_cuda else None
        return stored_estimate(first.replicates, second.replicates, (), steady_within=steady_within)
    yardsticks = shared_yardsticks(run.environment_of(first), run.environment_of(second))
    return stored_estimate(first.replicates, second.replicates, yardsticks)


def _estimates(run: Run, pairs: Sequence[tuple[Outcome, Outcome]]) -> list[Estimate]:
    in_turns = {}
    for place, (first, second) in enumerate(pairs):
        if were_alternated(first, second) and (samples := turns.by_process(first.replicates, second.replicates)):
            in_turns[place] = samples
    estimates = {place: _apart(run, *pair) for place, pair in enumerate(pairs) if place not in in_turns}
    if in_turns:
        combined = combine(turns.family_ratios(*turns.flattened(list(in_turns.values()))))
        estimates |= {place: combined.of_case(number) for number, place in enumerate(in_turns)}
    return [estimates[place] for place in range(len(pairs))]


def _about_medians(estimate: Estimate, first: Outcome, second: Outcome) -> Estimate:
    """Where the estimate parts from the ratio of the medians, the interval grows by the gap."""
    shown = math.log(second.median / first.median)
    load = doubt_from_load(Load.of(first.replicates), Load.of(second.replicates))
    return estimate._replace(change=shown).with_drift(shown - estimate.change, load)


def contrasts(run: Run, pairs: Sequence[tuple[Outcome, Outcome]], thresholds: Thresholds) -> list[Contrast]:
    """Set the second case of each pair against the first. All must have been measured."""
    pairs = [on_one_clock(*pair) for pair in pairs]
    estimates = [_about_medians(estimate, *pair) for estimate, pair in zip(_estimates(run, pairs), pairs, strict=True)]
    limits = np.array([thresholds.of(second.case) for _, second in pairs], dtype=np.float64)
    judged = judge_each(estimates, limits)
    return [
        Contrast(
            ratio=float(judged.ratio[place]),
            low=unless_nan(judged.low[place]),
            high=unless_nan(judged.high[place]),
            kind=judged.verdict[place],
            alternated=were_alternated(first, second),
        )
        for place, (first, second) in enumerate(pairs)
    ]
