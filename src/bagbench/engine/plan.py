"""A plan says what a command measures. It does not change once the command has begun."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from bagbench.engine.least_work_library import LeastWorkLibrary
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant


class Grouping(Enum):
    """A grouping says which subjects are held together and take turns."""

    SIDES = auto()  # One case on every variant.
    FAMILIES = auto()  # The cases that a reader will compare, on one variant.
    IN_ORDER = auto()  # As many consecutive cases as fit in memory, on one variant.


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    variants: Sequence[Variant]
    settings: Settings  # `settings.processes` counts the passes that are certain. A stopping rule may add more.
    grouping: Grouping = Grouping.SIDES
    # IN_ORDER groups only the cases of one section. The keys are their ids.
    sections: Mapping[str, str] = field(default_factory=dict)
    limit_library: LeastWorkLibrary | None = None  # With one, each case takes turns with its least work.

    @property
    def has_reference_builds(self) -> bool:
        return any(variant.is_reference for variant in self.variants)

    @property
    def is_comparison(self) -> bool:
        """Tell whether a case is worthless unless every variant has a time for it."""
        return len(self.variants) > 1 and not self.has_reference_builds
