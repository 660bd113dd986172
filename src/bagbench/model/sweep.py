"""A sweep holds the cases that one command measures."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bagbench.model.case import Case
from bagbench.model.step import ModelStep
from bagbench.units import plural


@dataclass(frozen=True)
class Shard:
    index: int  # The first shard is 1.
    count: int
    plan: str  # A digest of the whole split, which is equal in all its shards.


@dataclass(frozen=True)
class Sweep:
    name: str
    cases: tuple[Case, ...]
    dropped: Counter[str] = field(default_factory=Counter)  # Invalid combinations, counted by their reason.
    required_devices: frozenset[str] = frozenset()
    processes: int | None = None
    source: str = ""  # The sweep as the user typed it.
    shard: Shard | None = None
    files: frozenset[Path] = frozenset()  # No output may replace these: the sweep's own, and those that it reads.
    # A variant with overrides measures these in place of `cases`. The keys are its name, and the replaced case's id.
    counterparts: Mapping[str, Mapping[str, Case]] = field(default_factory=dict)
    step: ModelStep | None = None  # The model that the sweep describes, if it names its tables or its step.

    def case_for(self, variant: str, case: Case) -> Case:
        return self.counterparts.get(variant, {}).get(case.id, case)

    def step_for(self, variant: str) -> ModelStep | None:
        """Return the step in terms of the cases that this variant measures."""
        counterparts = self.counterparts.get(variant, {})
        return self.step and self.step.with_ids({case_id: case.id for case_id, case in counterparts.items()})

    def dropped_notes(self) -> list[str]:
        return [f"dropped {plural(count, 'combination')}: {reason}" for reason, count in self.dropped.items()]

    def warnings(self) -> list[str]:
        """Return a warning wherever a workload is not what its author probably meant."""
        return list(dict.fromkeys(warning for case in self.cases for warning in case.benchmark.warnings(case)))
