"""Finds what a change to a table saves in a step, and which changes are worth trying together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from bagbench.judge.contrasts import Contrast
from bagbench.judge.step_effect import Added
from bagbench.judge.step_shares import TableCost, peak_bytes, seconds_per_call
from bagbench.judge.thresholds import DEFAULT_THRESHOLD
from bagbench.model.advice import Proposal
from bagbench.model.case import Case
from bagbench.model.parameters import Point
from bagbench.model.samples import Outcome
from bagbench.model.step import ModelTable


class ChangedCase(NamedTuple):
    weight: float  # How often its time counts in a step.
    before: Case
    after: Case


@dataclass(frozen=True)
class Candidate:
    """One proposal for one table."""

    table: ModelTable
    cases: Sequence[tuple[float, Case]]  # The table's cases with their weights. The first does the most work.
    proposal: Proposal

    @cached_property
    def changed_cases(self) -> list[ChangedCase]:
        """Leave out the cases that stay as they are, as a forward case does under another optimizer."""
        pairs = (ChangedCase(weight, case, self.proposal.applied_to(case)) for weight, case in self.cases)
        return [pair for pair in pairs if pair.after.id != pair.before.id]

    @property
    def values(self) -> Point:
        """Return the axes that it changes in the table's first case."""
        _, case = self.cases[0]
        return {axis: value for axis, value in self.proposal.applied_to(case).items() if value != case[axis]}

    @property
    def applies(self) -> bool:
        cases = [after for _, _, after in self.changed_cases]
        return bool(cases) and all(self.proposal.suits(case) and not case.benchmark.why_invalid(case) for case in cases)


@dataclass(frozen=True)
class Saving:
    candidate: Candidate
    saved: Added  # The seconds that a step gains.
    saved_bytes: float | None
    table_seconds: float

    @property
    def is_clear(self) -> bool:
        """Many changes are tried, so one must pass the usual threshold too, or chance would often give advice."""
        return self.saved.low > 0 and self.saved.seconds > DEFAULT_THRESHOLD * self.table_seconds

    @property
    def has_same_results(self) -> bool:
        return not self.candidate.proposal.differs


@dataclass(frozen=True)
class Advice:
    step_seconds: float | None
    costs: Sequence[TableCost]  # The tables as they are.
    savings: Sequence[Saving]  # The largest comes first.
    tried: int  # The changes that were measured.
    not_measured: Sequence[str]
    warnings: Sequence[str]
    build: str
    failed: Sequence[Outcome]  # The tables' own cases that failed.


def saving_of(
    candidate: Candidate, measured: Mapping[str, Outcome], contrasts: Mapping[tuple[str, str], Contrast]
) -> Saving:
    """Each ratio comes from turns, and applies to the one time that the report gives for the case as it is."""
    parts = []
    outcomes_after = {case.id: measured[case.id] for _, case in candidate.cases}
    outcomes_before = list(outcomes_after.values())
    for weight, before, after in candidate.changed_cases:
        ratio = contrasts[before.id, after.id]
        seconds = weight * seconds_per_call(measured[before.id])
        parts.append(Added.by_ratio(seconds, ratio.ratio, ratio.low, ratio.high))
        outcomes_after[before.id] = measured[after.id]
    added = Added.total(parts)
    bytes_before = peak_bytes(outcomes_before)
    bytes_after = peak_bytes(outcomes_after.values())
    return Saving(
        candidate,
        Added(-added.seconds, -added.high, -added.low),
        None if bytes_before is None or bytes_after is None else bytes_before - bytes_after,
        sum(weight * seconds_per_call(measured[case.id]) for weight, case in candidate.cases),
    )


def _together(savings: Sequence[Saving]) -> Candidate | None:
    """Begin with the best change, and add each further one that undoes nothing and still gives valid cases."""
    joined = savings[0].candidate
    for saving in savings[1:]:
        candidate = replace(joined, proposal=joined.proposal.joined_with(saving.candidate.proposal))
        keeps_both = all(part.values.items() < candidate.values.items() for part in (joined, saving.candidate))
        if keeps_both and candidate.applies:
            joined = candidate
    return None if joined is savings[0].candidate else joined


def beats_its_parts(joined: Saving, singles: Sequence[Saving]) -> bool:
    """Several changes are worth making only if they clearly save more than each of them does alone."""
    of_table = (single for single in singles if single.candidate.table is joined.candidate.table)
    parts = (single for single in of_table if single.candidate.proposal in joined.candidate.proposal.parts)
    return all(joined.saved.low > part.saved.seconds for part in parts)


def combinations(savings: Sequence[Saving]) -> Iterator[Candidate]:
    """Join one table's best changes: those that keep the results, and all. The largest saving must come first."""
    with_same_results = [saving for saving in savings if saving.has_same_results]
    joined = (_together(chosen) for chosen in (with_same_results, savings) if chosen)
    yield from {candidate.proposal.title: candidate for candidate in joined if candidate}.values()
