"""A layer of torch's row-wise int8 and int4 EmbeddingBag, which has only a forward pass."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.timed.layers.base import Forward, Layer, LayerSpec, Tensors, lookup_weights
from bagbench.suites.embeddings.timed.tensors import tiled


def _unpack(packed: torch.Tensor, bits: int) -> torch.Tensor:
    """Decode packed rows. Each ends with its scale and its minimum: two float32 for 8 bits, two float16 for 4."""
    rows = packed.cpu().numpy()
    trailer_bytes, float_type = (8, "<f4") if bits == 8 else (4, "<f2")
    codes = rows[:, :-trailer_bytes]
    trailer = rows[:, -trailer_bytes:].copy().view(float_type).astype(np.float64)
    scale, minimum = np.hsplit(trailer, 2)
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(rows), 2 * codes.shape[1])
    return torch.from_numpy(codes * scale + minimum)


class QuantizedLayer(Layer):
    def __init__(self, spec: LayerSpec, bits: int) -> None:
        if (
            any(table.mode != "sum" for table in spec.tables)
            or spec.dtype != "float32"
            or (bits == 4 and any(t.tile.shape[1] % 2 for t in spec.tables))
        ):
            raise NotImplementedError("quantized tables take mode sum and dtype float32, and int4 an even dim")
        for table in spec.tables:
            # The CUDA kernels read a row in words of 32 bits.
            if table.device != "cpu" and table.tile.shape[1] % (32 // bits):
                raise NotImplementedError(f"on CUDA, int{bits} needs a dim that {32 // bits} divides")
        super().__init__(spec, "float32")
        self.bits = bits
        name = "byte" if bits == 8 else "4bit"
        self._lookup = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
        pack = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")
        tiles = [pack(torch.from_numpy(table.tile)) for table in spec.tables]
        for packed, table in zip(tiles, spec.tables, strict=True):
            step = np.ptp(table.tile, axis=1, keepdims=True) / (2**bits - 1)
            # Beyond half a step, the slack allows for a scale and a minimum that are rounded to float16.
            tolerance = 0.6 * step + 2e-3 * np.abs(table.tile).max() + 1e-6
            if not (np.abs(_unpack(packed, bits).numpy() - table.tile) <= tolerance).all():
                raise WrongResult("packing moved a value by more than half a step")
        self.tiles = [packed.numpy() for packed in tiles]
        self.unpack = partial(_unpack, bits=bits)
        self.tables = [
            tiled(tile, table.rows, "uint8", table.device) for tile, table in zip(self.tiles, spec.tables, strict=True)
        ]

    def _forward(self, ids: Tensors, lengths: Tensors, lookups_weights: Tensors) -> list[torch.Tensor]:
        weights = lookup_weights(self.row_weights, ids) if self.row_weights else lookups_weights
        return [
            self._lookup(
                table,
                ids[number],
                F.pad(lengths[number].cumsum(0, dtype=ids[number].dtype), (1, 0)),
                per_sample_weights=weights[number] if weights else None,
                include_last_offset=True,
            )
            for number, table in enumerate(self.tables)
        ]

    def bind(self, batches: Sequence[Tensors], lengths: Tensors, weights: Tensors = ()) -> list[Forward]:
        return [partial(self._forward, ids, lengths, weights) for ids in batches]
