"""Describes one table to the check, and verifies that the timed calls have left it intact."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.checking.columns import as_matrix, is_same
from bagbench.suites.embeddings.inputs.lengths import Ints


def is_finite(tensor: torch.Tensor) -> bool:
    """Test only the extremes, which take one pass and carry any NaN."""
    return not tensor.numel() or all(bool(extreme.isfinite()) for extreme in torch.aminmax(tensor))


@dataclass(frozen=True)
class Input:
    """The timed calls read this tensor, which began as `tile` repeated down its rows."""

    tensor: torch.Tensor
    tile: NDArray[Any]
    is_updated: bool = False  # The timed calls are meant to change it.

    @property
    def matrix(self) -> torch.Tensor:
        return as_matrix(self.tensor)

    def is_wholly_intact(self) -> bool:
        """Compare every row with the tile, unless the timed calls are meant to change them."""
        if self.is_updated:
            return True
        tile = as_matrix(torch.from_numpy(self.tile)).to(self.matrix.dtype)
        return all(is_same(rows, tile[: len(rows)]) for rows in self.matrix.split(len(tile)))

    def require_intact(self, what: str, random: np.random.Generator) -> None:
        """Check the first repeat of the tile and a random one. The reference takes its rows from the first."""
        matrix = self.matrix
        period = len(self.tile)
        tile = None if self.is_updated else as_matrix(torch.from_numpy(self.tile)).to(matrix.dtype)
        for start in {0, int(random.integers(len(matrix))) // period * period}:
            rows = matrix[start : start + period]
            if tile is None and not is_finite(rows):
                raise WrongResult(f"the calls left NaN or infinity in {what}")
            if tile is not None and not is_same(rows, tile[: len(rows)]):
                raise WrongResult(f"the calls changed {what}, which they should only read")


@dataclass(frozen=True)
class Weights(Input):
    """Each lookup is scaled by a weight of its own, by its row's weight, or by an entry of a vector."""

    # `entries` selects the weights for a batch's ids. With None, each lookup has its own.
    entries: Callable[[Ints], Ints] | None = None

    @property
    def matrix(self) -> torch.Tensor:
        return self.tensor.data.view(-1, 1)  # With 2-D ids, the weights have their shape.


@dataclass(frozen=True)
class Adagrad:
    state: torch.Tensor
    is_row_wise: bool  # The state has a value for each row, not for each element.
    epsilon: float


@dataclass(frozen=True)
class Adam:
    state: Mapping[str, Any]  # The optimizer's own dict for the table.
    epsilon: float
    weight_decay: float  # AdamW shrinks every row by this share of the rate.


@dataclass(frozen=True)
class CheckedTable:
    table: Input
    grad_output: Input  # The output must have the same shape, dtype and device.
    ids: Ints  # A row for each batch.
    lengths: Ints
    mode: str  # One of "sum", "mean", "max", or "copy" for a lookup without bags.
    sparse: bool = False
    padding: int | None = None
    weights: Weights | None = None
    adagrad: Adagrad | None = None
    unpack: Callable[[torch.Tensor], torch.Tensor] | None = None  # A function that turns quantized rows into numbers.
    adam: Adam | None = None
    scales_by_frequency: bool = False
    max_norm: float | None = None
    coalesces: bool = False
    is_fused: bool = False  # A fused update divides by its float32 state, even where that overflows the stored one.
    output_shape: tuple[int, ...] | None = None  # Where the ids have a shape, `grad_output` is a flattened view.

    @property
    def dim(self) -> int:
        return self.grad_output.matrix.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        """Return the least precise dtype in which sums may be added. For a quantized table, that is the output's."""
        return (self.grad_output if self.unpack else self.table).tensor.dtype

    def require_intact(self, random: np.random.Generator) -> None:
        self.table.require_intact("the table", random)
        self.grad_output.require_intact("the output's gradient", random)
        if self.weights:
            self.weights.require_intact("the weights", random)
