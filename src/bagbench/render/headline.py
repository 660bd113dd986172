"""Writes the first line of a report, which claims only what the verdicts show."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from bagbench.judge.notes import REMEDIES
from bagbench.judge.status import (
    ExitStatus,
    StepStatuses,
    exit_status,
    looks_much_slower,
    status_of_metric,
    status_of_time,
)
from bagbench.judge.step_effect import StepEffect
from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, MetricKind, MetricVerdict, Reason, Verdict
from bagbench.render.metrics import headline_sentences
from bagbench.render.steps import cost_in_words, effect_in_words
from bagbench.units import format_change, plural

_SHORTFALLS = {
    Reason.BUSY: "The machine was too busy to decide {}",
    Reason.NOW_UNSUPPORTED: "{} that ran in the base became unsupported",
    Reason.NOW_SKIPPED: "{} that ran in the base had to be skipped",
    Reason.NOT_REACHED: "The new run did not reach {}",
    Reason.BASE_NOT_REACHED: "The base run did not reach {}",
    Reason.NO_PAST_HERE: "{} ran under other conditions than in the history",
    Reason.CONFIRMATION_BROKE: "{} under suspicion could not be measured again",
}


def _shortfall(verdict: Verdict) -> str:
    if looks_much_slower(verdict):
        return f"{{}} looked {LARGE_SLOWDOWN}x slower or more"
    return _SHORTFALLS.get(verdict.reason, "--strict does not pass {} left undecided")


def _shortfalls(verdicts: Sequence[Verdict], strict: bool, by_step: StepStatuses) -> Iterator[str]:
    """Describe what sets the exit status and cannot be seen in the counts."""
    unseen = (verdict for verdict in verdicts if verdict.kind not in (Kind.SLOWER, Kind.FAILED))
    failing = (verdict for verdict in unseen if status_of_time(verdict, strict, by_step) is not ExitStatus.OK)
    counts = Counter(map(_shortfall, failing))
    return (sentence.format(plural(count, "case")) for sentence, count in counts.items())


def _what_would_settle(undecided: Sequence[Verdict]) -> str:
    remedies = Counter(REMEDIES.get(verdict.reason, REMEDIES[Reason.NOISY]) for verdict in undecided)
    words = " or ".join(remedy for remedy, _ in remedies.most_common(2))
    pronoun = "it" if len(undecided) == 1 else "them"
    return f"{words[0].upper()}{words[1:]} would settle {pronoun}"


def _label_of_a_pass(counts: Counter[Kind], metrics: Sequence[MetricVerdict]) -> str:
    """Say that nothing regressed, with each reservation that the verdicts call for."""
    has_accepted = counts[Kind.ACCEPTED] or any(metric.accepted_by for metric in metrics)
    label = "No new regression" if has_accepted else "No regression"
    if counts[Kind.SLOWER]:  # Only a model's step lets a slower case pass.
        label += " of the step"
    if counts[Kind.INCONCLUSIVE]:
        label += " shown"
    if any(metric.kind is MetricKind.WORSE and not metric.accepted_by for metric in metrics):
        label += " in time"
    return label


def _label(
    status: ExitStatus, counts: Counter[Kind], is_undecided: bool, metrics: Sequence[MetricVerdict], fails_on_time: bool
) -> str:
    if status is ExitStatus.REGRESSION:
        fails_on_metric = any(status_of_metric(metric) is ExitStatus.REGRESSION for metric in metrics)
        return "Regression" if fails_on_time or fails_on_metric else "Failure"
    if status is ExitStatus.NO_ANSWER:
        return "Undecided, no answer" if is_undecided else "No answer"
    if status is ExitStatus.BAD_INPUT:
        return "Nothing could be compared"
    if is_undecided:
        return "Undecided"
    return _label_of_a_pass(counts, metrics)


def _regressions(verdicts: Sequence[Verdict]) -> list[tuple[float, Verdict]]:
    """Return the slower cases with their ratios, the largest first."""
    slower = [(verdict.ratio, verdict) for verdict in verdicts if verdict.kind is Kind.SLOWER and verdict.ratio]
    return sorted(slower, key=lambda pair: -pair[0])


def where_to_start(verdicts: Sequence[Verdict], remarks: Sequence[str]) -> list[str]:
    """Lead the remarks with the case to look at first. Beside them, a slower case's id would be too long a line."""
    if failed := [verdict for verdict in verdicts if verdict.kind is Kind.FAILED]:
        return [f"Start with {failed[0].id}, which fails", *remarks]
    regressions = _regressions(verdicts)
    if remarks or not regressions:
        return [*size_of_regression(verdicts, None), *remarks]
    ratio, worst = regressions[0]
    since = f"since {worst.since}" if worst.since else f"against {worst.baseline}"
    return [f"Start with {worst.id}: {format_change(ratio)} {since}"]


def size_of_regression(verdicts: Sequence[Verdict], new_build: str | None) -> list[str]:
    """Give the largest slowdown, with the build that began it in a history, or else with the new build."""
    if not (regressions := _regressions(verdicts)):
        return []
    ratio, worst = regressions[0]
    subject = "The slowdown" if len(regressions) == 1 else "The worst"
    sentence = f"{subject} is {format_change(ratio)}"
    if worst.since:
        without_date = re.sub(r" \([\d-]+\)$", "", worst.since)
        preposition = "" if without_date.startswith("creeping") else "since "
        return [f"{sentence}, {preposition}{without_date}"]
    return [f"{sentence}, with {new_build}" if new_build else sentence]


def headline(
    verdicts: Sequence[Verdict], strict: bool = False, remarks: Sequence[str] = (), effect: StepEffect | None = None
) -> str:
    by_step = effect.statuses(strict) if effect else None
    status = exit_status(verdicts, strict, by_step)
    counts = Counter(verdict.kind for verdict in verdicts)
    undecided = [verdict for verdict in verdicts if verdict.kind is Kind.INCONCLUSIVE]
    decided = [verdict for verdict in verdicts if verdict.ratio is not None and verdict.kind is not Kind.INCONCLUSIVE]
    is_undecided = len(undecided) > len(decided)
    tally = ", ".join(f"{counts[kind]:,} {kind.value}" for kind in Kind if counts[kind])
    metrics = [metric for verdict in verdicts for metric in verdict.metrics.values()]
    of_slower = [status_of_time(verdict, strict, by_step) for verdict in verdicts if verdict.kind is Kind.SLOWER]
    label = _label(status, counts, is_undecided, metrics, fails_on_time=ExitStatus.REGRESSION in of_slower)
    if effect and effect.step.seconds:
        sentences = [f"{label}: {effect_in_words(effect)}", f"Cases: {tally}", *cost_in_words(effect)]
    else:
        sentences = [f"{label}: {tally}"]
    sentences += _shortfalls(verdicts, strict, by_step)

    if is_undecided:
        to_settle = undecided
    else:
        to_settle = [verdict for verdict in undecided if status_of_time(verdict, strict, by_step) is not ExitStatus.OK]
    if to_settle and status is not ExitStatus.REGRESSION:
        sentences.append(_what_would_settle(to_settle))
    sentences += [*headline_sentences(verdicts, strict), *remarks]
    if len(sentences) == 1:
        return sentences[0]
    return ". ".join(sentences) + "."
