"""Builds BucketWeighted's calls, alone and as the weights of a weighted sum."""

from functools import partial
from typing import Any

import numpy as np
import torch

from bagbench.functional import _bucketize, _pool, index_hash
from bagbench.model.operator import Call
from bagbench.suites.embeddings.inputs.buckets import Scores, draw_scores, selected_entries
from bagbench.suites.embeddings.inputs.lookup import Lookup
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.kernels import compiled, stand_in
from bagbench.suites.embeddings.timed.lookups import Lookups, Scale
from bagbench.suites.embeddings.timed.one_table import OneTable
from bagbench.suites.embeddings.timed.tensors import to_tensor


def bucket_weights(
    values: torch.Tensor, vector: torch.Tensor, boundaries: torch.Tensor | None, hash_buckets: bool
) -> torch.Tensor:
    buckets = values.to(torch.int32) if boundaries is None else _bucketize(values, boundaries)
    return vector[index_hash(buckets, 0, len(vector)) if hash_buckets else buckets]


def _weighted_sum(
    table: torch.Tensor, ids: torch.Tensor, lengths: torch.Tensor, sparse: bool, kernel: Any, *arguments: Any
) -> torch.Tensor:
    return _pool(table, ids, lengths, "sum", bucket_weights(*arguments), sparse, kernel)


def _arguments(case: Spec, scores: Scores) -> tuple[Any, ...]:
    """Build the arguments of `bucket_weights`."""
    vector = to_tensor(scores.vector, case["dtype"], case["device"]).requires_grad_(not case["inference"])
    boundaries = None if scores.boundaries is None else to_tensor(scores.boundaries, "float32", case["device"])
    return to_tensor(scores.values, scores.values.dtype.name, case["device"]), vector, boundaries, case["hash_buckets"]


class BucketWeights(Lookups):
    """To the check, the vector is a table of one column, and the entries that the values select are its ids."""

    def __init__(self, case: Spec) -> None:
        super().__init__(case)
        scores = draw_scores(case)
        arguments = _arguments(case, scores)
        entries = selected_entries(scores, case["hash_buckets"])
        self.inputs = [Lookup(entries[None], np.ones_like(entries), scores.vector, scores.vector, scores.grad_output)]
        self.tables = [arguments[1]]
        self.other_arrays = scores.arrays()
        self.grad_output = to_tensor(scores.grad_output, case["dtype"], case["device"])
        weigh = compiled(bucket_weights) if case["impl"] == "compile" else bucket_weights
        self.timing(lambda _: [partial(weigh, *arguments)], kernel=None)


def weighted_sums(case: Spec) -> Lookups:
    lookups = OneTable(case)
    scores = draw_scores(case)
    arguments = _arguments(case, scores)
    entries = selected_entries(scores, case["hash_buckets"])
    lookups.scales = [Scale(arguments[1], scores.vector, lambda ids: entries)]
    lookups.other_arrays = scores.arrays()
    lengths = to_tensor(lookups.inputs[0].lengths, "int32", case["device"])
    weighted_sum = compiled(_weighted_sum) if case["impl"] == "compile" else _weighted_sum
    batches = lookups.batches.unbind()
    table = lookups.table

    def bind(kernel: Any) -> list[Call]:
        return [partial(weighted_sum, table, ids, lengths, case["sparse"], kernel, *arguments) for ids in batches]

    return lookups.timing(bind, stand_in(case))
