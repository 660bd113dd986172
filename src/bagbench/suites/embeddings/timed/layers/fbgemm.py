"""A layer of FBGEMM's table-batched embeddings. Their backward includes the optimizer."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from bagbench.suites.embeddings.timed.layers.base import Forward, Layer, LayerSpec, Tensors, lookup_weights
from bagbench.suites.embeddings.timed.tensors import fill

_OPTIMIZERS = {None: "EXACT_SGD", "sgd": "EXACT_SGD", "adagrad": "EXACT_ADAGRAD", "rwsadagrad": "EXACT_ROWWISE_ADAGRAD"}
_PRECISIONS = {"float32": "FP32", "float16": "FP16"}


def _import_fbgemm() -> Any:
    try:
        return importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    except Exception as error:  # A release for another torch fails in many ways.
        raise NotImplementedError(
            f"fbgemm_gpu does not import ({str(error).splitlines()[0][:120]}); fbgemm 1.n needs torch 2.(n+5)"
        ) from None


class FbgemmLayer(Layer):
    def __init__(self, spec: LayerSpec) -> None:
        devices = {table.device for table in spec.tables}
        mode, *other_modes = {table.mode for table in spec.tables}
        if other_modes or spec.frozen or spec.optimizer not in _OPTIMIZERS:
            raise NotImplementedError("fbgemm is timed with one mode for all tables, and without frozen, adam or adamw")
        self.dims = [table.tile.shape[1] for table in spec.tables]
        if len(devices) > 1 or spec.dtype not in _PRECISIONS or mode == "max" or any(dim % 4 for dim in self.dims):
            raise NotImplementedError(
                "fbgemm takes one device, float32 or float16, sum or mean, and dims that 4 divides"
            )
        tbe = _import_fbgemm()
        super().__init__(spec, "float32")
        (device,) = devices
        place = (tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
        if device != "cpu":
            place = (tbe.EmbeddingLocation.DEVICE, tbe.ComputeDevice.CUDA)
        self.module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(table.rows, dim, *place) for table, dim in zip(spec.tables, self.dims, strict=True)],
            weights_precision=tbe.SparseType[_PRECISIONS[spec.dtype]],
            optimizer=tbe.OptimType[_OPTIMIZERS[spec.optimizer]],
            pooling_mode=tbe.PoolingMode[mode.upper()],
            eps=spec.epsilon,
            stochastic_rounding=False,
            device=torch.device(device),
        ).requires_grad_(spec.trainable)
        self.tables = self.module.split_embedding_weights()
        for weights, table in zip(self.tables, spec.tables, strict=True):
            fill(weights.detach(), table.tile)

    def _with_row_weights(self, ids: Tensors, joined: torch.Tensor, offsets: torch.Tensor) -> Any:
        return self.module(joined, offsets, torch.cat(lookup_weights(self.row_weights, ids)))

    def bind(self, batches: Sequence[Tensors], lengths: Tensors, weights: Tensors = ()) -> list[Forward]:
        """Join the ids and the offsets beforehand, as a data loader would deliver them."""
        offsets = F.pad(torch.cat(list(lengths)).cumsum(0, dtype=batches[0][0].dtype), (1, 0))
        if self.row_weights:
            return [partial(self._with_row_weights, ids, torch.cat(list(ids)), offsets) for ids in batches]
        # Only a case of one table has weights. The check changes them in place, so they are not copied.
        fixed = weights[0] if weights else None
        return [partial(self.module, torch.cat(list(ids)), offsets, fixed) for ids in batches]

    def split(self, output: Any) -> Tensors:
        return list(output.split(self.dims, dim=1))

    def join(self, grad_outputs: Tensors) -> Any:
        return torch.cat(list(grad_outputs), dim=1)

    def accumulators(self) -> Tensors:
        return [] if self.spec.optimizer == "sgd" else [states[0] for states in self.module.split_optimizer_states()]

    def set_rate(self, rate: float) -> None:
        super().set_rate(rate)
        self.module.set_learning_rate(rate)
