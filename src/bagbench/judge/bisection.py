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
    """A gap says why a case got no time on one build."""

    build: int
    status: Status
    reason: str


class Result(NamedTuple):
    """A result is about one case in one comparison."""

    verdict: Verdict
    gaps: tuple[Gap, ...] = ()


class Step(NamedTuple):
    base: int
    new: int
    confirms: bool = False  # If so, the two are measured afresh, even if the search has compared them.


@dataclass(frozen=True)
class BisectFinding:
    status: str  # It is one of found, range, gradual, unresolved, not_slower and not_compared.
    good: int | None = None  # This is the last build that is not slower.
    bad: int | None = None  # This is the first build that is known to be slower.
    overall: Verdict | None = None  # It compares the first usable build with the last.
    step: Verdict | None = None  # It compares `good` with `bad`.


def _is_slower(verdict: Verdict, overall: float, threshold: float) -> bool:
    """An unclear comparison goes to the nearer side. If that is wrong, the last step will not be confirmed."""
    if verdict.kind is not Kind.INCONCLUSIVE or verdict.ratio is None:
        return verdict.kind is Kind.SLOWER
    return verdict.ratio > max(math.sqrt(overall), 1 + threshold / 2)


def _status(overall: Verdict, step: Verdict, is_adjacent: bool, at_good: float, threshold: float) -> str:
    if step.kind is Kind.SLOWER:
        return "found" if is_adjacent else "range"
    assert overall.low and step.ratio
    # A change is gradual only if the step is too small to be the whole, and the search's figures climb around it.
    is_part = step.high is not None and step.high < overall.low and step.ratio > 1
    return "gradual" if is_part and step.ratio * at_good > 1 + threshold / 2 else "unresolved"


def search(
    results: Mapping[Step, Result], builds: Sequence[int], broken: Collection[int], threshold: float
) -> Step | BisectFinding:
    """Each build is set against the first usable one, so that small steps add up."""
    verdicts = {step: result.verdict for step, result in results.items()}
    unusable = {*broken, *(gap.build for result in results.values() for gap in result.gaps)}
    usable = [build for build in builds if build not in unusable]
    if len(usable) < 2 or any(len(result.gaps) == 2 for result in results.values()):
        return BisectFinding("not_compared")
    first = usable[0]
    if (overall := verdicts.get(Step(first, usable[-1]))) is None:
        return Step(first, usable[-1])
    if overall.kind is not Kind.SLOWER or overall.ratio is None:
        is_unclear = overall.kind is Kind.INCONCLUSIVE
        status = "not_compared" if overall.ratio is None else "unresolved" if is_unclear else "not_slower"
        return BisectFinding(status, overall=overall)
    good = first
    bad = usable[-1]
    at_good = 1.0
    while between := [build for build in usable if good < build < bad]:
        middle = min(between, key=lambda build: abs(2 * build - good - bad))
        if (verdict := verdicts.get(Step(first, middle))) is None:
            return Step(first, middle)
        if _is_slower(verdict, overall.ratio, threshold):
            bad = middle
        else:
            good = middle
            at_good = verdict.ratio or 1.0
    if (step := verdicts.get(Step(good, bad, confirms=True))) is None:
        return Step(good, bad, confirms=True)
    status = _status(overall, step, bad == good + 1, at_good, threshold) if step.ratio else "unresolved"
    return BisectFinding(status, good, bad, overall, step)


class Problem(Enum):
    """A problem keeps one case of a search from exit status 0. Files store the values."""

    SLOWER = "slower"
    FAILS = "fails"  # It fails in the newest build, whatever it did in the others.
    NOW_UNSUPPORTED = "now_unsupported"  # It ran in an earlier build, and the newest lacks the feature.
    NOT_MEASURED = "not_measured"  # It ran in an earlier build, and the newest skipped it or could not be used.
    LOOKS_SLOWER = "looks_slower"  # It is undecided, and looks much slower.
    BUSY = "busy"  # It is undecided, and the machine was too busy.

    @property
    def status(self) -> ExitStatus:
        lacks_evidence = self in (Problem.NOT_MEASURED, Problem.LOOKS_SLOWER, Problem.BUSY)
        return ExitStatus.NO_ANSWER if lacks_evidence else ExitStatus.REGRESSION


def problem_of(
    finding: BisectFinding, results: Mapping[Step, Result], newest: int, broken: Collection[int]
) -> Problem | None:
    """If the newest build is broken, a case that was lost in the last one that works still counts as lost."""
    working = max((build for build in range(newest + 1) if build not in broken), default=newest)
    at_the_end = {gap.status for result in results.values() for gap in result.gaps if gap.build == working}
    ran = any(len(result.gaps) < 2 for result in results.values())
    if "failed" in at_the_end:
        return Problem.FAILS
    if ran and "unsupported" in at_the_end:
        return Problem.NOW_UNSUPPORTED
    # A later comparison that measures nothing ends the search, but does not undo the slowdown that began it.
    to_the_end = (result.verdict for step, result in results.items() if step.new == working)
    if finding.bad is not None or any(verdict.kind is Kind.SLOWER for verdict in to_the_end):
        return Problem.SLOWER
    if ran and (at_the_end or working != newest):
        return Problem.NOT_MEASURED
    if finding.overall and looks_much_slower(finding.overall):
        return Problem.LOOKS_SLOWER
    return Problem.BUSY if finding.overall and finding.overall.reason is Reason.BUSY else None


def search_status(findings: Iterable[BisectFinding], problems: Iterable[Problem]) -> ExitStatus:
    compared_any = any(finding.status != "not_compared" for finding in findings)
    least = ExitStatus.OK if compared_any else ExitStatus.BAD_INPUT
    return highest([least, *(problem.status for problem in problems)])
