"""Turns a benchmark's relations into opponents: for each point, a case that should be no faster."""

from collections.abc import Iterable
from dataclasses import dataclass

from bagbench.model.case import Case
from bagbench.model.hunting_guide import Relation
from bagbench.model.parameters import Point
from bagbench.search.probing import Probe
from bagbench.search.space import CaseSpace
from bagbench.search.terrain import Ground


@dataclass(frozen=True, eq=False)
class Twin:
    """The opponent that one relation gives. It leaves out the changes in `without`."""

    space: CaseSpace
    relation: Relation
    without: tuple[Point, ...] = ()

    def _is_allowed(self, change: Point) -> bool:
        """An axis that the user gave keeps to the given values, on both sides."""
        values = self.space.values
        return all(name not in values or value in values[name] for name, value in change.items())

    def changes(self, point: Point) -> list[Point]:
        case = self.space.valid_case(point)
        if case is None:
            return []
        changes = [change for change in self.relation.changes(case) if change not in self.without]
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


def nearest_twin(probe: Probe, twin: Twin, point: Point) -> Twin:
    """Leave out each change that the cliff does not need, so that the two cases differ in its cause alone."""
    changes: Iterable[Point] = twin.changes(point)
    for change in changes:
        nearer = Twin(twin.space, twin.relation, (*twin.without, change))
        if nearer(point) and probe.against(nearer).surely_shows(point):
            twin = nearer
    return twin
