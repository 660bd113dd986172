"""What a benchmark tells a hunt: where to start, and which cases should be no slower than which others."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from bagbench.model.axis import Axis
from bagbench.model.parameters import Parameters, Point


class Relation(NamedTuple):
    """A case should be no slower than the one that these changes make of it. Each change is valid by itself."""

    name: str
    changes: Callable[[Parameters], Iterator[Point]]
    weight: float = 1.0  # A hunt tries a relation in proportion to this.


def next_round_size(size: int) -> int:
    """Return the next of 2, 3, 4, 6, 8, 12 and so on. Code is tuned for such sizes, and they add little work."""
    power = 1 << size.bit_length()
    return 3 * power // 4 if 3 * power // 4 > size else power


def _larger(axis: str, case: Parameters) -> Iterator[Point]:
    if case[axis] > 0:
        yield {axis: next_round_size(case[axis])}


def larger_along(axis: str) -> Relation:
    return Relation(f"larger {axis}", partial(_larger, axis))


def _with_one_thread(case: Parameters) -> Iterator[Point]:
    yield {"threads": 1}


class HuntingGuide:
    """The plain guide suits any benchmark. A suite's guide says more."""

    # At these sizes a case is quick to check, and yet its work outweighs the call's cost.
    start: Mapping[str, int] = {}
    hidden_from_kernels: frozenset[str] = frozenset()  # A call's arguments do not show these axes at a glance.

    def relations(self, axes: Mapping[str, Axis]) -> list[Relation]:
        sizes = [name for name, axis in axes.items() if axis.is_size and axis.space]
        return [Relation("one thread", _with_one_thread), *map(larger_along, sizes)]

    def way_round(self, case: Parameters, against: Parameters) -> str | None:
        """Say how to turn the case into the other one, if that gives the same results."""
        return "use one thread" if differing_axes(case, against) == ["threads"] else None

    def table_bytes(self, case: Parameters) -> int:
        """Return the size of the data that may outgrow the cache, or 0 if it is unknown."""
        return 0

    def with_table_of(self, case: Parameters, size: float) -> Point:
        """Return the changes that give the case about `size` bytes of such data."""
        return {}

    def general_form(self, case: Point) -> Point:
        """Return the changes, `op` among them, with which a more general operator does the same work, if one does."""
        return {}


def differing_axes(case: Parameters, other: Parameters) -> list[str]:
    return [axis for axis, value in case.items() if other.get(axis) != value]
