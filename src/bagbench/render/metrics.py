"""Writes the part of a report that is about the metrics other than time."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from bagbench.judge.status import ExitStatus, status_of_metric
from bagbench.model.metric import METRICS, Metric, Unit
from bagbench.model.verdict import MetricKind, MetricVerdict, Verdict
from bagbench.render.outline import Grid, Part, shortened
from bagbench.units import format_bytes, format_change, format_seconds, format_share, plural

_FORMATS = {Unit.SECONDS: format_seconds, Unit.BYTES: format_bytes}


def format_value(metric: Metric, value: float | None) -> str:
    return "" if value is None else _FORMATS[metric.unit](value)


def _by_case_id(verdicts: Sequence[Verdict], name: str) -> dict[str, MetricVerdict]:
    return {verdict.id: verdict.metrics[name] for verdict in verdicts if name in verdict.metrics}


def headline_sentences(verdicts: Sequence[Verdict], strict: bool) -> Iterator[str]:
    """Yield a sentence for each metric that is worse, or that leaves the command without an answer."""
    for name, metric in METRICS.items():
        on_metric = _by_case_id(verdicts, name).values()
        if worse := sum(verdict.kind is MetricKind.WORSE and not verdict.accepted_by for verdict in on_metric):
            yield f"{metric.title.capitalize()} is worse in {plural(worse, 'case')}"
        if undecided := sum(status_of_metric(verdict, strict) is ExitStatus.NO_ANSWER for verdict in on_metric):
            yield f"{metric.title.capitalize()} is undecided in {plural(undecided, 'case')}"


def _summary(metric: Metric, verdicts: Sequence[MetricVerdict]) -> str:
    counts = Counter(verdict.kind for verdict in verdicts)
    tally = ", ".join(f"{counts[kind]:,} {kind.value}" for kind in MetricKind if counts[kind])
    threshold = format_share(verdicts[0].threshold or 0)
    sentences = [f"{metric.title.capitalize()}: {tally}, at a threshold of {threshold}."]
    if one_sided := sum(verdict.base is None or verdict.new is None for verdict in verdicts):
        sentences.append(f"A side did not measure it in {plural(one_sided, 'case')}.")
    if accepted := sum(bool(verdict.accepted_by) for verdict in verdicts):
        sentences.append(f"The rise is accepted in {plural(accepted, 'case')}.")
    if counts[MetricKind.WORSE] and not verdicts[0].enforced:
        sentences.append(f"It fails the command only with --metric-threshold {metric.name}=N%.")
    return " ".join(sentences)


def _size_of_change(verdict: MetricVerdict) -> float:
    return abs(math.log(verdict.ratio)) if verdict.ratio else math.inf


def _row(metric: Metric, case_id: str, verdict: MetricVerdict) -> list[str]:
    change = "from zero" if verdict.ratio is None else format_change(verdict.ratio)
    return [case_id, format_value(metric, verdict.base), format_value(metric, verdict.new), change]


def outline(verdicts: Sequence[Verdict], names: Sequence[str], most: int | None) -> Iterator[Part]:
    for name, metric in METRICS.items():
        on_metric = _by_case_id(verdicts, name)
        if not on_metric:
            continue
        for kind in (MetricKind.WORSE, MetricKind.BETTER):
            case_ids = [case_id for case_id, verdict in on_metric.items() if verdict.kind is kind]
            case_ids.sort(key=lambda case_id: -_size_of_change(on_metric[case_id]))
            rows = [_row(metric, case_id, on_metric[case_id]) for case_id in case_ids[:most]]
            if rows:
                title = f"{kind.value.capitalize()} {metric.title} ({len(case_ids):,})"
                yield Grid(title, ["case"], [*names, "change"], shortened(rows, most, len(case_ids)), has_ids=True)
        yield ""
        yield _summary(metric, list(on_metric.values()))
