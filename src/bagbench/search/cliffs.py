"""Turns a benchmark's relations into opponents: for each point, a case that should be no faster."""

from dataclasses import dataclass, replace

from bagbench.model.case import Case
from bagbench.model.hunting_guide import Relation
from bagbench.model.parameters import Point
from bagbench.search.probing import ChangeProbe
from bagbench.search.space import CaseSpace
from bagbench.search.terrain import Ground


@dataclass(frozen=True, eq=False)
class Twin:
    """The opponent that one relation gives."""

    space: CaseSpace
    relation: Relation
    axes: frozenset[str] | None = None  # Only the changes of these axes are made. None means all.

    def _is_allowed(self, change: Point) -> bool:
        """An axis that the user gave keeps to the given values, on both sides."""
        values = self.space.values
        return all(name not in values or value in values[name] for name, value in change.items())

    def changes(self, point: Point) -> list[Point]:
        case = self.space.valid_case(point)
        if case is None:
            return []
        changes = [change for change in self.relation.changes(case) if self.axes is None or change.keys() <= self.axes]
        return [
            change
            for change in changes
            if self._is_allowed(change) and any(case[name] != value for name, value in change.items())
        ]

    def __call__(self, point: Point) -> Case | None:
        twin = None
        for change in self.changes(point):
            if changed := self.space.case(point | change):
                point = point | change
                twin = changed
        return twin


def twins_of(ground: Ground) -> list[Twin]:
    return [Twin(ground.space, relation) for relation in ground.guide.relations(ground.space.benchmark.axes)]


def nearest_twin(probe: ChangeProbe, twin: Twin, point: Point) -> Twin:
    """Leave out each change that the cliff does not need, so that the two cases differ in its cause alone."""
    needed = twin.changes(point)
    for change in list(needed):
        others = [other for other in needed if other is not change]
        nearer = replace(twin, axes=frozenset().union(*others))
        if nearer(point) and probe.against(nearer).surely_shows(point):
            needed = others
    return replace(twin, axes=frozenset().union(*needed))
