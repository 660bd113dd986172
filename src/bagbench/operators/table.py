"""What the operators on one table share: the three phases, their check, and their byte counts."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from bagbench.cases.axes import ITEM_BYTES
from bagbench.cases.case import Case
from bagbench.operators.base import Call, Footprint, Operator
from bagbench.operators.check import check_table_gradient, check_tensor, gather, to_doubles
from bagbench.operators.reference import Expected, PooledLookup
from bagbench.operators.tensors import tiled, to_tensor
from bagbench.workloads.lengths import Ints
from bagbench.workloads.lookup import bag_count, batch_count, digest, draw_lookup, lookup_count

Forward = Callable[[], torch.Tensor]

LEARNING_RATE = 0.125  # large enough for the check to see an update in bfloat16
_REFERENCE_COPIES = 8  # float64 arrays of (lookups, dim) that the check holds at its peak


class TableOperator(Operator):
    weights: torch.Tensor | None = None

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.inputs = draw_lookup(case)
        self.digest = digest(self.inputs.arrays())
        self.lookups, self.bags = lookup_count(case), bag_count(case)
        self.row_bytes = case["dim"] * ITEM_BYTES[case["dtype"]]
        self.table = tiled(self.inputs.table_tile, case["rows"], case["dtype"], case["device"])
        # This flag, not no_grad(), is what selects EmbeddingBag's forward-only kernel.
        self.table.requires_grad_(not case["inference"])
        self.grad_output = tiled(self.inputs.grad_tile, self.bags, case["dtype"], case["device"])
        self.forwards = self.bind(self.index_tensor(self.inputs.ids))
        self.learned = [tensor for tensor in (self.table, self.weights) if tensor is not None and tensor.requires_grad]
        self.calls = self._calls()
        self.bytes_moved = self._bytes_moved()

    @abstractmethod
    def bind(self, batches: torch.Tensor) -> list[Forward]:
        """The forward call for each row of ids in `batches`."""

    def index_tensor(self, array: Ints) -> torch.Tensor:
        return to_tensor(array, self.case["index_dtype"], self.case["device"])

    def _backward(self, forward: Forward) -> Callable[[], tuple[torch.Tensor, ...]]:
        # Unlike .backward(), this accumulates nothing from call to call.
        return partial(torch.autograd.grad, forward(), self.learned, self.grad_output, retain_graph=True)

    def _calls(self) -> list[Call]:
        if self.case["phase"] == "forward":
            return list(self.forwards)
        if self.case["phase"] == "backward":
            return [self._backward(forward) for forward in self.forwards]
        grad, learned, grad_output, update = (
            torch.autograd.grad,
            self.learned,
            self.grad_output,
            self.table.detach().add_,
        )

        def step(forward: Forward, rate: float) -> None:
            update(grad(forward(), learned, grad_output)[0], alpha=-rate)

        # The second pass undoes the first, so that the values stay in range however many steps are timed.
        return [partial(step, forward, rate) for rate in (LEARNING_RATE, -LEARNING_RATE) for forward in self.forwards]

    @property
    def padding(self) -> int | None:
        index = self.case.get("padding_idx")
        return None if index is None else int(index % self.case["rows"])

    def expected_output(self, reference: PooledLookup) -> Expected:
        return reference.output()

    def check(self) -> None:
        ids, dtype = self.inputs.ids[0], self.table.dtype
        weights = None if self.weights is None else to_doubles(self.weights)
        mode = self.case.get("mode", "sum")
        reference = PooledLookup(ids, gather(self.table, ids), self.inputs.lengths, mode, weights, self.padding)
        grad_output = to_doubles(self.grad_output).copy()
        check_tensor("the output", self.forwards[0](), self.expected_output(reference), dtype)
        if self.case["phase"] == "forward":
            return
        touched, gradient = reference.table_gradient(grad_output)
        backward = self._backward(self.forwards[0])
        for _ in range(2):  # the timed calls reuse their graph
            gradients = backward()
            check_table_gradient(gradients[0], self.table, self.case["sparse"], touched, gradient)
            if len(gradients) > 1:
                check_tensor("the weights' gradient", gradients[1], reference.weight_gradient(grad_output), dtype)
            del gradients
        if self.case["phase"] == "step":
            before = gather(self.table, touched)
            self.calls[0]()
            updated = Expected(
                before - LEARNING_RATE * gradient.values,
                np.abs(before) + LEARNING_RATE * gradient.magnitude,
                gradient.terms + 1,
            )
            after = self.table.detach()[torch.from_numpy(touched).to(self.table.device)]
            check_tensor("the updated table", after, updated, dtype, accumulates_in_dtype=True)

    def index_bytes(self) -> int:
        """Ids, offsets and weights, which forward and backward each read once."""
        per_lookup = ITEM_BYTES[self.case["index_dtype"]] + (0 if self.weights is None else self.weights.element_size())
        has_offsets = "bags" in self.case and not self.case.get("input_2d")
        return self.lookups * per_lookup + has_offsets * self.bags * ITEM_BYTES[self.case["index_dtype"]]

    @classmethod
    def gradient_rows(cls, case: Case) -> int:
        """Rows allocated for the table's gradient."""
        return lookup_count(case) if case["sparse"] else int(case["rows"])

    def backward_rows(self) -> int:
        """Rows read or written for the table's gradient."""
        if self.case["sparse"]:
            return self.bags + self.lookups if self.gradient_rows(self.case) else 0
        added = self.bags if self.case.get("mode") == "max" else self.lookups
        return int(self.bags + self.case["rows"] + 2 * added)

    def _bytes_moved(self) -> int:
        forward = self.index_bytes() + (self.lookups + self.bags) * self.row_bytes
        backward = self.index_bytes() + self.backward_rows() * self.row_bytes
        if self.case.get("grad_on_weights"):
            backward += self.lookups * (self.row_bytes + ITEM_BYTES[self.case["dtype"]])
        update = 3 * (self.lookups if self.case["sparse"] else self.case["rows"]) * self.row_bytes
        return int({"forward": forward, "backward": backward, "step": forward + backward + update}[self.case["phase"]])

    @classmethod
    def footprint(cls, case: Case) -> Footprint:
        lookups, bags, batches = lookup_count(case), bag_count(case), batch_count(case)
        row_bytes = case["dim"] * ITEM_BYTES[case["dtype"]]
        table = case["rows"] * row_bytes
        graph = bags * (row_bytes + 8 * case["dim"] * (case.get("mode") == "max")) + 8 * (lookups + bags)
        output_rows = 0 if case["phase"] == "backward" else bags
        gradient_rows = 0 if case["phase"] == "forward" else cls.gradient_rows(case)
        gradient = (gradient_rows + lookups) * row_bytes if gradient_rows else 0
        return Footprint(
            resident=table + 8 * batches * lookups + graph * (1 + batches * (case["phase"] == "backward")),
            per_call=graph + gradient,
            host=32 * batches * lookups + _REFERENCE_COPIES * 8 * max(lookups, bags) * case["dim"],
            largest_block=row_bytes * max(output_rows, gradient_rows),
        )
