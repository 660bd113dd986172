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
    found = {}
    for verdict in comparison.verdicts:
        sides = {step.base: comparison.base.outcomes[verdict.id], step.new: comparison.new.outcomes[verdict.id]}
        gaps = (Gap(build, side.status, side.reason) for build, side in sides.items() if side.status != "measured")
        found[verdict.id] = Result(verdict, tuple(gaps))
    return found


@dataclass(frozen=True)
class Search:
    builds: Sequence[str]  # They are spelled as the user typed them.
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
        known = [builds, cases, asdict(self.settings), self.index_url, *map(Path.read_bytes, files)]
        return hashlib.sha256(repr(known).encode()).hexdigest()[:10]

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
            # Code that the newest build cannot run is the user's slip. In an older one, it only needs a later torch.
            if error.variant is None or (
                isinstance(error, UnusableCode) and int(error.variant.name) == len(self.builds) - 1
            ):
                raise
            broken[int(error.variant.name)] = str(error)
            return None

    def run(self, out_dir: Path, restart: bool = False) -> Bisection:
        folder = out_dir / f"bisect-{self._key()}"
        ensure_writable(folder / ".search.json")
        journal = Journal(folder / ".search.json", restart)
        order = range(len(self.builds))
        broken: dict[int, str] = {}  # The journal does not keep these, since an install may work the next time.
        while True:
            states = {
                case.id: search(journal.of(case), order, broken, self.thresholds.of(case)) for case in self.sweep.cases
            }
            wanted = defaultdict(list)
            for case in self.sweep.cases:
                if isinstance(state := states[case.id], Step):
                    wanted[state].append(case)
            if not wanted:
                break
            # Confirmations wait, since other cases may yet arrive at the same step.
            step = max(wanted, key=lambda step: (not step.confirms, step.new - step.base, len(wanted[step])))
            print(
                f"{'Confirming' if step.confirms else 'Comparing'} {self.builds[step.base]} with "
                f"{self.builds[step.new]}: {plural(len(wanted[step]), 'case')}",
                file=sys.stderr,
            )
            if comparison := self._compare(step, wanted[step], folder, broken):
                warn(list(about_load(loads_of(comparison.new.outcomes.values()))))
                journal.add(step, _results(comparison, step))
        findings = {case_id: state for case_id, state in states.items() if isinstance(state, BisectFinding)}
        results = {case.id: journal.of(case) for case in self.sweep.cases}
        return Bisection(self.builds, self.sweep.cases, findings, results, broken, journal.comparisons, journal.path)
