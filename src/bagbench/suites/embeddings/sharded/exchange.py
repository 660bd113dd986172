"""An all-to-all turns each rank's tables for the whole batch into all the tables for each rank's slice of it."""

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
        slices = [stop - start for start, stop in zip(self.edges, self.edges[1:], strict=False)]
        self._sent = [own * sum(dims[self.rank]) for own in slices]
        self._received = [slices[self.rank] * sum(own) for own in dims]
        # The buffers last, since the backend's threads would otherwise free them, unseen by the count of memory.
        self._own, self._slices = like.new_empty(bags, sum(dims[self.rank])), like.new_empty(sum(self._received))
        self.seconds = 0.0  # This adds up the time in exchanges, which includes the wait for a slower rank.
        self.arrived: list[torch.Tensor] = []  # These are the gradients that came back last.

    def synchronize(self) -> None:
        if self._like.is_cuda:
            torch.cuda.synchronize(self._like.device)

    def send(self, pooled: Sequence[torch.Tensor]) -> torch.Tensor:
        self.synchronize()
        start = time.perf_counter()
        if pooled:
            torch.cat(list(pooled), dim=1, out=self._own)
        dist.all_to_all_single(self._slices, self._own.flatten(), self._received, self._sent, group=self._group)
        self.synchronize()
        self.seconds += time.perf_counter() - start
        return self._slices.detach()

    def send_back(self, gradient: torch.Tensor) -> Sequence[torch.Tensor]:
        self.synchronize()
        start = time.perf_counter()
        own = list(self.dims[self.rank])
        dist.all_to_all_single(self._own.flatten(), gradient, self._sent, self._received, group=self._group)
        self.synchronize()
        self.arrived = list(self._own.split(own, dim=1)) if own else []
        self.seconds += time.perf_counter() - start
        return self.arrived

    def tables_in(self, received: torch.Tensor) -> list[torch.Tensor]:
        """Return a view of each table's slice, in the order of the ranks."""
        bags = self.edges[self.rank + 1] - self.edges[self.rank]
        blocks = zip(received.split(self._received), self.dims, strict=True)
        return [part for block, own in blocks if own for part in block.view(bags, sum(own)).split(list(own), dim=1)]


class Exchanged(torch.autograd.Function):
    """The anchor needs a gradient, so that a rank without a table takes part in backward too."""

    @staticmethod
    def forward(context: Any, exchange: Exchange, anchor: torch.Tensor, *pooled: torch.Tensor) -> torch.Tensor:
        context.exchange = exchange
        return exchange.send(pooled)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, gradient.new_zeros(0), *context.exchange.send_back(gradient)
