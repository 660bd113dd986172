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


def _having(verdicts: Sequence[Verdict], name: str) -> dict[str, MetricVerdict]:
    return {verdict.id: verdict.metrics[name] for verdict in verdicts if name in verdict.metrics}


def headline_sentences(verdicts: Sequence[Verdict], strict: bool) -> Iterator[str]:
    """Yield a sentence for each metric that is worse, or that leaves the command without an answer."""
    for name, metric in METRICS.items():
        found = _having(verdicts, name).values()
        if worse := sum(own.kind is MetricKind.WORSE and not own.accepted_by for own in found):
            yield f"{metric.title.capitalize()} is worse in {plural(worse, 'case')}"
        if lacking := sum(status_of_metric(own, strict) is ExitStatus.NO_ANSWER for own in found):
            yield f"{metric.title.capitalize()} is undecided in {plural(lacking, 'case')}"


def _summary(metric: Metric, found: Sequence[MetricVerdict]) -> str:
    counts = Counter(own.kind for own in found)
    tally = ", ".join(f"{counts[kind]:,} {kind.value}" for kind in MetricKind if counts[kind])
    sentences = [f"{metric.title.capitalize()}: {tally}, at a threshold of {format_share(found[0].threshold or 0)}."]
    if one_sided := sum(own.base is None or own.new is None for own in found):
        sentences.append(f"A side did not measure it in {plural(one_sided, 'case')}.")
    if accepted := sum(bool(own.accepted_by) for own in found):
        sentences.append(f"The rise is accepted in {plural(accepted, 'case')}.")
    if counts[MetricKind.WORSE] and not found[0].enforced:
        sentences.append(f"It fails the command only with --metric-threshold {metric.name}=N%.")
    return " ".join(sentences)


def _size_of_change(verdict: MetricVerdict) -> float:
    return abs(math.log(verdict.ratio)) if verdict.ratio else math.inf


def outline(verdicts: Sequence[Verdict], names: Sequence[str], most: int | None) -> Iterator[Part]:
    for name, metric in METRICS.items():
        if not (found := _having(verdicts, name)):
            continue
        for kind in (MetricKind.WORSE, MetricKind.BETTER):
            changed = sorted((i for i in found if found[i].kind is kind), key=lambda i: -_size_of_change(found[i]))
            rows = [
                [
                    i,
                    format_value(metric, own.base),
                    format_value(metric, own.new),
                    format_change(own.ratio) if own.ratio is not None else "from zero",
                ]
                for i in changed[:most]
                for own in [found[i]]
            ]
            if rows:
                title = f"{kind.value.capitalize()} {metric.title} ({len(changed):,})"
                yield Grid(title, ["case"], [*names, "change"], shortened(rows, most, len(changed)), has_ids=True)
        yield from ("", _summary(metric, list(found.values())))
