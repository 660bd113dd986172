"""DLRM's whole embedding layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bagbench.model.axis import Axis
from bagbench.model.operator import Footprint, Operator
from bagbench.model.parameters import Parameters, Point
from bagbench.model.ranks import ranks_on_this_host
from bagbench.model.script import Script
from bagbench.suites.embeddings.axes import BAG_AXES, PER_TABLE_AXES, table_axes
from bagbench.suites.embeddings.benchmark import TableBenchmark, spec_of, whole_layer
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.values import one_for_each_table

_PROCESS_BYTES = 300 * 10**6  # A choice: about what a process holds once it has imported torch.


def _layer_axes() -> dict[str, Axis]:
    axes = table_axes(
        *BAG_AXES, "tables", "mode", "weighted_pooling", "optimizer", "fused", "frozen", "devices", "ranks", "placement"
    )
    for name in PER_TABLE_AXES:
        axes[name] = replace(axes[name], read=one_for_each_table(axes[name].read))
    axes["mode"] = replace(axes["mode"], always_in_id=False)  # A layer's ids were released without the mode.
    return axes


class _Dlrm(TableBenchmark):
    def why_not_this_operator(self, case: Parameters) -> str | None:
        if any(isinstance(case[axis], tuple) and len(case[axis]) != case["tables"] for axis in PER_TABLE_AXES):
            return "a list of rows, dim, bag_size or mode needs one entry for each table"
        most_devices = case["tables"] if case.on_cuda else 1
        if case["devices"] > most_devices:
            return "several devices need CUDA, and a table for each"
        if case["ranks"] > 1 and (case["devices"] > 1 or case["impl"] != "eager" or case["flush_l2"]):
            return "each of several ranks has one device, is eager, and does not flush the cache"
        rank_of = case["placement"]
        if isinstance(rank_of, tuple) and (len(rank_of) != case["tables"] or max(rank_of) >= case["ranks"]):
            return "a placement needs one of the ranks for each table"
        return None

    def unused_axes(self, parameters: Point) -> tuple[str, ...]:
        unused = ["placement"] if parameters.get("ranks", 1) == 1 else []
        if "fused" in super().unused_axes(parameters):
            unused.append("fused")
        return tuple(unused)

    def ranks(self, case: Parameters) -> int:
        return int(case["ranks"])

    def devices(self, case: Parameters) -> list[str]:
        return super().devices(case)[: ranks_on_this_host(case["ranks"]) * case["devices"]]

    def footprint(self, case: Parameters) -> Footprint:
        """A host holds its own ranks' share, and each further rank imports torch."""
        whole = super().footprint(case)
        local_ranks = ranks_on_this_host(case["ranks"])
        return replace(
            whole,
            resident=whole.resident * local_ranks // case["ranks"],
            per_call=whole.per_call * local_ranks // case["ranks"],
            host=local_ranks * whole.host + (local_ranks - 1) * _PROCESS_BYTES,
        )

    def script(self, case: Parameters) -> Script | None:
        return None if case["ranks"] > 1 else super().script(case)

    def script_lines(self, case: Spec) -> list[str]:
        from bagbench.suites.embeddings.reproducers.many_tables import layer_script

        return layer_script(case)

    def build(self, case: Parameters, functions: Mapping[str, Any]) -> Operator:
        if case["ranks"] == 1:
            return super().build(case, functions)
        from bagbench.suites.embeddings.sharded.operator import ShardedLayer

        return ShardedLayer(spec_of(case))


@_Dlrm.declare(**_layer_axes())
def dlrm(case: Spec) -> Any:
    return whole_layer(case)
