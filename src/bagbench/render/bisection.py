"""Reports what a search of builds found."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bagbench.judge.bisection import BisectFinding, BisectStatus, Gap, Problem, Result, Step, problem_of, search_status
from bagbench.model.case import Case
from bagbench.model.verdict import LARGE_SLOWDOWN, Verdict
from bagbench.render.outline import BulletList, Grid, Heading, Part, shortened, shortened_lines
from bagbench.render.verdicts import ROWS_SHOWN, interval
from bagbench.units import format_change, plural

FORMAT = 1
_STATUSES = list(BisectStatus)
# A slower case needs no words here, since the counts and the tables are about it.
_PROBLEMS = {
    Problem.FAILS: "Failed in the newest build",
    Problem.NOW_UNSUPPORTED: "No longer supported in the newest build",
    Problem.NOT_MEASURED: "No answer, since the newest build was not measured",
    Problem.LOOKS_SLOWER: f"No answer, but {LARGE_SLOWDOWN}x slower or more by the look of it",
    Problem.BUSY: "No answer, since the machine was too busy",
}

# The lengths of quoted errors are choices.
_LONGEST_CASE_ERROR = 200
_LONGEST_BUILD_ERROR = 400


def _why(gap: Gap) -> str:
    return f"{gap.status}: {' '.join(gap.reason.split())[:_LONGEST_CASE_ERROR]}"


@dataclass(frozen=True)
class Bisection:
    builds: Sequence[str]  # As the user typed them, oldest first.
    cases: Sequence[Case]
    findings: dict[str, BisectFinding]
    results: dict[str, dict[Step, Result]]
    broken: dict[int, str]  # Why a build was stepped over, by its index.
    comparisons: int
    journal: Path

    def gaps(self, case_id: str) -> list[Gap]:
        return list(dict.fromkeys(gap for result in self.results[case_id].values() for gap in result.gaps))

    def was_always_skipped(self, case_id: str) -> bool:
        """Tell whether every build skipped the case, which means that the machine lacks something, such as a GPU."""
        never_ran = all(len(result.gaps) == 2 for result in self.results[case_id].values())
        return never_ran and {gap.status for gap in self.gaps(case_id)} == {"skipped"}

    @property
    def warnings(self) -> list[str]:
        warnings = [
            f"Stepped over {self.builds[index]}: {' '.join(why.split())[:_LONGEST_BUILD_ERROR]}"
            for index, why in sorted(self.broken.items())
        ]
        cases_by_gap: Counter[Gap] = Counter()
        for case in self.cases:
            if not self.was_always_skipped(case.id):
                cases_by_gap.update(self.gaps(case.id))
        for gap, count in cases_by_gap.items():
            warnings.append(f"Stepped over {self.builds[gap.build]} for {plural(count, 'case')}, {_why(gap)}")
        return warnings

    @cached_property
    def problems(self) -> dict[str, Problem]:
        newest = len(self.builds) - 1
        problems = {}
        for case_id, finding in self.findings.items():
            if problem := problem_of(finding, self.results[case_id], newest, self.broken):
                problems[case_id] = problem
        return problems

    @property
    def exit_status(self) -> int:
        return int(search_status(self.findings.values(), self.problems.values()))

    def candidates(self, finding: BisectFinding) -> list[str]:
        """Return the builds of which one is the first slower."""
        if (
            finding.status not in (BisectStatus.FOUND, BisectStatus.RANGE)
            or finding.good is None
            or finding.bad is None
        ):
            return []
        return list(self.builds[finding.good + 1 : finding.bad + 1])

    def words(self, finding: BisectFinding) -> str:
        if finding.good is None or finding.bad is None:
            return {
                BisectStatus.UNRESOLVED: "Too noisy to tell whether the last build is slower; raise --budget",
                BisectStatus.NOT_SLOWER: "Not slower in the last build that ran",
                BisectStatus.NOT_COMPARED: "Not measured on two builds",
            }[finding.status]
        good = self.builds[finding.good]
        bad = self.builds[finding.bad]
        candidates = ", ".join(self.candidates(finding))
        return {
            BisectStatus.FOUND: f"First slower in {bad}, after {good}",
            BisectStatus.RANGE: f"First slower in one of {candidates}, after {good}",
            BisectStatus.GRADUAL: f"Gradual: it passes the threshold at about {bad}, but that step is only a part",
            BisectStatus.UNRESOLVED: f"Slower, but the step from {good} to {bad} was not confirmed; raise --budget",
        }[finding.status]


def _figures(verdict: Verdict | None) -> list[str]:
    return [format_change(verdict.ratio), interval(verdict)] if verdict and verdict.ratio else ["", ""]


def _headline(bisection: Bisection) -> str:
    counts = Counter(finding.status for finding in bisection.findings.values())
    problems = Counter(bisection.problems.values())
    statuses = [status for status in _STATUSES if status in counts]
    tally = ", ".join(f"{counts[status]:,} {status.value.replace('_', ' ')}" for status in statuses)
    lead = f"{plural(len(bisection.builds), 'build')}, {plural(bisection.comparisons, 'comparison')}: {tally}"
    sentences = [lead]
    for problem, words in _PROBLEMS.items():
        if problem in problems:
            sentences.append(f"{words}: {plural(problems[problem], 'case')}")
    return ". ".join(sentences)


def _listings(bisection: Bisection) -> Iterator[BulletList]:
    lists = defaultdict(list)
    for case_id, problem in bisection.problems.items():
        gaps = bisection.gaps(case_id)
        finding = bisection.findings[case_id]
        line = f"{case_id}: {_why(max(gaps))}" if gaps else case_id
        if problem in _PROBLEMS:
            lists[_PROBLEMS[problem]].append(line)
        elif finding.bad is None:
            lists["Slower, but the search could not go on"].append(line)
    skipped_ids = filter(bisection.was_always_skipped, bisection.findings)
    skips_by_reason = Counter(bisection.gaps(case_id)[0].reason for case_id in skipped_ids)
    for reason, count in skips_by_reason.items():
        lists["Skipped on every build"].append(f"{plural(count, 'case')}: {reason}")
    for title, lines in lists.items():
        yield BulletList(title, shortened_lines(lines, ROWS_SHOWN))


def _tables(bisection: Bisection) -> Iterator[Grid]:
    """Yield a table for each conclusion, with the largest slowdown first."""
    groups = defaultdict(list)
    for case_id, finding in sorted(bisection.findings.items(), key=lambda item: _STATUSES.index(item[1].status)):
        if not finding.overall or not finding.overall.ratio:
            continue
        conclusion = bisection.words(finding)
        if finding.overall.intermittent:
            conclusion += "; intermittent, so ratios follow the mean"
        has_step = finding.step is not None
        step_figures = _figures(finding.step) if has_step else []
        row = [case_id, *step_figures, *_figures(finding.overall)]
        groups[conclusion, has_step].append((-finding.overall.ratio, row))
    for (conclusion, has_step), ranked_rows in groups.items():
        rows = [row for _, row in sorted(ranked_rows)]
        headers = ["first to last", "interval"]
        if has_step:
            headers = ["this step", "interval", *headers]
        yield Grid(f"{conclusion} ({len(rows):,})", ["case"], headers, shortened(rows, ROWS_SHOWN), has_ids=True)


def outline(bisection: Bisection, with_warnings: bool = True) -> Iterator[Part]:
    yield Heading(_headline(bisection))
    if with_warnings and bisection.warnings:
        yield BulletList("Warnings", bisection.warnings)
    yield from _tables(bisection)
    yield from _listings(bisection)
    if bisection.comparisons:
        yield ""
        yield f"The runs are in {bisection.journal.parent}."


def _change(verdict: Verdict | None) -> dict[str, Any] | None:
    if verdict is None:
        return None
    return {"verdict": verdict.kind.value, "ratio": verdict.ratio, "low": verdict.low, "high": verdict.high}


def to_json(bisection: Bisection) -> str:
    def entry(case: Case) -> dict[str, Any]:
        finding = bisection.findings[case.id]
        candidates = bisection.candidates(finding)
        return {
            "id": case.id,
            "case": dict(case),
            "first_slower": candidates[0] if finding.status is BisectStatus.FOUND else None,
            "status": finding.status.value,
            "problem": bisection.problems[case.id].value if case.id in bisection.problems else None,
            "candidates": candidates,
            "note": bisection.words(finding),
            "step": _change(finding.step),
            "overall": _change(finding.overall),
        }

    document = {
        "format": FORMAT,
        "warnings": bisection.warnings,
        "builds": list(bisection.builds),
        "comparisons": bisection.comparisons,
        "exit_status": bisection.exit_status,
        "cases": list(map(entry, bisection.cases)),
    }
    return json.dumps(document) + "\n"
