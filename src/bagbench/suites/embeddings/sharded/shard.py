"""A shard is one rank's tables, with the calls that it makes in step with the other ranks."""

import hashlib
import os
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from bagbench.model.operator import WrongResult
from bagbench.model.ranks import joins_torchrun
from bagbench.suites.embeddings.checking.plan import CheckedLookups
from bagbench.suites.embeddings.counts import batch_count, layer_tables
from bagbench.suites.embeddings.inputs.lookup import digest, draw_lookup
from bagbench.suites.embeddings.placing.rules import positions_on
from bagbench.suites.embeddings.sharded.exchange import Exchange, Exchanged
from bagbench.suites.embeddings.tables import Spec, devices_of
from bagbench.suites.embeddings.timed.many_tables import ManyTables
from bagbench.suites.embeddings.timed.tensors import tiled

_COSTING_CALLS = 7  # A choice: a table's cost need only be good enough to balance by.


class ShardFacts(NamedTuple):
    call_count: int
    digests: dict[int, str]  # By the table's number.
    lookups: int
    bytes_moved: int


@cache
def _group_for(device: str) -> Any:
    """gloo carries the commands, and on the CPU the data too."""
    if device == "cpu":
        return None
    if not dist.is_nccl_available():
        raise NotImplementedError("this torch was built without NCCL, which several ranks on GPUs need")
    torch.cuda.set_device(device)
    return dist.new_group(backend="nccl")


def _fingerprint(tensor: torch.Tensor) -> str:
    flat = tensor.detach().cpu().flatten().to(torch.float64)
    return hashlib.sha256(flat.numpy().tobytes()).hexdigest()


def alone(case: Spec, numbers: list[int], device: str) -> Spec:
    """Return the case of some of a layer's tables, in one process."""
    return {**case, "ranks": 1, "device": device, "tables_of_rank": numbers}


def seconds_alone(case: Spec, number: int) -> float:
    device = devices_of(case)[0]
    times = []
    call = ManyTables(alone(case, [number], device)).calls[0]
    for _ in range(_COSTING_CALLS):
        start = time.perf_counter()
        call()
        if device != "cpu":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _step_without_tables(forward: Callable[[], Any], gradient: torch.Tensor) -> None:
    forward().backward(gradient)


