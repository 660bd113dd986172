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
    if metric.needs_ranks and any(own.case.benchmark.ranks(own.case) == 1 for own in outcomes):
        return False
    return all(not own.is_foreign and (own.case.on_cuda or not metric.cuda_only) for own in outcomes)


def exact_verdict(
    name: str, base: float | None, new: float | None, thresholds: Thresholds, baseline: str
) -> MetricVerdict:
    """With a value on one side only, there is no evidence. From zero, any rise is worse, and has no ratio."""
    limit = thresholds.of_metric(name)
    kind = MetricKind.INCONCLUSIVE
    ratio = None
    if base is not None and new is not None:
        ratio = new / base if base else None if new else 1.0
        is_worse = new > base * (1 + limit)
        is_better = base > new * (1 + limit)
        kind = MetricKind.WORSE if is_worse else MetricKind.BETTER if is_better else MetricKind.SAME
    return MetricVerdict(
        kind, ratio, base, new, threshold=limit, enforced=name in thresholds.metrics, baseline=baseline
    )


def timed_verdict(name: str, change: Change | Verdict, thresholds: Thresholds, baseline: str) -> MetricVerdict:
    """`change` was judged as a time is, on the metric's samples."""
    figures = change.ratio, change.base_seconds, change.new_seconds, change.low, change.high, change.threshold
    metric_kind = _KINDS.get(change.kind, MetricKind.INCONCLUSIVE)
    return MetricVerdict(metric_kind, *figures, enforced=name in thresholds.metrics, baseline=baseline)


def timed_changes(base: Run, new: Run, ids: list[str], thresholds: Thresholds, name: str) -> dict[str, Change]:
    having = [i for i in ids if new.outcomes[i].has(name) and base.outcomes[i].has(name)]
    return measure_changes(base, new, having, thresholds, name) if having else {}


def judge_metrics(
    base: Run, new: Run, ids: list[str], thresholds: Thresholds
) -> Mapping[str, dict[str, MetricVerdict]]:
    """Each compared case gets a verdict on every metric that a side measured, or that the command insists on."""
    found: dict[str, dict[str, MetricVerdict]] = defaultdict(dict)
    baseline = base.environment.torch or ""
    for name, metric in METRICS.items():
        changes = timed_changes(base, new, ids, thresholds, name) if metric.nature is MetricNature.TIMED else {}
        for case_id in ids:
            before = base.outcomes[case_id]
            after = new.outcomes[case_id]
            if change := changes.get(case_id):
                found[case_id][name] = timed_verdict(name, change, thresholds, baseline)
            elif (name in thresholds.metrics or before.has(name) or after.has(name)) and applies(metric, before, after):
                found[case_id][name] = exact_verdict(
                    name, before.exact.get(name), after.exact.get(name), thresholds, baseline
                )
    return found


def unused_thresholds(verdicts: Sequence[Verdict], thresholds: Thresholds) -> Iterator[str]:
    for name in thresholds.metrics:
        if not any(name in verdict.metrics for verdict in verdicts):
            why = " Only CUDA cases have it: on the CPU, --threshold judges wall time." * METRICS[name].cuda_only
            yield f"No compared case has the metric {name}, so its threshold checks nothing.{why}"
