"""Caffe2's SparseLengthsSum and SparseLengthsWeightedSum. Turning lengths into offsets is timed too."""

from functools import partial
from typing import Any

from bagbench.suites.embeddings.axes import BAG_AXES, ONE_TABLE_AXES, table_axes
from bagbench.suites.embeddings.benchmark import TableBenchmark
from bagbench.suites.embeddings.tables import Spec


class _SparseLengths(TableBenchmark):
    def script_lines(self, case: Spec) -> list[str]:
        from bagbench.suites.embeddings.reproducers.one_table import sparse_lengths_script

        return sparse_lengths_script(case)


def _summed(case: Spec) -> Any:
    from bagbench.functional import _pool
    from bagbench.suites.embeddings.timed.kernels import compiled, stand_in
    from bagbench.suites.embeddings.timed.one_table import OneTable
    from bagbench.suites.embeddings.timed.tensors import to_tensor

    lookups = OneTable(case)
    weights = None
    (inputs,) = lookups.inputs
    if "grad_on_weights" in case:
        weights = lookups.weigh(case["grad_on_weights"], inputs.weights.shape)
    pool = compiled(_pool) if case["impl"] == "compile" else _pool
    lengths = to_tensor(inputs.lengths, "int32", case["device"])
    batches = lookups.batches.unbind()
    table = lookups.table

    def forwards_with(kernel: Any) -> list[Any]:
        return [partial(pool, table, ids, lengths, "sum", weights, case["sparse"], kernel) for ids in batches]

    return lookups.timing(forwards_with, stand_in(case))


@_SparseLengths.declare(**table_axes(*BAG_AXES, *ONE_TABLE_AXES))
def sparse_lengths_sum(case: Spec) -> Any:
    return _summed(case)


@_SparseLengths.declare(**table_axes(*BAG_AXES, *ONE_TABLE_AXES, "grad_on_weights", "frozen"))
def sparse_lengths_weighted_sum(case: Spec) -> Any:
    return _summed(case)
