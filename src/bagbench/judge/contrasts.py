"""A contrast is the ratio between two cases of one run that differ in a single axis."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bagbench.judge.changes import on_one_clock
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
from bagbench.stats.stored import stored_estimate, with_moderated_errors

Row = dict[Value, Outcome]  # The keys are one axis's values, with the baseline's first.


@dataclass(frozen=True)
class Contrast:
    ratio: float  # It is the ratio of the two medians, so that it agrees with the times beside it.
    low: float | None  # With `high`, this is its 95% interval.
    high: float | None
    kind: Kind
    alternated: bool


def _others(case: Case, axis: str, shared: set[str]) -> tuple[object, ...]:
    """Two operators are alike if they agree in the axes that they share, and have all others at their defaults."""
    if axis != "op":
        return tuple((name, value) for name, value in case.items() if name != axis)
    defaults = case.benchmark.defaults
    unusual = (name for name in case if name in shared or (name != "op" and case[name] != defaults.get(name)))
    return tuple((name, case[name]) for name in sorted(unusual) if name != "op")


def _ordered(axis: str, outcomes: Sequence[Outcome]) -> list[Value]:
    """Sizes ascend. Any other axis begins with its default, and goes on in the sweep's order."""
    cases = {outcome.case[axis]: outcome.case for outcome in outcomes}
    if all(axis in case.sizes and isinstance(value, int) for value, case in cases.items()):
        return sorted(cases)
    return sorted(cases, key=lambda value: not cases[value].is_default(axis))


def rows_by(run: Run, axis: str) -> tuple[list[Value], list[Row]]:
    """Return the axis's values with the baseline first, and the sets of cases that differ in nothing else."""
    having = [own for own in run.outcomes.values() if axis in own.case and not own.is_foreign]
    shared = set.intersection(*(set(own.case) for own in having)) if having and axis == "op" else set()
    alike = defaultdict(list)
    for outcome in having:
        alike[_others(outcome.case, axis, shared)].append(outcome)
    kept = [row for row in alike.values() if len(row) > 1 and any(own.status == "measured" for own in row)]
    values = _ordered(axis, [outcome for row in kept for outcome in row])
    rank = {value: place for place, value in enumerate(values)}
    return values, [{own.case[axis]: own for own in sorted(row, key=lambda own: rank[own.case[axis]])} for row in kept]


def were_alternated(first: Outcome, second: Outcome) -> bool:
    return first.family is not None and first.family == second.family


def _apart(run: Run, first: Outcome, second: Outcome) -> Estimate:
    """Two cases that did not alternate are compared as two stored runs are."""
    if first.case.on_cuda or second.case.on_cuda:
        steady = 0.0 if first.case.on_cuda and second.case.on_cuda else None
        return stored_estimate(first.replicates, second.replicates, (), steady_within=steady)
    yardsticks = shared_yardsticks(run.environment_of(first), run.environment_of(second))
    return stored_estimate(first.replicates, second.replicates, yardsticks)


def _estimates(run: Run, pairs: Sequence[tuple[Outcome, Outcome]]) -> list[Estimate]:
    in_turns = {}
    for place, (first, second) in enumerate(pairs):
        if were_alternated(first, second) and (samples := turns.by_process(first.replicates, second.replicates)):
            in_turns[place] = samples
    apart = [place for place in range(len(pairs)) if place not in in_turns]
    estimates = dict(zip(apart, with_moderated_errors([_apart(run, *pairs[place]) for place in apart]), strict=True))
    if in_turns:
        combined = combine(turns.family_ratios(*turns.flattened(list(in_turns.values()))))
        estimates |= {place: combined.of_case(number) for number, place in enumerate(in_turns)}
    return [estimates[place] for place in range(len(pairs))]


def _about_medians(estimate: Estimate, first: Outcome, second: Outcome) -> Estimate:
    """Where the estimate parts from the ratio of the medians, the interval grows by the gap."""
    shown = math.log(second.median / first.median)
    load = doubt_from_load(Load.of(first.replicates), Load.of(second.replicates))
    return estimate._replace(change=shown).with_drift(shown - estimate.change, load)


def _unless_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def contrasts(run: Run, pairs: Sequence[tuple[Outcome, Outcome]], thresholds: Thresholds) -> list[Contrast]:
    """Set the second case of each pair against the first. All must have been measured."""
    pairs = [on_one_clock(*pair) for pair in pairs]
    estimates = [_about_medians(each, *pair) for each, pair in zip(_estimates(run, pairs), pairs, strict=True)]
    are_alternated = [were_alternated(*pair) for pair in pairs]
    judged = judge_each(estimates, np.array([thresholds.of(second.case) for _, second in pairs], dtype=np.float64))
    return [
        Contrast(float(ratio), _unless_nan(low), _unless_nan(high), kind, own)
        for ratio, low, high, kind, own in zip(
            judged.ratio, judged.low, judged.high, judged.verdict, are_alternated, strict=True
        )
    ]
