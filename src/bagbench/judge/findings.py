"""Decides which findings of `check` and `hunt` count, and what the exit status is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bagbench.judge.status import ExitStatus
from bagbench.model.finding import CheckResult, Finding, FindingKind
from bagbench.model.hunt import HuntResult
from bagbench.units import plural

_LEAST_TIMED_CASES = 30  # A choice: with fewer, a fault in one case of ten is missed more than 1 time in 25.


def counts_against(finding: Finding, result: CheckResult | HuntResult) -> bool:
    """Tell whether a finding fails the command. A kernel may decline what it likes, but a newer build may not."""
    if finding.kind is FindingKind.UNSUPPORTED:
        return result.has_base_build and bool(finding.other_side_passes) and not finding.case.code
    if finding.kind is not FindingKind.FAILED:
        return finding.kind is FindingKind.SLOWER
    is_shared_with_base = result.has_base_build and finding.other_side_passes is False
    return not finding.known_fault and not is_shared_with_base


def too_little_tried(result: CheckResult | HuntResult) -> list[str]:
    """List the operators of which no case passed, or too few were reached."""
    if isinstance(result, CheckResult):
        return [op for op, coverage in result.coverage.items() if not coverage.has_tried_all_boundaries]
    return [
        op
        for op, reach in result.reach.items()
        if reach.timed < _LEAST_TIMED_CASES and not (reach.timed and reach.is_exhausted)
    ]


def has_open_suspects(result: HuntResult) -> bool:
    return bool(result.untraced) or any(suspect.kind is FindingKind.SLOWER for suspect in result.suspects)


def exit_status(result: CheckResult | HuntResult) -> ExitStatus:
    """A suspect leaves the answer open only if confirming it could fail the command."""
    if any(counts_against(finding, result) for finding in result.findings):
        return ExitStatus.REGRESSION
    if too_little_tried(result) or (isinstance(result, HuntResult) and has_open_suspects(result)):
        return ExitStatus.NO_ANSWER
    return ExitStatus.OK


def _severity(finding: Finding) -> tuple[int, float]:
    ratio = finding.confirmed.ratio if finding.confirmed else 1.0
    return list(FindingKind).index(finding.kind), -max(ratio, 1 / ratio)


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Make one finding of a fault that several operators share, and put the most severe first."""
    by_cause: dict[object, Finding] = {}
    for place, finding in enumerate(findings):
        is_timed = finding.confirmed is not None
        cause = (
            place if is_timed else (finding.kind, finding.known_fault or finding.condition, finding.other_side_passes)
        )
        first = by_cause.setdefault(cause, finding)
        if first is not finding:
            others = {*first.also_in, finding.case.op, *finding.also_in}
            by_cause[cause] = replace(first, also_in=others)
    return sorted(by_cause.values(), key=_severity)


def hunt_warnings(result: HuntResult, has_unchecked_results: bool) -> Iterator[str]:
    if result.was_interrupted:
        yield "The hunt was interrupted."
    for op in too_little_tried(result):
        timed = plural(result.reach[op].timed, "case")
        yield f"Only {timed} of {op} could be timed, which is too few to say anything. Give a longer --budget."
    if result.suspects:
        yield f"{plural(len(result.suspects), 'suspect')} could be neither confirmed nor cleared."
    if result.untraced:
        yield f"The time ran out for {plural(result.untraced, 'more case')} that looked slower. Give a longer --budget."
    if has_unchecked_results:
        yield "No result was checked, since the benchmark has no reference. Return a Workload with one."
