"""Reads and writes a tensor's rows, and brings its columns to float64 at a bounded cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from bagbench.suites.embeddings.checking.reference import Doubles, Expected
from bagbench.suites.embeddings.inputs.lengths import Ints

CHUNK_VALUES = 2**17  # So many float32 values stay in a second-level cache of 1 MB.
_GPU_CHUNK_VALUES = 2**22  # So many values outweigh the launch of a kernel, and take 16 MB.


def as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    """Return a matrix on the same memory, which autograd does not watch. A vector becomes one column."""
    return tensor.data if tensor.dim() == 2 else tensor.data[:, None]


def to_doubles(tensor: torch.Tensor) -> Doubles:
    return tensor.detach().cpu().to(torch.float64, copy=True).numpy()


def _bits(matrix: torch.Tensor) -> NDArray[Any]:
    """View the same memory in numpy. bfloat16 becomes int16, since numpy lacks it."""
    return (matrix.view(torch.int16) if matrix.dtype == torch.bfloat16 else matrix).numpy()


def is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Compare in numpy, which takes a tenth of the time of torch.equal."""
    return np.array_equal(_bits(first.cpu()), _bits(second.cpu()))


def rows_of(matrix: torch.Tensor, ids: Ints) -> torch.Tensor:
    """Gather rows without index_select, on which the embedding operators are built. On the CPU, numpy is fastest."""
    if matrix.is_cpu:
        return torch.from_numpy(_bits(matrix)[ids]).view(matrix.dtype)
    return matrix[torch.from_numpy(ids).to(matrix.device)]


def write_rows(matrix: torch.Tensor, ids: Ints, rows: torch.Tensor) -> None:
    """Overwrite the rows at `ids`, which must be distinct."""
    if matrix.is_cpu:
        _bits(matrix)[ids] = _bits(rows.to(matrix.dtype))
    else:
        matrix[torch.from_numpy(ids).to(matrix.device)] = rows.to(matrix)


@dataclass(frozen=True)
class ColumnSpan:
    """A span of columns, which each row adds up into checksums of `group` columns.

    Lookups, sums and SGD are linear, so the reference of a checksum is the reference run on checksums. That costs as
    much as one column, and still no value goes unread. The coefficients differ, so that swapped columns show. They are
    at least 1, so that a bound on a checksum's magnitude holds for each of its columns.
    """

    start: int
    stop: int
    group: int = 1

    @classmethod
    def folded(cls, dim: int, width: int) -> "ColumnSpan":
        """Fold all the columns into at most `width` checksums."""
        group = 1 << (math.ceil(dim / width) - 1).bit_length()  # A power of two divides most dims.
        return cls(0, dim, min(group, dim))

    def _groups(self, matrix: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield weighted groups, a few rows at a time, on the matrix's own device. float32 is four times as fast."""
        dim = self.stop - self.start
        dtype = torch.promote_types(matrix.dtype, torch.float32)
        coefficients = torch.from_numpy(1 + np.arange(self.group) * 37 % 64 / 64).to(matrix.device, dtype)[:, None]
        rows = max(1, (CHUNK_VALUES if matrix.is_cpu else _GPU_CHUNK_VALUES) // dim)
        for first in range(0, max(matrix.shape[0], 1), rows):
            chunk = matrix[first : first + rows, self.start : self.stop]
            padded = F.pad(chunk, (0, -dim % self.group)) if dim % self.group else chunk
            yield padded.reshape(chunk.shape[0], self.group, math.ceil(dim / self.group)) * coefficients

    def values(self, matrix: torch.Tensor) -> Doubles:
        if self.group == 1:
            return to_doubles(matrix[:, self.start : self.stop])
        return to_doubles(torch.cat([groups.sum(1) for groups in self._groups(matrix)]))

    def read(self, matrix: torch.Tensor, unit: float = 0.0) -> Expected:
        """Read the values as inputs of the reference."""
        if self.group == 1:
            values = self.values(matrix)
            return Expected(values, np.abs(values), unit=unit)
        sums = [(groups.sum(1), groups.abs_().sum(1)) for groups in self._groups(matrix)]
        values, magnitude = (to_doubles(torch.cat(parts)) for parts in zip(*sums, strict=True))
        return Expected(values, magnitude, unit=unit)

    def read_rows(self, matrix: torch.Tensor, ids: Ints, unit: float = 0.0) -> Expected:
        if len(matrix) <= 2 * len(ids):
            return self.read(matrix, unit).take(ids)
        return self.read(rows_of(matrix, ids), unit)
