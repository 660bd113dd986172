"""Defines what every implementation of a layer of tables offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from bagbench.suites.embeddings.inputs.lookup import Floats
from bagbench.suites.embeddings.timed.optimizers import set_rates

Tensors = Sequence[torch.Tensor]
Forward = Callable[[], Any]


@dataclass(frozen=True)
class TableSpec:
    rows: int
    tile: Floats  # The tile repeats down the table.
    device: str
    mode: str = "sum"


@dataclass(frozen=True)
class LayerSpec:
    tables: Sequence[TableSpec]
    dtype: str = "float32"
    sparse: bool = True
    trainable: bool = True
    frozen: bool = False  # Only the weights are learned.
    weighted_pooling: str = "none"
    optimizer: str | None = None  # None means that no step is taken.
    fused: bool = False
    epsilon: float = 1e-10


def lookup_weights(row_weights: Tensors, ids: Tensors) -> list[torch.Tensor]:
    return [weights.index_select(0, table_ids) for weights, table_ids in zip(row_weights, ids, strict=True)]


class Layer(ABC):
    tables: Tensors
    kernel: Any = None  # An eager layer binds this in place of torch's function.
    unpack: Callable[[torch.Tensor], torch.Tensor] | None = None  # A function that turns quantized rows into numbers.

    def __init__(self, spec: LayerSpec, output_dtype: str) -> None:
        self.spec = spec
        self.output_dtype = output_dtype
        self.tiles: list[NDArray[Any]] = [table.tile for table in spec.tables]  # The tables began as these, repeated.
        learns = spec.weighted_pooling == "learned" and spec.trainable
        self.row_weights = [
            torch.ones(table.rows, dtype=getattr(torch, output_dtype), device=table.device, requires_grad=learns)
            for table in (spec.tables if spec.weighted_pooling != "none" else [])
        ]
        self.learned_weights = self.row_weights if learns else []
        # As in DLRM, learned weights take plain SGD whatever the tables take.
        self.optimizers: list[torch.optim.Optimizer] = (
            [torch.optim.SGD(self.row_weights, lr=0)] if learns and spec.optimizer else []
        )

    @abstractmethod
    def bind(self, batches: Sequence[Tensors], lengths: Tensors, weights: Tensors = ()) -> list[Forward]:
        """Return a forward call for each batch, which holds each table's ids.

        `weights` are fixed, one for each lookup.
        """

    def split(self, output: Any) -> Tensors:
        """Split a forward call's result into a tensor for each table."""
        return list(output)

    def join(self, grad_outputs: Tensors) -> Any:
        return grad_outputs

    def accumulators(self) -> Tensors:
        """Return Adagrad's state for each table."""
        return [state["sum"] for optimizer in self.optimizers for state in optimizer.state.values() if "sum" in state]

    def set_rate(self, rate: float) -> None:
        set_rates(self.optimizers, rate)

    def step(self, forward: Forward, grad_output: Any) -> None:
        torch.autograd.backward(forward(), grad_output)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
