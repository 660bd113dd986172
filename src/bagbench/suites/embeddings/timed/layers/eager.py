"""DLRM's layer as it is written, with one sparse-lengths-sum for each table and torch's optimizers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from bagbench.functional import _pool
from bagbench.suites.embeddings.timed.kernels import compiled
from bagbench.suites.embeddings.timed.layers.base import Forward, Layer, LayerSpec, Tensors, lookup_weights
from bagbench.suites.embeddings.timed.optimizers import optimizer_for
from bagbench.suites.embeddings.timed.tensors import tiled


def _pool_tables(
    tables: Tensors, ids: Tensors, lengths: Tensors, modes: list[str], row_weights: Tensors, sparse: bool, kernel: Any
) -> list[torch.Tensor]:
    weights = lookup_weights(row_weights, ids) if len(row_weights) else [None] * len(tables)
    return [
        _pool(table, ids[number], lengths[number], modes[number], weights[number], sparse, kernel)
        for number, table in enumerate(tables)
    ]


class EagerLayer(Layer):
    """Under `compile`, forward and backward are compiled, and the optimizer is not."""

    def __init__(self, spec: LayerSpec, compiles: bool = False) -> None:
        super().__init__(spec, spec.dtype)
        self.compiles = compiles
        self.tables = [
            tiled(table.tile, table.rows, spec.dtype, table.device).requires_grad_(spec.trainable and not spec.frozen)
            for table in spec.tables
        ]
        if spec.optimizer and not spec.frozen:
            self.optimizers.append(optimizer_for(spec.optimizer, self.tables, spec.sparse, spec.epsilon, spec.fused))

    def bind(self, batches: Sequence[Tensors], lengths: Tensors, weights: Tensors = ()) -> list[Forward]:
        pool = compiled(_pool_tables) if self.compiles else _pool_tables
        rest = lengths, [table.mode for table in self.spec.tables], self.row_weights, self.spec.sparse, self.kernel
        return [partial(pool, self.tables, ids, *rest) for ids in batches]
