"""Decides which findings of `check` count, and what its exit status is."""

from bagbench.judge.status import ExitStatus
from bagbench.model.finding import CheckResult, Finding, FindingKind


def counts_against(finding: Finding, result: CheckResult) -> bool:
    """Tell whether a finding fails the command. A kernel may decline what it likes, but a newer build may not."""
    if finding.kind is FindingKind.UNSUPPORTED:
        return result.has_base_build and bool(finding.other_side_passes) and not finding.case.code
    is_shared_with_base = result.has_base_build and finding.other_side_passes is False
    return not finding.known_fault and not is_shared_with_base


def too_little_tried(result: CheckResult) -> list[str]:
    """List the operators of which no case passed, or whose boundary values were not all reached."""
    return [op for op, coverage in result.coverage.items() if not coverage.has_tried_all_boundaries]


def exit_status(result: CheckResult) -> ExitStatus:
    if any(counts_against(finding, result) for finding in result.findings):
        return ExitStatus.REGRESSION
    return ExitStatus.NO_ANSWER if too_little_tried(result) else ExitStatus.OK
