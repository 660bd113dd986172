"""Find each case's first slower build, with as few comparisons and environments as will do."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bagbench.engine.builds import check_build, variant_for
from bagbench.engine.pool import UnusableBuild, UnusableCode
from bagbench.files import ensure_writable
from bagbench.judge.bisection import BisectFinding, Gap, Result, Step, search
from bagbench.judge.comparison import Comparison
from bagbench.judge.run_warnings import about_load, loads_of
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.bisection import Bisection
from bagbench.render.progress import warn
from bagbench.units import plural
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.journal import Journal


def _results(comparison: Comparison, step: Step) -> dict[str, Result]:
    results = {}
    for verdict in comparison.verdicts:
        gaps = []
        for build, run in ((step.base, comparison.base), (step.new, comparison.new)):
            outcome = run.outcomes[verdict.id]
            if outcome.status != "measured":
                gaps.append(Gap(build, outcome.status, outcome.reason))
        results[verdict.id] = Result(verdict, tuple(gaps))
    return results


def _most_urgent(cases_by_step: dict[Step, list[Case]]) -> Step:
    """Take the widest step, or the one with most cases. Confirmations wait, since more cases may yet need them."""
    return max(cases_by_step, key=lambda step: (not step.confirms, step.new - step.base, len(cases_by_step[step])))


@dataclass(frozen=True)
class Search:
    builds: Sequence[str]  # Each build as the user typed it, with the oldest first.
    sweep: Sweep
    settings: Settings
    thresholds: Thresholds
    budget: float | None = None  # Each comparison gets this many seconds.
    index_url: str | None = None

    def _key(self) -> str:
        """Identify the search. The budget is left out, since a larger one is a reason to resume, not another search."""
        cases = [(case.id, self.thresholds.of(case)) for case in self.sweep.cases]
        builds = [str(check_build(typed) or typed) for typed in self.builds]
        files = sorted({Path(code.path) for case in self.sweep.cases for code in case.code.values() if code.path})
        settings = asdict(self.settings)
        del settings["limit"]  # A search never measures limits, and stored searches have keys without it.
        identity = [builds, cases, settings, self.index_url, *map(Path.read_bytes, files)]
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:10]

    def _sides(self, step: Step, broken: dict[int, str]) -> tuple[Variant, Variant] | None:
        sides = []
        for build in (step.base, step.new):
            try:
                sides.append(variant_for(str(build), self.builds[build], self.index_url))
            except UnusableBuild as error:
                broken[build] = str(error)
                return None
        return sides[0], sides[1]

    def _compare(self, step: Step, cases: list[Case], folder: Path, broken: dict[int, str]) -> Comparison | None:
        """Compare the step's two builds, or return None if one turns out to be broken."""
        if not (sides := self._sides(step, broken)):
            return None
        try:
            sweep = replace(self.sweep, cases=tuple(cases))
            return measure_pair(sweep, sides, self.settings, self.thresholds, self.budget, folder)
        except UnusableBuild as error:
            if error.variant not in sides:
                raise
            build = step.base if error.variant == sides[0] else step.new
            # Code that the newest build cannot run is the user's slip. In an older one, it only needs a later torch.
            if isinstance(error, UnusableCode) and build == len(self.builds) - 1:
                raise
            broken[build] = str(error)
            return None

    def _announce(self, step: Step, cases: list[Case]) -> None:
        verb = "Confirming" if step.confirms else "Comparing"
        builds = f"{self.builds[step.base]} with {self.builds[step.new]}"
        print(f"{verb} {builds}: {plural(len(cases), 'case')}", file=sys.stderr)

    def run(self, out_dir: Path, restart: bool = False) -> Bisection:
        folder = out_dir / f"bisect-{self._key()}"
        ensure_writable(folder / ".search.json")
        journal = Journal(folder / ".search.json", restart)
        broken: dict[int, str] = {}  # The journal does not keep these, since an install may work the next time.
        while True:
            findings: dict[str, BisectFinding] = {}
            cases_by_step = defaultdict(list)
            for case in self.sweep.cases:
                state = search(journal.of(case), range(len(self.builds)), broken, self.thresholds.of(case))
                if isinstance(state, Step):
                    cases_by_step[state].append(case)
                else:
                    findings[case.id] = state
            if not cases_by_step:
                break
            step = _most_urgent(cases_by_step)
            self._announce(step, cases_by_step[step])
            if comparison := self._compare(step, cases_by_step[step], folder, broken):
                warn(list(about_load(loads_of(comparison.new.outcomes.values()))))
                journal.add(step, _results(comparison, step))
        results = {case.id: journal.of(case) for case in self.sweep.cases}
        return Bisection(self.builds, self.sweep.cases, findings, results, broken, journal.comparisons, journal.path)
