"""A model's training step, as far as a sweep describes it: its tables, their calls, and the time of the whole."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple


@dataclass(frozen=True)
class Use:
    """One way in which a model calls a table. A table that is called with several sizes has a use for each."""

    table: str
    calls: float  # The mean number in a step.
    ids: Mapping[str, str]  # The id of its case in each phase.
    tied: bool = False  # Another layer uses the table too.
    unexpressed: tuple[str, ...] = ()  # What the table's optimizer does, and its cases do not.

    def __post_init__(self) -> None:
        if not 0 <= self.calls < math.inf:
            raise ValueError(f"{self.table} has {self.calls} calls in a step")


class Summand(NamedTuple):
    """A term of a table's time in a step: a number of calls, either with their update or alone."""

    calls: float
    whole: str | None  # The id of the case that includes the update, if this term has one.
    parts: tuple[str, ...]  # The ids of the forward and the backward case.

    def ids(self, available: Collection[str]) -> list[str]:
        """Return the cases that stand for the term. Its parts count only where the whole is not at hand."""
        if self.whole is not None and self.whole in available:
            return [self.whole]
        return [case_id for case_id in self.parts if case_id in available]


@dataclass(frozen=True)
class ModelTable:
    name: str
    uses: Sequence[Use]

    @property
    def calls(self) -> float:
        return sum(use.calls for use in self.uses)

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(case_id for use in self.uses for case_id in use.ids.values()))

    def terms(self) -> Iterator[Summand]:
        """However often a table is looked up, it is updated once. Its uses share that update by their calls."""
        training_calls = sum(use.calls for use in self.uses if "step" in use.ids)
        for use in self.uses:
            parts = tuple(case_id for phase, case_id in use.ids.items() if phase != "step")
            updates = use.calls / max(training_calls, 1) if "step" in use.ids else 0.0
            if updates:
                yield Summand(updates, use.ids["step"], parts)
            if not math.isclose(use.calls, updates):
                yield Summand(use.calls - updates, None, parts)

    def weights(self, available: Collection[str]) -> dict[str, float]:
        """Return how often the time of each of the available cases counts in a step."""
        weights: dict[str, float] = defaultdict(float)
        for term in self.terms():
            for case_id in term.ids(available):
                weights[case_id] += term.calls
        return dict(weights)

    def is_covered_by(self, available: Collection[str]) -> bool:
        """Tell whether these cases give all of the table's time."""
        for term in self.terms():
            needed = term.ids(self.ids)
            if not needed or term.ids(available) != needed:
                return False
        return True


@dataclass(frozen=True)
class ModelStep:
    seconds: float | None  # None if the sweep only names its tables.
    uses: tuple[Use, ...]

    def __post_init__(self) -> None:
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise ValueError(f"the step takes {self.seconds} seconds")

    @cached_property
    def tables(self) -> list[ModelTable]:
        by_name = defaultdict(list)
        for use in self.uses:
            by_name[use.table].append(use)
        return [ModelTable(name, uses) for name, uses in by_name.items()]

    @cached_property
    def names(self) -> Mapping[str, list[str]]:
        """Return the names of each case's tables, by its id. Equal tables share their cases."""
        names = defaultdict(list)
        for table in self.tables:
            for case_id in table.ids:
                names[case_id].append(table.name)
        return dict(names)

    def with_ids(self, new_ids: Mapping[str, str]) -> "ModelStep":
        """Follow the cases that an option has changed. The keys are their old ids."""
        uses = []
        for use in self.uses:
            ids = {phase: new_ids.get(case_id, case_id) for phase, case_id in use.ids.items()}
            uses.append(replace(use, ids=ids))
        return ModelStep(self.seconds, tuple(uses))
