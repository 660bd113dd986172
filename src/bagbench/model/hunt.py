"""The records of a hunt, which searches for cases whose time stands out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from bagbench.model.environment import Environment
from bagbench.model.finding import Finding
from bagbench.model.values import Value
from bagbench.model.variant import Variant


class Question(Enum):
    BUILDS = auto()  # Where is the new build slower, faster or wrong?
    KERNEL = auto()  # The sides differ in an axis, such as `impl`. Where does the new one win?
    CLIFFS = auto()  # Where is one build much slower than it should be?


@dataclass(frozen=True)
class Reach:
    """How far the search of one operator came."""

    timed: int  # The drawn cases that were timed. Those that traced a suspect do not count.
    largest_sizes: Mapping[str, int]
    missed_values: Mapping[str, Sequence[Value]]  # No timed case had these listed values.
    is_exhausted: bool  # The draws had stopped finding new cases.


@dataclass(frozen=True)
class Dispatch:
    """A condition under which the new side wins, and its record on cases that it was not fitted to."""

    op: str
    expression: str  # Python, in the names of the axes.
    right: int
    judged: int  # The cases that were no tie.
    wins: int  # The new side won this many of the judged cases.
    ties: int


@dataclass(frozen=True)
class HuntResult:
    question: Question
    findings: Sequence[Finding]
    suspects: Sequence[Finding]  # A suspect was neither confirmed nor cleared.
    tried: int
    reach: Mapping[str, Reach]  # The keys are operators.
    seed: int
    threshold: float
    sides: tuple[Variant, Variant]  # The base comes first. A hunt for cliffs has one build on both sides.
    environments: tuple[Environment, Environment]
    seconds: float
    seconds_beyond_cache: float  # Screening took this long on tables that are larger than the CPU's cache.
    untraced: int = 0  # So many more cases looked slower in screening, and were not followed up.
    dispatches: Sequence[Dispatch] = ()
    was_interrupted: bool = False
    warnings: Sequence[str] = field(default_factory=list)

    @property
    def has_base_build(self) -> bool:
        return self.question is Question.BUILDS
