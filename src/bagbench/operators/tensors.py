"""From numpy inputs to tensors on the case's device."""

from typing import Any

import torch
from numpy.typing import NDArray


def to_tensor(array: NDArray[Any], dtype: str, device: str) -> torch.Tensor:
    """Always a copy, so that the memory has torch's own alignment."""
    return torch.empty(array.shape, dtype=getattr(torch, dtype), device=device).copy_(torch.from_numpy(array))


def tiled(tile: NDArray[Any], rows: int, dtype: str, device: str) -> torch.Tensor:
    """A matrix of `rows` rows that repeats `tile`."""
    source = to_tensor(tile, dtype, device)
    matrix = source.new_empty((rows, source.shape[1]))
    repeats, rest = divmod(rows, len(source))
    matrix.narrow(0, 0, rows - rest).view(repeats, *source.shape).copy_(source)
    matrix.narrow(0, rows - rest, rest).copy_(source.narrow(0, 0, rest))
    return matrix
