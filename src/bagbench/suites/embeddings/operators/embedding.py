"""The operator that calls torch.nn.functional.embedding."""

from typing import Any

from bagbench.model.parameters import Parameters
from bagbench.suites.embeddings.axes import ONE_TABLE_AXES, TORCH_FUNCTION_AXES, table_axes
from bagbench.suites.embeddings.benchmark import TableBenchmark
from bagbench.suites.embeddings.operator_benchmark import name_if_alike
from bagbench.suites.embeddings.tables import Spec


class _Embedding(TableBenchmark):
    def operator_benchmark_name(self, case: Parameters) -> str | None:
        name = "embedding_num_embeddings{rows}_embedding_dim{dim}_input_size{lookups}_{device}"
        return name_if_alike(case, name, lookups=case["lookups"])

    def script_lines(self, case: Spec) -> list[str] | None:
        from bagbench.suites.embeddings.reproducers.one_table import embedding_script

        return embedding_script(case)


@_Embedding.declare(**table_axes(*ONE_TABLE_AXES, *TORCH_FUNCTION_AXES, "lookups", "ids_shape"))
def embedding(case: Spec) -> Any:
    import torch.nn.functional as F

    from bagbench.suites.embeddings.timed.kernels import kernel_for, rare_options
    from bagbench.suites.embeddings.timed.one_table import OneTable

    lookups = OneTable(case)
    options = rare_options(case)
    table = lookups.table
    batches = lookups.batches
    padding = case["padding_idx"]
    sparse = case["sparse"]
    if case["ids_shape"] is not None:
        batches = batches.view(-1, *case["ids_shape"])
    if case["api"] == "module":
        kernel = kernel_for(case, lookups.module("Embedding", **options))
    else:
        kernel = kernel_for(case, F.embedding)

    # Each call is a closure, because a partial would add several percent to the smallest calls.
    def forward_on(kernel: Any, ids: Any) -> Any:
        if case["api"] == "module":
            return lambda: kernel(ids)
        if options:
            return lambda: kernel(ids, table, padding, sparse=sparse, **options)
        if padding is None and not sparse:
            return lambda: kernel(ids, table)
        return lambda: kernel(ids, table, padding, sparse=sparse)

    ids_of_batches = batches.unbind()
    return lookups.timing(lambda kernel: [forward_on(kernel, ids) for ids in ids_of_batches], kernel)
