"""A proposal is a change to a table that may be worth making. A suite proposes, and `advise` measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bagbench.model.case import Case
from bagbench.model.parameters import Point


class AdvisedTable(NamedTuple):
    """What a suite is told of a table."""

    case: Case  # The case that does the most of the table's work.
    is_tied: bool
    unexpressed: Sequence[str]  # What the table's optimizer does, and its cases do not.
    cores: int  # The cores that this machine offers.


@dataclass(frozen=True)
class Proposal:
    title: str
    values_for: Callable[[Case], Point]  # Given one of the table's cases, it returns the axes to change.
    line: str  # The line of PyTorch that makes the change.
    differs: str = ""  # How the results change. It is empty if they stay the same, apart from rounding.
    suits: Callable[[Case], bool] = lambda case: True  # Whether it can still be made once others have changed a case.
    joins: "tuple[Proposal, ...]" = ()  # The single proposals that it makes together, if there are several.

    @property
    def parts(self) -> "tuple[Proposal, ...]":
        return self.joins or (self,)

    def applied_to(self, case: Case) -> Case:
        return case.with_values(**self.values_for(case))

    def joined_with(self, other: "Proposal") -> "Proposal":
        return Proposal(
            f"{self.title} + {other.title}",
            lambda case: self.values_for(case) | other.values_for(case),
            f"{self.line}\n{other.line}",
            " ".join(filter(None, [self.differs, other.differs])),
            lambda case: self.suits(case) and other.suits(case),
            self.parts + other.parts,
        )