class LayerShard:
    def __init__(self, case: Spec) -> None:
        """`case` also has `rank_of`, which gives each table's rank."""
        self.case = case
        rank = dist.get_rank()
        tables = layer_tables(case)
        rank_on_host = int(os.environ["LOCAL_RANK"]) if joins_torchrun() else rank
        device = "cpu" if case["device"] == "cpu" else devices_of(case)[rank_on_host]
        self.gpus = [] if device == "cpu" else [device]
        numbers_by_rank = [positions_on(holder, case["rank_of"]) for holder in range(case["ranks"])]
        self.table_numbers = numbers_by_rank[rank]
        self.order = [
            number for numbers in numbers_by_rank for number in numbers
        ]  # The order of the tables on arrival.
        if case["deterministic"] != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(case["deterministic"])
        local = alone(case, self.table_numbers, device)
        self.local = CheckedLookups(local, ManyTables(local)) if self.table_numbers else None
        # An empty tensor that needs a gradient keeps a rank without tables in the exchange of backward.
        self.anchor = torch.zeros(
            0, dtype=getattr(torch, case["dtype"]), device=device, requires_grad=not case["inference"]
        )
        dims = [[tables[number]["dim"] for number in numbers] for numbers in numbers_by_rank]
        self.exchange = Exchange(case["bags"], dims, self.anchor.detach(), _group_for(device))
        self.gradient = self._slice_of_the_gradients(tables, device)
        self.forwards = [partial(self._forward, batch) for batch in range(batch_count(tables[0]))]
        self.calls = self._calls()
        self.times: list[tuple[float, float]] = []  # Each call took this long, and this long outside the exchange.

    def _slice_of_the_gradients(self, tables: list[Spec], device: str) -> torch.Tensor:
        case = self.case
        exchange = self.exchange
        start, stop = exchange.edges[exchange.rank : exchange.rank + 2]
        gradient = self.anchor.detach().new_empty((stop - start) * sum(table["dim"] for table in tables))
        for number, part in zip(self.order, exchange.tables_in(gradient), strict=True):
            whole = tiled(draw_lookup(tables[number]).grad_tile, case["bags"], case["dtype"], device)
            part.copy_(whole[start:stop])
        return gradient

    def _pooled(self, batch: int) -> Any:
        return self.local.timed.forwards[batch]() if self.local else []

    def _forward(self, batch: int) -> Any:
        return Exchanged.apply(self.exchange, self.anchor, *self._pooled(batch))  # type: ignore[no-untyped-call]

    def _calls(self) -> list[Callable[[], Any]]:
        if self.case["phase"] == "forward":
            return list(self.forwards)
        if self.case["phase"] == "backward":
            learned = [self.anchor]
            if self.local:
                learned += self.local.timed.learned
            outputs = [forward() for forward in self.forwards]
            return [
                partial(torch.autograd.grad, output, learned, self.gradient, retain_graph=True) for output in outputs
            ]
        step = self.local.timed.layer.step if self.local else _step_without_tables
        gradients = (self.gradient, -self.gradient)  # The second half of the calls undoes the first.
        return [partial(step, forward, gradient) for gradient in gradients for forward in self.forwards]

    def run(self, call: int) -> object:
        self.exchange.seconds = 0.0
        start = time.perf_counter()
        result = self.calls[call]()
        self.exchange.synchronize()
        seconds = time.perf_counter() - start
        self.times.append((seconds, seconds - self.exchange.seconds))
        return result

    def own_seconds(self) -> float:
        for call in (0, len(self.calls) // 2):  # Of two training steps, the second undoes the first.
            self.run(call)
        return min(lookup_seconds for _, lookup_seconds in self.take_times()[-2:])

    def take_times(self) -> list[tuple[float, float]]:
        times = self.times
        self.times = []
        return times

    def describe(self) -> ShardFacts:
        if not self.local:
            return ShardFacts(len(self.calls), digests={}, lookups=0, bytes_moved=0)
        inputs = zip(self.table_numbers, self.local.timed.inputs, strict=True)
        digests = {number: digest(lookup.arrays()) for number, lookup in inputs}
        return ShardFacts(len(self.calls), digests, self.local.lookups or 0, self.local.bytes_moved or 0)

    def check_tables(self, is_first: bool) -> None:
        if not self.local:
            return
        if is_first:
            self.local.check()
        else:
            self.local.recheck()

    def fingerprints(self, batch: int) -> tuple[dict[tuple[int, int], str], dict[tuple[int, int], str]]:
        """Return what this rank's tables hold for each rank, and what it received, by the table and the receiver."""
        exchange = self.exchange
        edges = self.exchange.edges
        sent = {
            (number, rank): _fingerprint(output[edges[rank] : edges[rank + 1]])
            for number, output in zip(self.table_numbers, self._pooled(batch), strict=True)
            for rank in range(self.case["ranks"])
        }
        parts = zip(self.order, exchange.tables_in(self.forwards[batch]().detach()), strict=True)
        return sent, {(number, exchange.rank): _fingerprint(part) for number, part in parts}

    def check_gradients(self, call: int) -> None:
        """The tables were checked with the whole gradient, so exactly that must arrive in a timed call."""
        self.exchange.arrived = []
        self.calls[call]()
        wanted = self.local.timed.grad_output if self.local else []
        sign = -1 if call >= len(self.forwards) else 1
        if len(wanted) != len(self.exchange.arrived):
            raise WrongResult("no gradient came back through the exchange")
        for number, gradient, arrived in zip(self.table_numbers, wanted, self.exchange.arrived, strict=True):
            if not torch.equal(sign * gradient, arrived):
                raise WrongResult(f"the exchange changed the gradient of table {number}")
