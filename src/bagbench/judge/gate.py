"""The rules of the gate are pure functions of verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bagbench.judge.notes import joined, why_undecided
from bagbench.judge.rises import is_beyond_threshold, is_suspect, rise_in_metric
from bagbench.judge.status import ExitStatus, rank, status_of_metric, status_of_time
from bagbench.model.metric import TIMED_METRICS
from bagbench.model.verdict import Kind, MetricKind, MetricVerdict, Reason, Verdict


def _severity(verdict: Verdict) -> tuple[int, ...]:
    """Return a key for sorting, whose first entry counts most."""
    status = status_of_time(verdict)
    if verdict.reason in (Reason.BASE_NOT_REACHED, Reason.NO_PAST_HERE):
        status = ExitStatus.OK  # A gap in one base is no loss where another base has the case.
    return (
        rank(status),
        verdict.kind is Kind.FAILED,
        is_suspect(verdict),
        verdict.kind is Kind.ACCEPTED,
        verdict.ratio is not None,
        verdict.kind is Kind.INCONCLUSIVE,
    )


def _metric_severity(verdict: MetricVerdict) -> tuple[int, ...]:
    is_worse = verdict.kind is MetricKind.WORSE
    is_unaccepted_rise = rise_in_metric(verdict) is not None and not verdict.accepted_by
    return (
        verdict.base is not None,
        rank(status_of_metric(verdict)),
        is_worse and not verdict.accepted_by,
        is_unaccepted_rise,
        is_worse,
    )


def _worst_metrics(verdicts: Sequence[Verdict]) -> dict[str, MetricVerdict]:
    by_name = defaultdict(list)
    for verdict in verdicts:
        for name, metric in verdict.metrics.items():
            by_name[name].append(metric)
    return {name: max(candidates, key=_metric_severity) for name, candidates in by_name.items()}


def worst_of_each(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Keep each case's most severe verdicts, of those against several bases. The first is taken among equals."""
    by_case = defaultdict(list)
    for verdict in verdicts:
        by_case[verdict.id].append(verdict)
    return [replace(max(of_case, key=_severity), metrics=_worst_metrics(of_case)) for of_case in by_case.values()]


def away_from_its_past(verdict: Verdict) -> Verdict:
    """Return the verdict on a case whose history lies with another kind of machine. It is not a new case."""
    if verdict.reason is not Reason.ONLY_IN_NEW:
        return verdict
    return replace(verdict, kind=Kind.INCONCLUSIVE, reason=Reason.NO_PAST_HERE, note=why_undecided(Reason.NO_PAST_HERE))


def _is_suspect_metric(name: str, verdict: MetricVerdict) -> bool:
    """Noise cannot explain a change in an exact metric, so measuring it again could clear nothing."""
    return name in TIMED_METRICS and verdict.enforced and not verdict.accepted_by and is_beyond_threshold(verdict)


def can_be_confirmed(verdict: Verdict) -> bool:
    has_suspect_metric = any(_is_suspect_metric(name, metric) for name, metric in verdict.metrics.items())
    return (is_suspect(verdict) or has_suspect_metric) and not verdict.foreign


def clears(confirmation: Verdict | MetricVerdict) -> bool:
    """Tell whether the whole interval lies below the threshold. Lack of evidence clears no case."""
    high = confirmation.high
    threshold = confirmation.threshold
    return high is not None and threshold is not None and high <= 1 + threshold


def after_confirmation(first: Verdict, second: Verdict) -> Verdict:
    """Return the verdict on a suspect that was measured again side by side."""
    metrics = _worst_metrics([first, second])
    metrics |= {name: metric for name, metric in second.metrics.items() if name in TIMED_METRICS and clears(metric)}
    return replace(_time_after_confirmation(first, second), metrics=metrics)


def _time_after_confirmation(first: Verdict, second: Verdict) -> Verdict:
    is_graver = rank(status_of_time(second)) > rank(status_of_time(first))
    if not is_suspect(first) and not is_graver:  # Only one of its metrics was suspect.
        return first
    if second.kind is Kind.SLOWER:
        return replace(second, since=first.since)
    if second.kind is Kind.ACCEPTED and second.ratio is not None and second.reason is Reason.MEASURED:
        return second
    if clears(second) or is_graver or second.kind is Kind.FAILED:
        return second
    remark = "not measured side by side" if second.ratio is None else "measuring side by side did not decide it"
    if first.kind is Kind.INCONCLUSIVE and second.kind is Kind.INCONCLUSIVE and second.ratio is not None:
        # What would settle it now is what the second verdict asks for.
        return replace(first, reason=second.reason, note=joined(remark, second.note))
    return replace(first, note=joined(first.note, remark))


def unconfirmed(first: Verdict) -> Verdict:
    """Return the verdict on a suspect whose confirmation broke. An undecided one then has no answer."""
    reason = Reason.CONFIRMATION_BROKE if first.kind is Kind.INCONCLUSIVE else first.reason
    return replace(first, reason=reason, note=joined(first.note, "not measured side by side"))
