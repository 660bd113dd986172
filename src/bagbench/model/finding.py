"""The records of a search for cases that nobody typed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from bagbench.model.case import Case
from bagbench.model.values import Value

KNOWN_FAULT_WORDS = "Some releases of torch have a fault here"  # A reason may end in these words and the fault's name.


class FindingKind(Enum):
    """The values are the words in files."""

    FAILED = "failed"
    SLOWER = "slower"
    CLIFF = "cliff"
    FASTER = "faster"
    UNSUPPORTED = "unsupported"


class Clause(NamedTuple):
    """What a finding requires of one axis, such as `dim` and "not a multiple of 8", or of a product of sizes."""

    axis: str  # A product or quotient is written as in "bags * bag_size / rows".
    words: str


class Curve(NamedTuple):
    """The screened ratio at each value of one axis. The condition holds at the values in `inside`."""

    axis: str
    ratios: Mapping[Value, float]
    inside: Collection[Value]


class Confirmed(NamedTuple):
    """The figures from fresh processes. The ratio is the finding's case over the one that it is set against."""

    ratio: float
    low: float
    high: float
    base_seconds: float
    new_seconds: float


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    case: Case  # The simplest case that shows it.
    clauses: Sequence[Clause]
    reason: str
    is_repeatable: bool = True  # The simplest case showed it again in a fresh process.
    is_traced: bool = True  # The time sufficed to find which of its axes matter.
    known_fault: str | None = None  # The name of a known fault of torch's, for which no kernel is blamed.
    # The other side is the base build, or else torch's own function beside a kernel. None means that there is none.
    other_side_passes: bool | None = None
    also_in: Collection[str] = ()  # Screening showed the same in these operators.
    against: Case | None = None  # The base's case, or the case that a cliff should have been as fast as.
    confirmed: Confirmed | None = None
    way_round: str | None = None  # How to avoid a cliff and get the same results.
    curves: Sequence[Curve] = ()

    @property
    def other_operators(self) -> list[str]:
        return sorted(set(self.also_in) - {self.case.op})

    @property
    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for clause in self.clauses for axis in re.split(" [*/] ", clause.axis)))

    @property
    def condition(self) -> str:
        if not self.is_repeatable:
            return "only in some calls, or only after other cases"
        everywhere = "in every case that was tried" if self.is_traced else "in at least one case"
        *others, last = [f"{axis} is {words}" for axis, words in self.clauses] or [everywhere]
        words = f"{', '.join(others)}, and {last}" if others else last
        return words if self.is_traced else f"{words} (the time ran out before this was narrowed down)"


@dataclass
class Coverage:
    """What a search of one operator has tried."""

    passed: int = 0
    declined: int = 0
    failed: int = 0
    has_tried_all_boundaries: bool = False
    untried_boundaries: int = 0
    explored_axes: Sequence[str] = ()  # More than one of their values passed.
    right_values: dict[str, str] = field(default_factory=dict)  # For each axis that was varied, the values in words.
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)  # The worst of each `Auditor.errors`.

    @property
    def tried(self) -> int:
        return self.passed + self.declined + self.failed


@dataclass(frozen=True)
class CheckResult:
    findings: Sequence[Finding]
    coverage: Mapping[str, Coverage]  # The keys are operators.
    seed: int
    torch: str
    has_base_build: bool = False
    was_interrupted: bool = False
    warnings: Sequence[str] = ()

    @property
    def tried(self) -> int:
        return sum(coverage.tried for coverage in self.coverage.values())
