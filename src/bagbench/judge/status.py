"""The exit status is a pure function of verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, MetricKind, MetricVerdict, Reason, Verdict

_MISSING_EVIDENCE = {
    Reason.BUSY,
    Reason.NOW_SKIPPED,
    Reason.NOT_REACHED,
    Reason.BASE_NOT_REACHED,
    Reason.NO_PAST_HERE,
    Reason.CONFIRMATION_BROKE,
}


class ExitStatus(IntEnum):
    OK = 0
    REGRESSION = 1  # A case is slower, failed, or is no longer supported.
    BAD_INPUT = 2  # The call is wrong, or nothing could be compared.
    NO_ANSWER = 3  # Evidence is missing, or bagbench itself broke.


# A model's step decides the status of some cases' times. The keys are their ids.
StepStatuses = Mapping[str, ExitStatus] | None

_BY_RANK = (ExitStatus.OK, ExitStatus.BAD_INPUT, ExitStatus.NO_ANSWER, ExitStatus.REGRESSION)


def rank(status: ExitStatus) -> int:
    return _BY_RANK.index(status)


def highest(statuses: Iterable[ExitStatus]) -> ExitStatus:
    """Return the most severe status: 1 outranks 3, and 3 outranks 2."""
    return max(set(statuses), key=rank, default=ExitStatus.OK)


def looks_much_slower(verdict: Verdict) -> bool:
    """Tell whether a case is undecided, but too slow to let pass. A correction alone cannot make it look so."""
    took_less = verdict.base_seconds and verdict.new_seconds and verdict.new_seconds < verdict.base_seconds
    return verdict.kind is Kind.INCONCLUSIVE and not took_less and (verdict.apparent_ratio or 0) >= LARGE_SLOWDOWN


def lacks_evidence(verdict: Verdict) -> bool:
    return verdict.reason in _MISSING_EVIDENCE


def status_of_metric(verdict: MetricVerdict, strict: bool = False) -> ExitStatus:
    if not verdict.enforced or verdict.accepted_by:
        return ExitStatus.OK
    if verdict.kind is MetricKind.WORSE:
        return ExitStatus.REGRESSION
    has_no_answer = strict or verdict.ratio is None or verdict.ratio >= LARGE_SLOWDOWN
    return ExitStatus.NO_ANSWER if verdict.kind is MetricKind.INCONCLUSIVE and has_no_answer else ExitStatus.OK


def status_of_time(verdict: Verdict, strict: bool = False, by_step: StepStatuses = None) -> ExitStatus:
    if by_step and verdict.id in by_step:
        return by_step[verdict.id]
    if verdict.kind is Kind.ACCEPTED:
        return ExitStatus.OK
    if verdict.kind in (Kind.SLOWER, Kind.FAILED) or verdict.reason is Reason.NOW_UNSUPPORTED:
        return ExitStatus.REGRESSION
    if lacks_evidence(verdict) or looks_much_slower(verdict):
        return ExitStatus.NO_ANSWER
    return ExitStatus.NO_ANSWER if strict and verdict.kind is Kind.INCONCLUSIVE else ExitStatus.OK


def status_of(verdict: Verdict, strict: bool = False, by_step: StepStatuses = None) -> ExitStatus:
    of_metrics = [status_of_metric(metric, strict) for metric in verdict.metrics.values()]
    return highest([status_of_time(verdict, strict, by_step), *of_metrics])


def exit_status(verdicts: Sequence[Verdict], strict: bool = False, by_step: StepStatuses = None) -> ExitStatus:
    compared_any = any(verdict.ratio is not None for verdict in verdicts)
    least = ExitStatus.OK if compared_any else ExitStatus.BAD_INPUT
    return highest([least, *(status_of(verdict, strict, by_step) for verdict in verdicts)])
