"""Builds one table, which an operator hands to one of torch's functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch

from bagbench.model.operator import Call
from bagbench.suites.embeddings.counts import bag_count
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.inputs.lookup import Floats, draw_lookup
from bagbench.suites.embeddings.tables import Spec, row_count
from bagbench.suites.embeddings.timed.lookups import Lookups, Scale, coalesced
from bagbench.suites.embeddings.timed.optimizers import optimizer_for
from bagbench.suites.embeddings.timed.rates import LEARNING_RATE, epsilon_for
from bagbench.suites.embeddings.timed.tensors import tiled, to_tensor


class OneTable(Lookups):
    def __init__(self, case: Spec) -> None:
        super().__init__(case)
        inputs = draw_lookup(case)
        layout = case.get("table_layout", "contiguous")
        self.table = tiled(inputs.table_tile, row_count(case), case["dtype"], case["device"], layout)
        if case.get("api") == "module":
            self.table = torch.nn.Parameter(self.table)
        # The table's flag, and not no_grad(), selects EmbeddingBag's forward-only kernel.
        self.table.requires_grad_(not (case["inference"] or case.get("frozen")))
        self.inputs = [inputs]
        self.tables = [self.table]
        self.grad_output = self._gradient(inputs.grad_tile)
        self.batches = self.index_tensor(inputs.ids)  # A row of ids for each batch.

    def _gradient(self, tile: Floats) -> torch.Tensor:
        case = self.case
        matrix = tiled(tile, bag_count(case), case["dtype"], case["device"], case.get("grad_layout", "contiguous"))
        return matrix if case.get("ids_shape") is None else matrix.view(*case["ids_shape"], case["dim"])

    def index_tensor(self, array: Ints) -> torch.Tensor:
        return to_tensor(array, self.case["index_dtype"], self.case["device"])

    def weigh(self, is_learned: bool, shape: Sequence[int]) -> torch.Tensor:
        """Give each lookup a weight of its own."""
        case = self.case
        values = self.inputs[0].weights
        weights = to_tensor(values.reshape(shape), case["dtype"], case["device"])
        weights.requires_grad_(is_learned and not case["inference"])
        self.scales = [Scale(weights, values, is_updated=case["frozen"] and case["phase"] == "step")]
        return weights

    def module(self, name: str, **options: Any) -> Any:
        """Return one of torch.nn's modules, on this very table."""
        options |= {"padding_idx": self.case["padding_idx"], "sparse": self.case["sparse"]}
        made = getattr(torch.nn, name)(*self.table.shape, _weight=self.table.detach(), **options)
        made.weight = self.table
        return made

    def _optimizer_steps(self) -> list[Call]:
        case = self.case
        table = self.table
        learned = self.learned
        optimizer = optimizer_for(case["optimizer"], [table], case["sparse"], epsilon_for(case["dtype"]), case["fused"])
        self.optimizers = [optimizer]

        def step(forward: Callable[[], Any], grad_output: torch.Tensor) -> None:
            torch.autograd.backward(forward(), grad_output)
            if case["coalesce"]:
                (table.grad,) = coalesced(cast(torch.Tensor, table.grad))
            optimizer.step()
            for tensor in learned:
                tensor.grad = None

        signed = self.grad_output, self._gradient(-self.inputs[0].grad_tile)
        return [partial(step, forward, gradient) for gradient in signed for forward in self.forwards]

    def steps(self) -> list[Call]:
        case = self.case
        if case["optimizer"] != "sgd" or case["fused"]:
            return self._optimizer_steps()
        grad = torch.autograd.grad
        learned = self.learned
        grad_output = self.grad_output
        update = learned[0].detach().add_  # That is the table, or the weights if the table is frozen.

        def step(forward: Callable[[], Any], rate: float) -> None:
            if case["coalesce"]:
                update(coalesced(*grad(forward(), learned, grad_output))[0], alpha=-rate)
            else:
                update(grad(forward(), learned, grad_output)[0], alpha=-rate)

        return [partial(step, forward, rate) for rate in (LEARNING_RATE, -LEARNING_RATE) for forward in self.forwards]
