"""Try the changes that a suite proposes for each table of a sweep, and rank them by the time that they save."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bagbench.engine import host
from bagbench.engine.engine import started
from bagbench.engine.plan import Grouping, Plan
from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import FixedPasses, Measurements
from bagbench.errors import InputError
from bagbench.judge.contrasts import Contrast, contrasts, were_alternated
from bagbench.judge.run_warnings import about_noise
from bagbench.judge.savings import Advice, Candidate, Saving, beats_its_parts, combinations, saving_of
from bagbench.judge.step_shares import cost_of
from bagbench.judge.thresholds import Thresholds
from bagbench.model.advice import AdvisedTable
from bagbench.model.axis import PHASES
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.model.step import ModelTable, Use
from bagbench.model.suite import suites
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.case_names import short_name
from bagbench.render.progress import ProgressBar, warn
from bagbench.render.run_report import describe_build
from bagbench.render.steps import few_names

WeightedCases = list[tuple[float, Case]]


def _lighter_phases(case: Case) -> dict[str, str]:
    """Return the ids of the case and of its parts, by phase."""
    if case.get("phase") not in PHASES:
        return {"forward": case.id}
    return {phase: case.with_values(phase=phase).id for phase in PHASES[: PHASES.index(case["phase"]) + 1]}


def tables_in(sweep: Sweep) -> list[ModelTable]:
    """Any case that is no part of a model, or of another case, is a table with one call in a step."""
    selected = {case.id for case in sweep.cases}
    tables = [table for table in sweep.step.tables if table.weights(selected)] if sweep.step else []
    taken = set(sweep.step.names) if sweep.step else set()
    for case in sorted(sweep.cases, key=lambda case: -len(_lighter_phases(case))):
        if case.id not in taken:
            ids = _lighter_phases(case)
            name = short_name(Outcome(case))
            tables.append(ModelTable(name, [Use(name, 1, ids)]))
            taken.update(ids.values())
    return tables


def _weighted_cases(table: ModelTable, cases: Mapping[str, Case]) -> WeightedCases:
    weighted = [(weight, cases[case_id]) for case_id, weight in table.weights(cases).items()]
    return sorted(weighted, key=lambda pair: (-len(_lighter_phases(pair[1])), -pair[0]))


def _candidates(table: ModelTable, cases: WeightedCases, cores: int) -> Iterator[Candidate]:
    _, case = cases[0]
    unexpressed = list(dict.fromkeys(option for use in table.uses for option in use.unexpressed))
    advised = AdvisedTable(case, any(use.tied for use in table.uses), unexpressed, cores)
    for suite in suites():
        if case.benchmark in suite.benchmarks:
            proposed = (Candidate(table, cases, proposal) for proposal in suite.propose(advised))
            yield from (candidate for candidate in proposed if candidate.applies)


@dataclass(frozen=True)
class _LedFamilies(FixedPasses):
    """A family that does not fit in memory is split, and only the part that holds its first case is measured."""

    leaders: frozenset[str] = frozenset()

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        return {group_id: quota for group_id, quota in super().next_pass(seen).items() if group_id in self.leaders}


class _Bench:
    """Measures each changed case in alternation with the case as it is."""

    def __init__(self, sweep: Sweep, variant: Variant, settings: Settings) -> None:
        self._sweep = sweep
        self._variant = variant
        self._settings = settings
        self.outcomes: dict[str, Outcome] = {}  # The first outcome of each case.
        self.contrasts: dict[tuple[str, str], Contrast] = {}
        self.reasons: dict[tuple[str, str], str] = {}  # Why a pair has no contrast.
        self.build = ""

    @property
    def measured(self) -> dict[str, Outcome]:
        return {case_id: outcome for case_id, outcome in self.outcomes.items() if outcome.status == "measured"}

    def _run(self, families: Sequence[Sequence[Case]], activity: str) -> Run:
        sweep = replace(self._sweep, cases=tuple(case for family in families for case in family))
        leader_of = {case.id: family[0].id for family in families for case in family}
        plan = Plan(sweep, [self._variant], self._settings, Grouping.IN_ORDER, leader_of)
        with started(plan) as engine, ProgressBar() as bar:
            engine.measure(_LedFamilies(self._settings, activity, frozenset(leader_of.values())), bar.show)
        return Run(engine.pools[0].outcomes, environment=engine.pools[0].environment)

    def _settle(self, run: Run, family: Sequence[Case]) -> None:
        """Give a contrast or a reason to each changed case, unless it must wait because others filled the memory."""
        before, *changed = (run.outcomes[case.id] for case in family)
        self.outcomes.setdefault(before.case.id, before)
        had_company = any(were_alternated(before, after) for after in changed)
        for after in changed:
            pair = before.case.id, after.case.id
            if before.status != "measured":
                self.reasons[pair] = f"the table as it is was {before.status}: {before.reason}"
            elif after.status == "measured":
                self.outcomes.setdefault(after.case.id, after)
                (self.contrasts[pair],) = contrasts(run, [(before, after)], Thresholds())
            elif after.status != "pending":
                self.reasons[pair] = f"{after.status}: {after.reason}"
            elif not had_company:
                self.reasons[pair] = "it does not fit in memory beside the table as it is"

    def _next_families(self, cases: Iterable[Case], candidates: Sequence[Candidate]) -> list[list[Case]]:
        """A run holds a case only once, so one that two families share waits for the next run."""
        waiting: dict[str, dict[str, Case]] = defaultdict(dict)
        for case in cases:
            if case.id not in self.outcomes:
                waiting[case.id] = {case.id: case}
        for candidate in candidates:
            for _, before, after in candidate.changed_cases:
                if (before.id, after.id) not in self.contrasts and (before.id, after.id) not in self.reasons:
                    waiting[before.id] |= {before.id: before, after.id: after}
        families = []
        taken: set[str] = set()
        for leader, members in waiting.items():
            if leader not in taken:
                families.append([case for case_id, case in members.items() if case_id not in taken])
                taken.update(members)
        return families

    def measure(self, cases: Sequence[Case], candidates: Sequence[Candidate], activity: str) -> None:
        while families := self._next_families(cases, candidates):
            run = self._run(families, activity)
            self.build = describe_build(run)
            for family in families:
                self._settle(run, family)

    def why_not_measured(self, candidate: Candidate) -> str:
        reasons = [self.reasons.get((before.id, after.id)) for _, before, after in candidate.changed_cases]
        if any(self.outcomes[case.id].status != "measured" for _, case in candidate.cases):
            return "the table as it is was not measured"
        return next(filter(None, reasons), "")

    def clear_savings(self, candidates: Iterable[Candidate]) -> list[Saving]:
        """Return the savings that stand out from the noise, with the largest first."""
        measured = self.measured
        timed = (candidate for candidate in candidates if not self.why_not_measured(candidate))
        savings = (saving_of(candidate, measured, self.contrasts) for candidate in timed)
        return sorted((saving for saving in savings if saving.is_clear), key=lambda saving: -saving.saved.seconds)


def _not_measured(bench: _Bench, weighted: Mapping[str, WeightedCases], candidates: Sequence[Candidate]) -> list[str]:
    names_by_text = defaultdict(list)
    for name, cases in weighted.items():
        for outcome in (bench.outcomes[case.id] for _, case in cases):
            if outcome.status != "measured":
                names_by_text[f"as it is: {outcome.status}: {outcome.reason}"].append(name)
    unmeasured_tables = {name for names in names_by_text.values() for name in names}
    for candidate in candidates:
        if candidate.table.name not in unmeasured_tables and (reason := bench.why_not_measured(candidate)):
            names_by_text[f"{candidate.proposal.title}: {reason}"].append(candidate.table.name)
    return [f"{few_names(list(dict.fromkeys(names)))}, {text}" for text, names in names_by_text.items()]


def advise(sweep: Sweep, variant: Variant, settings: Settings) -> Advice:
    cases = {case.id: case for case in sweep.cases}
    tables = tables_in(sweep)
    weighted = {table.name: _weighted_cases(table, cases) for table in tables}
    cores = len(host.ranked_cores())
    singles = [candidate for table in tables for candidate in _candidates(table, weighted[table.name], cores)]
    if not singles:
        raise InputError(f"There is no change to try in '{sweep.source}'. Give tables of a built-in operator.")
    warn(sweep.warnings())
    bench = _Bench(sweep, variant, settings)
    bench.measure([case for of_table in weighted.values() for _, case in of_table], singles, "each change")
    single_savings = bench.clear_savings(singles)

    joined: list[Candidate] = []
    for table in tables:
        joined += combinations([saving for saving in single_savings if saving.candidate.table is table])
    bench.measure([], joined, "the best together")
    joined_savings = [saving for saving in bench.clear_savings(joined) if beats_its_parts(saving, single_savings)]
    savings = [*single_savings, *joined_savings]

    measured = bench.measured
    own_outcomes = {case.id: bench.outcomes[case.id] for of_table in weighted.values() for _, case in of_table}
    return Advice(
        step_seconds=sweep.step.seconds if sweep.step else None,
        costs=[
            cost_of(table, {case.id: measured[case.id] for _, case in weighted[table.name]})
            for table in tables
            if all(case.id in measured for _, case in weighted[table.name])
        ],
        savings=sorted(savings, key=lambda saving: -saving.saved.seconds),
        tried=sum(not bench.why_not_measured(candidate) for candidate in (*singles, *joined)),
        not_measured=_not_measured(bench, weighted, [*singles, *joined]),
        warnings=list(about_noise(list(measured.values()))),
        build=bench.build,
        failed=[outcome for outcome in own_outcomes.values() if outcome.status == "failed"],
    )
