"""The operator that calls torch.nn.functional.embedding_bag."""

from typing import Any

from bagbench.model.parameters import Parameters
from bagbench.suites.embeddings.axes import BAG_AXES, ONE_TABLE_AXES, TORCH_FUNCTION_AXES, table_axes
from bagbench.suites.embeddings.benchmark import TableBenchmark
from bagbench.suites.embeddings.operator_benchmark import name_if_alike
from bagbench.suites.embeddings.tables import Spec

_FURTHER_AXES = ("mode", "include_last_offset", "input_2d", "per_sample_weights", "frozen")


class _EmbeddingBag(TableBenchmark):
    def operator_benchmark_name(self, case: Parameters) -> str | None:
        name = (
            "embeddingbag_embeddingbags{rows}_dim{dim}_mode{mode}_input_size{bag_size}_offset0_sparse{sparse}"
            "_include_last_offset{include_last_offset}_{device}"
        )
        # operator_benchmark's offsets are [0, lookups]: one bag with include_last_offset, and else a second, empty one.
        offsets = {"bags": 1, "include_last_offset": True} if case["bags"] == 1 else {"bags": 2, "empty_bags": 0.5}
        return name_if_alike(case, name, **offsets, **{axis: case[axis] for axis in ("bag_size", "mode", "sparse")})

    def script_lines(self, case: Spec) -> list[str]:
        from bagbench.suites.embeddings.reproducers.one_table import embedding_bag_script

        return embedding_bag_script(case)


@_EmbeddingBag.declare(**table_axes(*BAG_AXES, *ONE_TABLE_AXES, *TORCH_FUNCTION_AXES, *_FURTHER_AXES))
def embedding_bag(case: Spec) -> Any:
    import numpy as np
    import torch.nn.functional as F

    from bagbench.suites.embeddings.timed.kernels import kernel_for, rare_options
    from bagbench.suites.embeddings.timed.one_table import OneTable

    lookups = OneTable(case)
    options = rare_options(case)
    table = lookups.table
    batches = lookups.batches
    mode = case["mode"]
    sparse = case["sparse"]
    has_last_offset = case["include_last_offset"]
    padding = case["padding_idx"]
    if case["input_2d"]:
        batches = batches.view(-1, case["bags"], case["bag_size"])
        offsets = None
    else:
        edges = np.concatenate([[0], np.cumsum(lookups.inputs[0].lengths)])
        offsets = lookups.index_tensor(edges if has_last_offset else edges[:-1])
    weights = None
    if case["per_sample_weights"] != "none":
        weights = lookups.weigh(case["per_sample_weights"] == "learned", batches.shape[1:])
    if case["api"] == "module":
        kernel = kernel_for(
            case, lookups.module("EmbeddingBag", mode=mode, include_last_offset=has_last_offset, **options)
        )
    else:
        kernel = kernel_for(case, F.embedding_bag)

    # The usual call has its own closure, because unpacking a dict would add several percent to the smallest ones.
    def forward_on(kernel: Any, ids: Any) -> Any:
        if case["api"] == "module":
            return lambda: kernel(ids, offsets, weights)
        if options or weights is not None:
            usual = {"mode": mode, "sparse": sparse, "include_last_offset": has_last_offset, "padding_idx": padding}
            all_options = {**usual, **options, "per_sample_weights": weights}
            return lambda: kernel(ids, table, offsets, **all_options)
        return lambda: kernel(
            ids, table, offsets, mode=mode, sparse=sparse, include_last_offset=has_last_offset, padding_idx=padding
        )

    ids_of_batches = batches.unbind()
    return lookups.timing(lambda kernel: [forward_on(kernel, ids) for ids in ids_of_batches], kernel)
