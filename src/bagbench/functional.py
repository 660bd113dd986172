"""Provides Caffe2's embedding operators on tensors.

In the sparse-lengths operators, `indices` is cut into consecutive bags whose sizes are `lengths`.
An empty bag gives zeros.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F

__all__ = ["bucketize", "index_hash", "sparse_lengths_mean", "sparse_lengths_sum", "sparse_lengths_weighted_sum"]

_INDEX_TYPES = (torch.int32, torch.int64)


def _validate(table: torch.Tensor, indices: torch.Tensor, lengths: torch.Tensor) -> None:
    """torch lets wrong lengths pass in silence, and on CUDA a wrong index poisons the context."""
    if table.dim() != 2:
        raise ValueError(f"table must have the shape (rows, dim), not {tuple(table.shape)}")
    for name, tensor in (("indices", indices), ("lengths", lengths)):
        if tensor.dim() != 1 or tensor.dtype not in _INDEX_TYPES:
            raise ValueError(f"{name} must be 1-D int32 or int64, not {tensor.dim()}-D {tensor.dtype}")
    if bool((lengths < 0).any()):
        raise ValueError(f"lengths must not be negative, but one is {int(lengths.min())}")
    if (total := int(lengths.sum())) != len(indices):
        raise ValueError(f"lengths add up to {total}, but there are {len(indices)} indices")
    if len(indices):
        for index in map(int, torch.aminmax(indices)):
            if not 0 <= index < len(table):
                raise IndexError(f"index {index} is outside a table of {len(table)} rows")


def _pool(
    table: torch.Tensor,
    indices: torch.Tensor,
    lengths: torch.Tensor,
    mode: str,
    weights: torch.Tensor | None,
    sparse: bool,
    kernel: Callable[..., torch.Tensor] | None = None,
) -> torch.Tensor:
    """Run the operator without its checks, which is what the benchmarks time. `kernel` stands in for embedding_bag."""
    offsets = F.pad(lengths.cumsum(0, dtype=indices.dtype), (1, 0))
    embedding_bag = kernel or F.embedding_bag
    return embedding_bag(
        indices, table, offsets, mode=mode, sparse=sparse, per_sample_weights=weights, include_last_offset=True
    )


def sparse_lengths_sum(
    table: torch.Tensor, indices: torch.Tensor, lengths: torch.Tensor, *, sparse: bool = False
) -> torch.Tensor:
    """Return the sum of each bag's rows. With `sparse`, the table's gradient is a sparse tensor."""
    _validate(table, indices, lengths)
    return _pool(table, indices, lengths, "sum", weights=None, sparse=sparse)


def sparse_lengths_mean(
    table: torch.Tensor, indices: torch.Tensor, lengths: torch.Tensor, *, sparse: bool = False
) -> torch.Tensor:
    """Return the mean of each bag's rows."""
    _validate(table, indices, lengths)
    return _pool(table, indices, lengths, "mean", weights=None, sparse=sparse)


def sparse_lengths_weighted_sum(
    table: torch.Tensor, weights: torch.Tensor, indices: torch.Tensor, lengths: torch.Tensor, *, sparse: bool = False
) -> torch.Tensor:
    """Return the sum of each bag's rows, each scaled by the weight at its position in `indices`."""
    _validate(table, indices, lengths)
    if weights.shape != indices.shape:
        raise ValueError(f"weights must have one entry for each of {len(indices)} indices, not {tuple(weights.shape)}")
    return _pool(table, indices, lengths, "sum", weights, sparse)


def _bucketize(values: torch.Tensor, boundaries: torch.Tensor) -> torch.Tensor:
    return torch.bucketize(values, boundaries, out_int32=True).masked_fill(values.isnan(), 0)


def bucketize(values: torch.Tensor, boundaries: Sequence[float] | torch.Tensor) -> torch.Tensor:
    """Count the boundaries strictly below each float32 value, as int32. NaN gives 0."""
    if values.dtype != torch.float32:
        raise ValueError(f"values must be float32, not {values.dtype}")
    edges = torch.as_tensor(boundaries, dtype=torch.float32, device=values.device)
    if edges.dim() != 1 or bool(edges.isnan().any()) or bool((edges[1:] < edges[:-1]).any()):
        raise ValueError("boundaries must be a flat list of numbers that never decrease")
    return _bucketize(values.contiguous(), edges.contiguous())


def index_hash(indices: torch.Tensor, seed: int, modulo: int) -> torch.Tensor:
    """Hash each id into [0, modulo). The arithmetic wraps at the ids' width, so int32 and int64 differ."""
    if indices.dtype not in _INDEX_TYPES:
        raise ValueError(f"indices must be int32 or int64, not {indices.dtype}")
    bits = 32 if indices.dtype == torch.int32 else 64
    sign_bit = 1 << (bits - 1)
    if not 0 < modulo < sign_bit:
        raise ValueError(f"modulo must be positive and fit {indices.dtype}, but is {modulo}")
    # Both multipliers are those of Caffe2's index_hash_ops.h.
    wrapped_seed = (int(seed) * 0xDEADBEEF + sign_bit) % (1 << bits) - sign_bit
    state = torch.full_like(indices, wrapped_seed)
    for shift in range(0, bits, 8):
        state = state * 65537 + (indices >> shift).to(torch.int8)
    return state.remainder(modulo)
