"""Says which data a call on tables must move, whatever kernel makes it.

Whatever a clever kernel could avoid is left out, and so are offsets and weights, which are small beside the rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from bagbench.model.least_work import Buffer, LeastWork, Move, Selection
from bagbench.model.operator import Call
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.counts import layer_tables
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.lookups import Lookups

_COUNTED_BATCHES = 4  # A choice. Batches are drawn alike, so they hardly differ in their numbers of distinct ids.


def _empty_call(phase: str) -> Call:
    """Every forward call returns a new tensor, and every gradient comes through autograd from at least one node."""
    leaf = torch.zeros(1, device="cpu", requires_grad=phase != "forward")
    if phase == "forward":
        return leaf.detach
    gradient = torch.ones(1, device="cpu")
    grad = torch.autograd.grad
    if phase == "backward":
        return partial(grad, leaf.clone(), [leaf], gradient, retain_graph=True)
    return lambda: grad(leaf.clone(), [leaf], gradient)


def _packed(tensor: torch.Tensor) -> Buffer:
    """Take a tensor's values as if they had no gaps, since a kernel may keep a packed copy."""
    distinct = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
    return Buffer(int(np.prod(distinct)) * tensor.element_size(), tensor.detach())


def _without(ids: Any, padding: int) -> Any:
    kept = [batch[batch != padding] for batch in ids]
    fewest = min(map(len, kept))
    return np.stack([batch[:fewest] for batch in kept])


def _states(timed: Lookups, number: int) -> list[torch.Tensor]:
    """Return what the optimizer keeps for each row of a table. Some optimizers make it in their first step."""
    table = timed.tables[number]
    kept = [value for optimizer in timed.optimizers for value in optimizer.state.get(table, {}).values()]
    if not kept and implementation(timed.case["impl"]).fuses_update:
        kept = timed.layer.accumulators()[number : number + 1]
    return [value for value in kept if isinstance(value, torch.Tensor) and value.shape[:1] == table.shape[:1]]


class _TableWork:
    def __init__(self, table: Spec, timed: Lookups, number: int, grad_output: torch.Tensor) -> None:
        self._table = table
        self._timed = timed
        self._number = number
        self._move = partial(Move, table["device"])
        self._rows = _packed(timed.tables[number])
        self._row_count = len(timed.tables[number])
        self._lengths = timed.inputs[number].lengths
        self._output_row = table["dim"] * grad_output.element_size()
        self._all_ids = np.ascontiguousarray(timed.inputs[number].ids, dtype=np.uint32)
        self._ids = self._all_ids  # The ids that count in a bag, and that get a gradient.
        if table.get("padding_idx") is not None:
            self._ids = _without(self._all_ids, table["padding_idx"] % self._row_count)
        gradient = _packed(grad_output)
        counting_bags = min(int(np.count_nonzero(self._lengths)), self._ids.shape[1])
        self._grad_output = Buffer(min(gradient.size, counting_bags * self._output_row), gradient.tensor)

    def _by_id(self, buffer: Buffer, ids: Any) -> Selection:
        return Selection(ids, row_bytes=buffer.size // self._row_count)

    def forward(self) -> Iterator[Move]:
        ids = self._ids if "bags" in self._table else self._all_ids
        output = Buffer(len(self._lengths) * self._output_row)
        yield self._move(self._rows, self._by_id(self._rows, ids), writes=output)

    def _sparse_gradient(self) -> Iterator[Move]:
        """Where each lookup's gradient is a row of the output's, that tensor can be handed on as it is."""
        is_changed = self._timed.scales or self._table.get("coalesce") or self._ids.shape != self._all_ids.shape
        if is_changed or (self._lengths != 1).any():
            distinct = min(len(np.unique(batch)) for batch in self._ids[:_COUNTED_BATCHES])
            yield self._move(self._grad_output, writes=Buffer(distinct * self._output_row))

    def backward(self) -> Iterator[Move]:
        scales = self._timed.scales
        if scales and scales[self._number].tensor.requires_grad:  # A weight's gradient needs its row.
            of_weights = Buffer(_packed(scales[self._number].tensor).size)
            yield self._move(self._rows, self._by_id(self._rows, self._ids), writes=of_weights)
        if self._table.get("frozen"):
            yield self._move(self._grad_output)
        elif self._table["sparse"]:
            yield from self._sparse_gradient()
        else:
            yield self._move(self._grad_output, writes=Buffer(self._rows.size))

    def step(self) -> Iterator[Move]:
        """A sparse update needs no gradient in memory. A case with a dense one asks for it, and for its whole use."""
        yield from self.forward()
        if self._table.get("frozen"):
            yield from self.backward()
            return
        updated = [self._rows, *map(_packed, _states(self._timed, self._number))]
        if self._table["sparse"] or implementation(self._table["impl"]).fuses_update:
            yield self._move(self._grad_output)
            yield from (self._move(buffer, self._by_id(buffer, self._ids), updates=True) for buffer in updated)
        else:
            gradient = Buffer(self._rows.size)
            yield self._move(self._grad_output, writes=gradient)
            yield self._move(gradient)
            yield from (self._move(buffer, updates=True) for buffer in updated)


def _bucket_move(case: Spec, timed: Lookups) -> Move:
    """BucketWeighted alone has a vector in place of a table, which a kernel may hold in its registers."""
    grad_output = _packed(timed.grad_output)
    if case["phase"] == "backward":
        return Move(case["device"], grad_output, writes=Buffer(_packed(timed.tables[0]).size))
    values = torch.from_numpy(timed.other_arrays[0])
    return Move(case["device"], _packed(values), writes=Buffer(len(values) * ITEM_BYTES[case["dtype"]]))


def least_work(case: Spec, timed: Lookups) -> LeastWork:
    empty_call = _empty_call(case["phase"])
    if not case.get("pooled", True):
        return LeastWork([_bucket_move(case, timed)], empty_call)
    grad_outputs = timed.layer.split(timed.grad_output) if timed.layer else [timed.grad_output]
    moves: list[Move] = []
    for number, table in enumerate(layer_tables(case)):
        work = _TableWork(table, timed, number, grad_outputs[number])
        moves += {"forward": work.forward, "backward": work.backward, "step": work.step}[case["phase"]]()
    return LeastWork(moves, empty_call)
