"""Tells a hunt which cases on tables should cost the same, and how to get round a cliff."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType

from bagbench.model.axis import Axis
from bagbench.model.hunting_guide import HuntingGuide, Relation, differing_axes, larger_along, next_round_size
from bagbench.model.parameters import Parameters, Point
from bagbench.suites.embeddings.axes import AXES, ITEM_BYTES
from bagbench.units import listed

# Putting one of these axes back to its default gives the same results, and this is how a user does it.
_WAYS_ROUND = {
    "table_layout": "make the table contiguous once, with .contiguous()",
    "grad_layout": "have the next layer return a contiguous gradient",
    "padding_idx": "leave out padding_idx if no id is padding",
    "index_dtype": "give the ids and offsets as {index_dtype}",
    "input_2d": "give the ids flat, with offsets",
    "ids_shape": "flatten the ids",
    "include_last_offset": "set include_last_offset={include_last_offset}, with offsets to match",
    "api": "call the function in place of the module",
    "threads": "use one thread",
    "impl": "gather the rows with index_select, and pool them by hand",
}
# At their defaults, these axes give a case that moves at least as many bytes.
_SAME_WORK = (
    *("table_layout", "grad_layout", "index_dtype", "input_2d", "ids_shape", "include_last_offset", "api", "threads"),
    *("mode", "lengths", "empty_bags", "distribution", "deterministic", "inference"),
)
_OF_THE_IDS = ("distribution", "hot_share", "hot_ids", "padding_share", "lengths")
_OF_THE_CALLER = ("optimizer", "fused", "coalesce", "grad_layout")
_TRADE = 4  # A choice: one size shrinks by this factor while another grows by it.
_VECTOR = 16  # AVX-512 holds this many float32 values.


def _plainer(case: Parameters) -> Iterator[Point]:
    for axis in _SAME_WORK:
        if axis in case:
            yield {axis: AXES[axis].default}
    if "padding_idx" in case:
        yield {"padding_idx": None, "padding_share": None}
    if case.get("per_sample_weights") == "fixed":
        yield {"per_sample_weights": "none"}
    yield {"hot_share": 0.0, "hot_ids": 1}
    yield {"dtype": "float32", "dim": case["dim"] * max(ITEM_BYTES[case["dtype"]] // ITEM_BYTES["float32"], 1)}


def _less_usual(case: Parameters) -> Iterator[Point]:
    """A cliff can also lie at the default of an axis."""
    yield {"index_dtype": "int32"}
    if "include_last_offset" in case and not case["input_2d"]:
        yield {"include_last_offset": True}
    if case.get("mode") == "sum" and case.get("per_sample_weights") == "none":
        yield {"mode": "mean"}


def _wider_rows(case: Parameters) -> Iterator[Point]:
    yield {"dim": math.ceil(next_round_size(case["dim"]) / _VECTOR) * _VECTOR}


def _narrower_rows(case: Parameters) -> Iterator[Point]:
    """More lookups of narrower rows move the same bytes, and have more ids to handle."""
    count = "bags" if "bags" in case else "lookups"
    dim = math.ceil(case["dim"] / _TRADE)
    yield {"dim": dim, "rows": _TRADE * case["rows"], count: _TRADE * case[count]}


def _shorter_bags(case: Parameters) -> Iterator[Point]:
    yield {"bag_size": math.ceil(case["bag_size"] / _TRADE), "bags": _TRADE * case["bags"]}


def _by_hand(case: Parameters) -> Iterator[Point]:
    if case["impl"] == "eager":
        yield {"impl": "index_select"}


class TableGuide(HuntingGuide):
    start = MappingProxyType({"rows": 1000, "dim": 64, "lookups": 1024, "bags": 64, "bag_size": 16})
    hidden_from_kernels = frozenset({*_OF_THE_IDS, *_OF_THE_CALLER})

    def relations(self, axes: Mapping[str, Axis]) -> list[Relation]:
        """The first relation tests many axes at once, so it gets the most cases."""
        relations = [
            Relation("plainer", _plainer, weight=5.0),
            Relation("less usual", _less_usual),
            Relation("by hand", _by_hand),
        ]
        relations += [Relation("wider rows", _wider_rows, weight=2.0), Relation("narrower rows", _narrower_rows)]
        relations += [larger_along(axis) for axis in ("rows", "lookups", "bags", "bag_size") if axis in axes]
        if "bags" in axes:
            relations.append(Relation("shorter bags", _shorter_bags))
        return relations

    def way_round(self, case: Parameters, against: Parameters) -> str | None:
        axes = [axis for axis in differing_axes(case, against) if axis != "padding_share"]
        if not set(axes) <= _WAYS_ROUND.keys():
            return None
        return listed([_WAYS_ROUND[axis].format(**against) for axis in axes], "and")

    def table_bytes(self, case: Parameters) -> int:
        sizes = [case["rows"], case["dim"], case.get("tables", 1)]
        if not all(isinstance(size, int) for size in sizes):
            return 0
        return int(math.prod(sizes) * ITEM_BYTES[case["dtype"]])

    def with_table_of(self, case: Parameters, size: float) -> Point:
        table_bytes = self.table_bytes(case)
        return {"rows": math.ceil(case["rows"] * size / table_bytes)} if table_bytes else {}

    def general_form(self, case: Point) -> Point:
        as_bags = {"op": "embedding_bag", "include_last_offset": True}
        if case["op"] == "sparse_lengths_sum":
            return as_bags
        if case["op"] == "sparse_lengths_weighted_sum":
            return as_bags | {"per_sample_weights": "learned" if case["grad_on_weights"] else "fixed"}
        return {}
