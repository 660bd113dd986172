"""An all-to-all turns each rank's tables for the whole batch into all the tables for each rank's slice of it."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist


class Exchange:
    """A rank receives one flat tensor, with a block of (its bags, their width) from each rank in turn."""

    def __init__(self, bags: int, dims: Sequence[Sequence[int]], like: torch.Tensor, group: Any) -> None:
        """`dims` holds those of each rank's tables, and `like` has the dtype and the device."""
        self.rank = dist.get_rank()
        self.dims = dims
        self._like = like
        self._group = group
        self.edges = [bags * rank // len(dims) for rank in range(len(dims) + 1)]
        width = sum(dims[self.rank])
        bags_of_ranks = [stop - start for start, stop in itertools.pairwise(self.edges)]
        # The numbers of values that this rank sends to each rank in the forward pass, and receives from each.
        self._sent = [bags_of_rank * width for bags_of_rank in bags_of_ranks]
        self._received = [bags_of_ranks[self.rank] * sum(dims_of_rank) for dims_of_rank in dims]
        # The buffers last, since the backend's threads would otherwise free them, unseen by the count of memory.
        self._local_outputs = like.new_empty(bags, width)
        self._slices = like.new_empty(sum(self._received))
        self.seconds = 0.0  # The time in exchanges so far, which includes the wait for a slower rank.
        self.arrived: list[torch.Tensor] = []  # The gradients that came back last.

    def synchronize(self) -> None:
        if self._like.is_cuda:
            torch.cuda.synchronize(self._like.device)

    def send(self, pooled: Sequence[torch.Tensor]) -> torch.Tensor:
        self.synchronize()
        start = time.perf_counter()
        if pooled:
            torch.cat(list(pooled), dim=1, out=self._local_outputs)
        dist.all_to_all_single(
            self._slices, self._local_outputs.flatten(), self._received, self._sent, group=self._group
        )
        self.synchronize()
        self.seconds += time.perf_counter() - start
        return self._slices.detach()

    def send_back(self, gradient: torch.Tensor) -> Sequence[torch.Tensor]:
        self.synchronize()
        start = time.perf_counter()
        local_dims = list(self.dims[self.rank])
        dist.all_to_all_single(self._local_outputs.flatten(), gradient, self._sent, self._received, group=self._group)
        self.synchronize()
        self.arrived = list(self._local_outputs.split(local_dims, dim=1)) if local_dims else []
        self.seconds += time.perf_counter() - start
        return self.arrived

    def tables_in(self, received: torch.Tensor) -> list[torch.Tensor]:
        """Return a view of each table's slice, in the order of the ranks."""
        bags = self.edges[self.rank + 1] - self.edges[self.rank]
        tables: list[torch.Tensor] = []
        for block, dims in zip(received.split(self._received), self.dims, strict=True):
            if dims:
                tables += block.view(bags, sum(dims)).split(list(dims), dim=1)
        return tables


class Exchanged(torch.autograd.Function):
    """The anchor needs a gradient, so that a rank without a table takes part in backward too."""

    @staticmethod
    def forward(context: Any, exchange: Exchange, anchor: torch.Tensor, *pooled: torch.Tensor) -> torch.Tensor:
        context.exchange = exchange
        return exchange.send(pooled)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, gradient.new_zeros(0), *context.exchange.send_back(gradient)
