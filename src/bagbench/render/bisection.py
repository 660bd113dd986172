"""Reports what a search of builds found."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bagbench.judge.bisection import BisectFinding, Gap, Problem, Result, Step, problem_of, search_status
from bagbench.model.case import Case
from bagbench.model.verdict import LARGE_SLOWDOWN, Verdict
from bagbench.render.outline import BulletList, Grid, Heading, Part, shortened
from bagbench.render.verdicts import ROWS_SHOWN, interval
from bagbench.units import format_change, plural

FORMAT = 1
_STATUSES = ("found", "range", "gradual", "unresolved", "not_slower", "not_compared")
# A slower case needs no words here, since the counts and the tables are about it.
_PROBLEMS = {
    Problem.FAILS: "Failed in the newest build",
    Problem.NOW_UNSUPPORTED: "No longer supported in the newest build",
    Problem.NOT_MEASURED: "No answer, since the newest build was not measured",
    Problem.LOOKS_SLOWER: f"No answer, but {LARGE_SLOWDOWN}x slower or more by the look of it",
    Problem.BUSY: "No answer, since the machine was too busy",
}


def _why(gap: Gap) -> str:
    return f"{gap.status}: {' '.join(gap.reason.split())[:200]}"


@dataclass(frozen=True)
class Bisection:
    builds: Sequence[str]  # They are spelled as the user typed them.
    cases: Sequence[Case]
    findings: dict[str, BisectFinding]
    results: dict[str, dict[Step, Result]]
    broken: dict[int, str]  # Each value says why that build was stepped over.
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
        whole = [
            f"Stepped over {self.builds[i]}: {' '.join(why.split())[:400]}" for i, why in sorted(self.broken.items())
        ]
        counts = Counter(
            gap for case in self.cases if not self.was_always_skipped(case.id) for gap in self.gaps(case.id)
        )
        return whole + [
            f"Stepped over {self.builds[gap.build]} for {plural(count, 'case')}, {_why(gap)}"
            for gap, count in counts.items()
        ]

    @cached_property
    def problems(self) -> dict[str, Problem]:
        newest = len(self.builds) - 1
        found = {i: problem_of(finding, self.results[i], newest, self.broken) for i, finding in self.findings.items()}
        return {case_id: problem for case_id, problem in found.items() if problem}

    @property
    def exit_status(self) -> int:
        return int(search_status(self.findings.values(), self.problems.values()))

    def candidates(self, finding: BisectFinding) -> list[str]:
        """Return the builds of which one is the first slower."""
        if finding.status not in ("found", "range") or finding.good is None or finding.bad is None:
            return []
        return list(self.builds[finding.good + 1 : finding.bad + 1])

    def words(self, finding: BisectFinding) -> str:
        if finding.good is None or finding.bad is None:
            return {
                "unresolved": "Too noisy to tell whether the last build is slower; raise --budget",
                "not_slower": "Not slower in the last build that ran",
                "not_compared": "Not measured on two builds",
            }[finding.status]
        good = self.builds[finding.good]
        bad = self.builds[finding.bad]
        candidates = ", ".join(self.candidates(finding))
        return {
            "found": f"First slower in {bad}, after {good}",
            "range": f"First slower in one of {candidates}, after {good}",
            "gradual": f"Gradual: it passes the threshold at about {bad}, but that step is only a part",
            "unresolved": f"Slower, but the step from {good} to {bad} was not confirmed; raise --budget",
        }[finding.status]


def _figures(verdict: Verdict | None) -> list[str]:
    return [format_change(verdict.ratio), interval(verdict)] if verdict and verdict.ratio else ["", ""]


def _headline(bisection: Bisection) -> str:
    counts = Counter(f.status for f in bisection.findings.values())
    problems = Counter(bisection.problems.values())
    tally = ", ".join(f"{counts[status]:,} {status.replace('_', ' ')}" for status in _STATUSES if status in counts)
    lead = f"{plural(len(bisection.builds), 'build')}, {plural(bisection.comparisons, 'comparison')}: {tally}"
    return ". ".join([lead, *(f"{_PROBLEMS[p]}: {plural(problems[p], 'case')}" for p in _PROBLEMS if p in problems)])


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
    skipped = Counter(bisection.gaps(i)[0].reason for i in bisection.findings if bisection.was_always_skipped(i))
    for reason, count in skipped.items():
        lists["Skipped on every build"].append(f"{plural(count, 'case')}: {reason}")
    for title, lines in lists.items():
        yield BulletList(title, [line for (line,) in shortened([[line] for line in lines], ROWS_SHOWN)])


def outline(bisection: Bisection, with_warnings: bool = True) -> Iterator[Part]:
    yield Heading(_headline(bisection))
    if with_warnings and bisection.warnings:
        yield BulletList("Warnings", bisection.warnings)
    groups = defaultdict(list)
    for case_id, finding in sorted(bisection.findings.items(), key=lambda item: _STATUSES.index(item[1].status)):
        if finding.overall and finding.overall.ratio:
            row = [case_id, *_figures(finding.step), *_figures(finding.overall)]
            words = (
                bisection.words(finding) + "; intermittent, so ratios follow the mean" * finding.overall.intermittent
            )
            groups[words, finding.step is not None].append((-finding.overall.ratio, row))
    for (words, has_step), found in groups.items():
        rows = [row if has_step else [row[0], *row[3:]] for _, row in sorted(found)]
        figures = [*["this step", "interval"] * has_step, "first to last", "interval"]
        yield Grid(f"{words} ({len(rows):,})", ["case"], figures, shortened(rows, ROWS_SHOWN), has_ids=True)
    yield from _listings(bisection)
    if bisection.comparisons:
        yield ""
        yield f"The runs are in {bisection.journal.parent}."


def _change(verdict: Verdict | None) -> dict[str, Any] | None:
    if verdict is None:
        return None
    return {"verdict": verdict.kind.value, **{name: getattr(verdict, name) for name in ("ratio", "low", "high")}}


def to_json(bisection: Bisection) -> str:
    def entry(case: Case) -> dict[str, Any]:
        finding = bisection.findings[case.id]
        candidates = bisection.candidates(finding)
        return {
            "id": case.id,
            "case": dict(case),
            "first_slower": candidates[0] if finding.status == "found" else None,
            "status": finding.status,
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
