"""Adds up what the verdicts on a model's tables mean for its step.

A case adds its base time, times its ratio less one, as often as `model/step.py` counts it. The bounds of the intervals
are added in the same way. That holds even if the cases all err alike, as those of two stored runs do.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bagbench.judge.status import ExitStatus, lacks_evidence, looks_much_slower
from bagbench.model.step import ModelStep, ModelTable, Summand
from bagbench.model.verdict import Kind, Reason, Verdict


class Added(NamedTuple):
    """The seconds that are added to a step. Without an estimate of the noise, the bounds are infinite."""

    seconds: float = 0.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def by_ratio(cls, base_seconds: float, ratio: float, low: float | None, high: float | None) -> "Added":
        seconds = base_seconds * (ratio - 1)
        if low is None or high is None:
            return cls(seconds, -float("inf"), float("inf"))
        return cls(seconds, base_seconds * (low - 1), base_seconds * (high - 1))

    @classmethod
    def total(cls, parts: Iterable["Added"]) -> "Added":
        return cls(*map(sum, zip(*parts, strict=True)))

    def times(self, count: float) -> "Added":
        return Added(*(count * figure for figure in self))

    def at_most(self, seconds: float) -> "Added":
        return Added(*(min(figure, seconds) for figure in self))


class TableEffect(NamedTuple):
    table: ModelTable
    base_seconds: float
    added: Added


@dataclass(frozen=True)
class StepEffect:
    step: ModelStep
    verdicts: Sequence[Verdict]
    threshold: float  # A share of the step.

    @cached_property
    def _compared(self) -> dict[str, Verdict]:
        of_tables = (verdict for verdict in self.verdicts if verdict.id in self.step.names)
        return {verdict.id: verdict for verdict in of_tables if verdict.ratio and verdict.base_seconds}

    def _added_by(self, case_id: str) -> Added:
        verdict = self._compared[case_id]
        assert verdict.base_seconds and verdict.ratio
        return Added.by_ratio(verdict.base_seconds, verdict.ratio, verdict.low, verdict.high)

    @cached_property
    def tables(self) -> list[TableEffect]:
        """Return the effect of each table that has a case which was compared."""
        effects = []
        for table in self.step.tables:
            if self._compared.keys().isdisjoint(table.ids):
                continue
            weights = table.weights(self._compared).items()
            base_seconds = sum(weight * (self._compared[case_id].base_seconds or 0) for case_id, weight in weights)
            added = Added.total(self._added_by(case_id).times(weight) for case_id, weight in weights)
            effects.append(TableEffect(table, base_seconds, added))
        return effects

    @property
    def added(self) -> Added:
        return Added.total(effect.added for effect in self.tables)

    @property
    def incomplete(self) -> list[str]:
        """Name the tables whose time was not all compared."""
        return [table.name for table in self.step.tables if not table.is_covered_by(self._compared)]

    @cached_property
    def suspects(self) -> dict[str, Added]:
        """Return what one call adds, for each case that is slower or looks much slower. The latter may add nothing."""
        suspects = {}
        for case_id, verdict in self._compared.items():
            if verdict.kind is Kind.SLOWER:
                suspects[case_id] = self._added_by(case_id)
            elif looks_much_slower(verdict) and not lacks_evidence(verdict):
                suspects[case_id] = self._added_by(case_id)._replace(low=0.0)
        return suspects

    def _cost_of(self, term: Summand) -> Added:
        """Slower parts cannot cost more than their whole may have lost."""
        cost = Added.total(self.suspects[case_id] for case_id in term.ids(self.suspects))
        if term.whole is not None and term.whole in self._compared:
            cost = cost.at_most(max(self._added_by(term.whole).high, 0.0))
        return cost.times(term.calls)

    @cached_property
    def cost(self) -> Added:
        """Return what the suspects cost together. Faster cases do not make up for them."""
        return Added.total(self._cost_of(term) for table in self.step.tables for term in table.terms())

    @property
    def status(self) -> ExitStatus:
        """Return the status that the cost calls for. The step must have a time."""
        assert self.step.seconds
        allowed = self.threshold * self.step.seconds
        if self.cost.low > allowed:
            return ExitStatus.REGRESSION
        return ExitStatus.OK if self.cost.high <= allowed else ExitStatus.NO_ANSWER

    def statuses(self, strict: bool = False) -> Mapping[str, ExitStatus]:
        """Return the statuses that replace those which some cases' times would give by themselves."""
        if self.step.seconds is None:
            return {}
        statuses = {}
        for case_id in self.suspects:
            if self._compared[case_id].kind is Kind.SLOWER:
                statuses[case_id] = self.status
            elif self.status is ExitStatus.OK and not strict:
                statuses[case_id] = ExitStatus.OK
        counted = {case_id for table in self.step.tables for case_id in table.weights(self._compared)}
        for case_id in self._compared.keys() - counted:  # A part need not be decided, since its whole has a status.
            verdict = self._compared[case_id]
            if verdict.reason is Reason.BUSY and not (strict or looks_much_slower(verdict)):
                statuses[case_id] = ExitStatus.OK
        return statuses
