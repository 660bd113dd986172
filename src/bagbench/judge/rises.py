"""A rise is a growth of a case's time or of one of its metrics, in one form, so that both obey the same rules."""

import math
from dataclasses import dataclass

from bagbench.judge.status import looks_much_slower
from bagbench.model.verdict import Kind, MetricKind, MetricVerdict, Verdict


@dataclass(frozen=True)
class Rise:
    ratio: float  # A rise from zero has an infinite ratio.
    least_ratio: float  # A rise that is proven has the low end of its interval here, and a suspect has its ratio.
    amount: float  # The new value less the base value, in the unit of what rose.


def is_beyond_threshold(verdict: Verdict | MetricVerdict) -> bool:
    return verdict.ratio is not None and verdict.ratio > 1 + (verdict.threshold or 0)


def is_suspect(verdict: Verdict) -> bool:
    """Tell whether a case is slower, or may be: noise could explain its ratio, but so could a regression."""
    if verdict.kind is Kind.SLOWER or looks_much_slower(verdict):
        return True
    return verdict.kind is Kind.INCONCLUSIVE and is_beyond_threshold(verdict)


def rise_in_time(verdict: Verdict) -> Rise | None:
    """Return None unless the case is slower, or may be."""
    ratio = verdict.apparent_ratio
    if ratio is None or not is_suspect(verdict):
        return None
    least_ratio = verdict.low if verdict.kind is Kind.SLOWER and verdict.low else ratio
    return Rise(ratio, least_ratio, amount=(verdict.new_seconds or 0) - (verdict.base_seconds or 0))


def rise_in_metric(verdict: MetricVerdict) -> Rise | None:
    """Return None unless the metric is worse, or may be."""
    is_worse = verdict.kind is MetricKind.WORSE
    may_be_worse = verdict.kind is MetricKind.INCONCLUSIVE and is_beyond_threshold(verdict)
    if not (is_worse or may_be_worse):
        return None
    ratio = math.inf if verdict.ratio is None else verdict.ratio
    least_ratio = verdict.low if is_worse and verdict.low else ratio
    return Rise(ratio, least_ratio, amount=(verdict.new or 0) - (verdict.base or 0))
