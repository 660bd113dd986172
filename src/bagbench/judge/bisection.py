"""Searches for a case's first slower build. Each step follows from the comparisons so far alone."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from bagbench.judge.status import ExitStatus, highest, looks_much_slower
from bagbench.model.samples import Status
from bagbench.model.verdict import Kind, Reason, Verdict


class Gap(NamedTuple):
    """Why a case got no time on one build."""

    build: int
    status: Status
    reason: str


class Result(NamedTuple):
    """What one comparison showed about one case."""

    verdict: Verdict
    gaps: tuple[Gap, ...] = ()

    @property
    def ran_on_neither_build(self) -> bool:
        return len(self.gaps) == 2


class Step(NamedTuple):
    """One comparison. Builds are numbered from the oldest."""

    base: int
    new: int
    confirms: bool = False  # If so, the two are measured afresh, even if the search has compared them.


class BisectStatus(Enum):
    """How one case's search ended. Files store the values, and reports list them in this order."""

    FOUND = "found"  # One build is the first slower.
    RANGE = "range"  # Builds that could not be measured hide which one is the first slower.
    GRADUAL = "gradual"  # The slowdown is spread over several builds.
    UNRESOLVED = "unresolved"
    NOT_SLOWER = "not_slower"
    NOT_COMPARED = "not_compared"


@dataclass(frozen=True)
class BisectFinding:
    status: BisectStatus
    good: int | None = None  # The last build that is not slower.
    bad: int | None = None  # The first build that is known to be slower.
    overall: Verdict | None = None  # The last usable build against the first.
    step: Verdict | None = None  # `bad` against `good`.


def _is_slower(verdict: Verdict, overall_ratio: float, threshold: float) -> bool:
    """An unclear comparison goes to the nearer side. If that is wrong, the last step will not be confirmed."""
    if verdict.kind is not Kind.INCONCLUSIVE or verdict.ratio is None:
        return verdict.kind is Kind.SLOWER
    return verdict.ratio > max(math.sqrt(overall_ratio), 1 + threshold / 2)


def _status_without_slowdown(overall: Verdict) -> BisectStatus:
    if overall.ratio is None:
        return BisectStatus.NOT_COMPARED
    return BisectStatus.UNRESOLVED if overall.kind is Kind.INCONCLUSIVE else BisectStatus.NOT_SLOWER


def _status_of_step(
    overall: Verdict, step: Verdict, is_adjacent: bool, ratio_at_good: float, threshold: float
) -> BisectStatus:
    if not step.ratio:
        return BisectStatus.UNRESOLVED
    if step.kind is Kind.SLOWER:
        return BisectStatus.FOUND if is_adjacent else BisectStatus.RANGE
    assert overall.low
    # A change is gradual only if the step is too small to be the whole, and the search's figures climb around it.
    is_part = step.high is not None and step.high < overall.low and step.ratio > 1
    if is_part and step.ratio * ratio_at_good > 1 + threshold / 2:
        return BisectStatus.GRADUAL
    return BisectStatus.UNRESOLVED


def search(
    results: Mapping[Step, Result], builds: Sequence[int], broken: Collection[int], threshold: float
) -> Step | BisectFinding:
    """Replay one case's search over the results so far, and return the first step that they lack, or the finding.

    Each build is set against the first usable one, so that small steps add up.
    """
    unusable = {*broken, *(gap.build for result in results.values() for gap in result.gaps)}
    usable = [build for build in builds if build not in unusable]
    if len(usable) < 2 or any(result.ran_on_neither_build for result in results.values()):
        return BisectFinding(BisectStatus.NOT_COMPARED)
    first = usable[0]
    first_to_last = Step(first, usable[-1])
    if first_to_last not in results:
        return first_to_last
    overall = results[first_to_last].verdict
    if overall.kind is not Kind.SLOWER or overall.ratio is None:
        return BisectFinding(_status_without_slowdown(overall), overall=overall)

    good = first
    bad = usable[-1]
    ratio_at_good = 1.0
    while between := [build for build in usable if good < build < bad]:
        middle = min(between, key=lambda build: abs(build - (good + bad) / 2))
        first_to_middle = Step(first, middle)
        if first_to_middle not in results:
            return first_to_middle
        verdict = results[first_to_middle].verdict
        if _is_slower(verdict, overall.ratio, threshold):
            bad = middle
        else:
            good = middle
            ratio_at_good = verdict.ratio or 1.0

    confirmation = Step(good, bad, confirms=True)
    if confirmation not in results:
        return confirmation
    step = results[confirmation].verdict
    status = _status_of_step(overall, step, bad == good + 1, ratio_at_good, threshold)
    return BisectFinding(status, good, bad, overall, step)


class Problem(Enum):
    """A problem keeps one case of a search from exit status 0. Files store the values."""

    SLOWER = "slower"
    FAILS = "fails"  # The case fails in the newest build, whatever it did in the others.
    NOW_UNSUPPORTED = "now_unsupported"  # The case ran in an earlier build, and the newest lacks the feature.
    NOT_MEASURED = "not_measured"  # The case ran in an earlier build, and the newest skipped it or is broken.
    LOOKS_SLOWER = "looks_slower"  # The case is undecided, and looks much slower.
    BUSY = "busy"  # The case is undecided, and the machine was too busy.

    @property
    def status(self) -> ExitStatus:
        lacks_evidence = self in (Problem.NOT_MEASURED, Problem.LOOKS_SLOWER, Problem.BUSY)
        return ExitStatus.NO_ANSWER if lacks_evidence else ExitStatus.REGRESSION


def problem_of(
    finding: BisectFinding, results: Mapping[Step, Result], newest: int, broken: Collection[int]
) -> Problem | None:
    """If the newest build is broken, a case that was lost in the last one that works still counts as lost."""
    last_working = max((build for build in range(newest + 1) if build not in broken), default=newest)
    last_statuses = {gap.status for result in results.values() for gap in result.gaps if gap.build == last_working}
    ran = not all(result.ran_on_neither_build for result in results.values())
    if "failed" in last_statuses:
        return Problem.FAILS
    if ran and "unsupported" in last_statuses:
        return Problem.NOW_UNSUPPORTED
    # A later comparison that measures nothing ends the search, but does not undo the slowdown that began it.
    to_the_end = (result.verdict for step, result in results.items() if step.new == last_working)
    if finding.bad is not None or any(verdict.kind is Kind.SLOWER for verdict in to_the_end):
        return Problem.SLOWER
    if ran and (last_statuses or last_working != newest):
        return Problem.NOT_MEASURED
    if finding.overall and looks_much_slower(finding.overall):
        return Problem.LOOKS_SLOWER
    return Problem.BUSY if finding.overall and finding.overall.reason is Reason.BUSY else None


def search_status(findings: Iterable[BisectFinding], problems: Iterable[Problem]) -> ExitStatus:
    compared_any = any(finding.status is not BisectStatus.NOT_COMPARED for finding in findings)
    least = ExitStatus.OK if compared_any else ExitStatus.BAD_INPUT
    return highest([least, *(problem.status for problem in problems)])
