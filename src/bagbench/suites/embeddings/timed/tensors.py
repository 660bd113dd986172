"""Turns numpy inputs into tensors on the case's device."""

from typing import Any

import torch
from numpy.typing import NDArray


def to_tensor(array: NDArray[Any], dtype: str, device: str) -> torch.Tensor:
    """Always copy the array, so that the memory has torch's own alignment."""
    return torch.empty(array.shape, dtype=getattr(torch, dtype), device=device).copy_(torch.from_numpy(array))


def fill(matrix: torch.Tensor, tile: NDArray[Any]) -> torch.Tensor:
    """Repeat `tile` down the rows of `matrix`."""
    source = matrix.new_empty(tile.shape).copy_(torch.from_numpy(tile))
    repeats, rest = divmod(len(matrix), len(source))
    matrix.narrow(0, 0, len(matrix) - rest).view(repeats, *source.shape).copy_(source)
    matrix.narrow(0, len(matrix) - rest, rest).copy_(source.narrow(0, 0, rest))
    return matrix


def tiled(tile: NDArray[Any], rows: int, dtype: str, device: str, layout: str = "contiguous") -> torch.Tensor:
    dim = tile.shape[1]
    if layout == "expanded":
        return to_tensor(tile[:1, :1], dtype, device).expand(rows, dim)
    strides = {"contiguous": (dim, 1), "sliced": (2 * dim, 1), "strided": (2 * dim, 2), "transposed": (1, rows)}[layout]
    return fill(torch.empty_strided((rows, dim), strides, dtype=getattr(torch, dtype), device=device), tile)


def note_change(tensor: torch.Tensor) -> None:
    """Count a write that went past torch's version counter, by which a kernel may renew its packed copy."""
    torch.autograd.graph.increment_version(tensor)
