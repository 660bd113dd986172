"""Gives verdicts on what is measured beside the time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bagbench.judge.changes import Change, measure_changes
from bagbench.judge.thresholds import Thresholds
from bagbench.model.metric import METRICS, Metric, MetricNature
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind, MetricKind, MetricVerdict, Verdict

_KINDS = {Kind.SLOWER: MetricKind.WORSE, Kind.FASTER: MetricKind.BETTER, Kind.SAME: MetricKind.SAME}


def applies(metric: Metric, *outcomes: Outcome) -> bool:
    for outcome in outcomes:
        case = outcome.case
        if outcome.is_foreign or (metric.cuda_only and not case.on_cuda):
            return False
        if metric.needs_ranks and case.benchmark.ranks(case) == 1:
            return False
    return True


def _exact_kind(base: float, new: float, threshold: float) -> MetricKind:
    if new > base * (1 + threshold):
        return MetricKind.WORSE
    if base > new * (1 + threshold):
        return MetricKind.BETTER
    return MetricKind.SAME


def _exact_ratio(base: float, new: float) -> float | None:
    """A rise from zero has no ratio."""
    if base == 0:
        return 1.0 if new == 0 else None
    return new / base


def exact_verdict(
    name: str, base: float | None, new: float | None, thresholds: Thresholds, baseline: str
) -> MetricVerdict:
    """With a value on one side only, there is no evidence."""
    threshold = thresholds.of_metric(name)
    kind = MetricKind.INCONCLUSIVE
    ratio = None
    if base is not None and new is not None:
        kind = _exact_kind(base, new, threshold)
        ratio = _exact_ratio(base, new)
    enforced = name in thresholds.metrics
    return MetricVerdict(kind, ratio, base, new, threshold=threshold, enforced=enforced, baseline=baseline)


def timed_verdict(name: str, change: Change | Verdict, thresholds: Thresholds, baseline: str) -> MetricVerdict:
    """`change` was judged as a time is, on the metric's samples."""
    return MetricVerdict(
        kind=_KINDS.get(change.kind, MetricKind.INCONCLUSIVE),
        ratio=change.ratio,
        base=change.base_seconds,
        new=change.new_seconds,
        low=change.low,
        high=change.high,
        threshold=change.threshold,
        enforced=name in thresholds.metrics,
        baseline=baseline,
    )


def timed_changes(base: Run, new: Run, ids: list[str], thresholds: Thresholds, name: str) -> dict[str, Change]:
    measured = [case_id for case_id in ids if new.outcomes[case_id].has(name) and base.outcomes[case_id].has(name)]
    return measure_changes(base, new, measured, thresholds, name) if measured else {}


def judge_metrics(
    base: Run, new: Run, ids: list[str], thresholds: Thresholds
) -> Mapping[str, dict[str, MetricVerdict]]:
    """Each compared case gets a verdict on every metric that a side measured, or that the command insists on."""
    verdicts: dict[str, dict[str, MetricVerdict]] = defaultdict(dict)
    baseline = base.environment.torch or ""
    for name, metric in METRICS.items():
        changes = timed_changes(base, new, ids, thresholds, name) if metric.nature is MetricNature.TIMED else {}
        for case_id in ids:
            before = base.outcomes[case_id]
            after = new.outcomes[case_id]
            if change := changes.get(case_id):
                verdicts[case_id][name] = timed_verdict(name, change, thresholds, baseline)
            elif (name in thresholds.metrics or before.has(name) or after.has(name)) and applies(metric, before, after):
                verdicts[case_id][name] = exact_verdict(
                    name, before.exact.get(name), after.exact.get(name), thresholds, baseline
                )
    return verdicts


def unused_thresholds(verdicts: Sequence[Verdict], thresholds: Thresholds) -> Iterator[str]:
    for name in thresholds.metrics:
        if not any(name in verdict.metrics for verdict in verdicts):
            warning = f"No compared case has the metric {name}, so its threshold checks nothing."
            if METRICS[name].cuda_only:
                warning += " Only CUDA cases have it: on the CPU, --threshold judges wall time."
            yield warning
