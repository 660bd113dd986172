"""Builds a whole layer, for `dlrm` and for one-table cases under an implementation that needs layers."""

import math
from functools import partial
from typing import Any

import numpy as np

from bagbench.model.operator import Call
from bagbench.suites.embeddings.counts import layer_tables
from bagbench.suites.embeddings.inputs.lookup import TILE_ROWS, draw_lookup
from bagbench.suites.embeddings.tables import Spec, row_count
from bagbench.suites.embeddings.timed.kernels import stand_in
from bagbench.suites.embeddings.timed.layers.base import Layer, LayerSpec, TableSpec
from bagbench.suites.embeddings.timed.layers.eager import EagerLayer
from bagbench.suites.embeddings.timed.layers.fbgemm import FbgemmLayer
from bagbench.suites.embeddings.timed.layers.quantized import QuantizedLayer
from bagbench.suites.embeddings.timed.lookups import Lookups, Scale
from bagbench.suites.embeddings.timed.rates import TIMED_RATE, epsilon_for
from bagbench.suites.embeddings.timed.tensors import tiled, to_tensor

# A layer of another implementation is timed only where these axes of a single table have these values.
_PLAIN_TABLE = {
    "padding_idx": None,
    "max_norm": None,
    "scale_grad_by_freq": False,
    "per_sample_weights": "none",
    "grad_on_weights": False,
    "coalesce": False,
    "table_layout": "contiguous",
    "grad_layout": "contiguous",
}


def _layer(case: Spec, tables: list[TableSpec]) -> Layer:
    is_quantized = case["impl"] in ("int8", "int4")
    spec = LayerSpec(
        tables,
        dtype=case["dtype"],
        sparse=case["sparse"],
        trainable=not case["inference"] and not is_quantized,
        frozen=case.get("frozen", False),
        weighted_pooling=case.get("weighted_pooling", "none"),
        optimizer=case.get("optimizer", "sgd") if case["phase"] == "step" else None,
        fused=case.get("fused", False),
        epsilon=epsilon_for("float32" if case["impl"] == "fbgemm" else case["dtype"]),
    )
    if case["impl"] in ("int8", "int4"):
        return QuantizedLayer(spec, bits=int(case["impl"][3:]))
    if case["impl"] == "fbgemm":
        return FbgemmLayer(spec)
    return EagerLayer(spec, case["impl"] == "compile")


class ManyTables(Lookups):
    def __init__(self, case: Spec) -> None:
        super().__init__(case)
        if "bags" not in case:
            raise NotImplementedError(f"{case['impl']} is timed on bags")
        if unusual := [axis for axis, value in _PLAIN_TABLE.items() if case.get(axis, value) != value]:
            raise NotImplementedError(f"{case['impl']} is timed without {' or '.join(unusual)}")
        tables = layer_tables(case)
        self.inputs = [draw_lookup(table) for table in tables]
        placed = [(lookup, table["device"]) for lookup, table in zip(self.inputs, tables, strict=True)]
        specs = []
        for table, (lookup, device) in zip(tables, placed, strict=True):
            # DLRM initialises its tables at this scale.
            scale = np.float32(math.sqrt(1 / row_count(table)) if "tables" in case else 1)
            specs.append(TableSpec(row_count(table), lookup.table_tile * scale, device, table.get("mode", "sum")))
        self.layer = layer = _layer(case, specs)
        self.tables = layer.tables
        self.optimizers = layer.optimizers
        weights = []
        ids = [to_tensor(lookup.ids, case["index_dtype"], device).unbind() for lookup, device in placed]
        lengths = [to_tensor(lookup.lengths, "int32", device) for lookup, device in placed]
        if "grad_on_weights" in case:
            self.scales = [
                Scale(to_tensor(lookup.weights, "float32", device), lookup.weights) for lookup, device in placed
            ]
            weights = [scale.tensor for scale in self.scales]
        else:
            is_updated = bool(layer.learned_weights) and case["phase"] == "step"
            self.scales = [
                Scale(vector, np.ones(TILE_ROWS), lambda ids: ids, is_updated) for vector in layer.row_weights
            ]
        gradients = [tiled(lookup.grad_tile, case["bags"], layer.output_dtype, device) for lookup, device in placed]
        self.grad_output = layer.join(gradients)
        layer.set_rate(TIMED_RATE)
        batches = list(zip(*ids, strict=True))

        def bind(kernel: Any) -> list[Call]:
            layer.kernel = kernel
            return layer.bind(batches, lengths, weights)

        self.timing(bind, stand_in(case))

    def steps(self) -> list[Call]:
        layer = self.layer
        signed = self.grad_output, layer.join([-gradient for gradient in layer.split(self.grad_output)])
        return [partial(layer.step, forward, gradient) for gradient in signed for forward in self.forwards]
