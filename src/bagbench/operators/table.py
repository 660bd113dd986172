"""What the operators on one table share: the three phases, their check, and their byte counts."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add

import numpy as np
import torch

from bagbench.cases.axes import ITEM_BYTES
from bagbench.cases.case import Case
from bagbench.cases.tables import row_count
from bagbench.operators.base import Call, Footprint, Operator
from bagbench.operators.check import GradientRows, check_values, require_form, rows_of, to_doubles
from bagbench.operators.reference import Doubles, Expected, PooledLookup
from bagbench.operators.tensors import tiled, to_tensor
from bagbench.workloads.lengths import Ints
from bagbench.workloads.lookup import bag_count, batch_count, digest, draw_lookup, lookup_count

Forward = Callable[[], torch.Tensor]

LEARNING_RATE = 0.125  # large enough for the check to see an update in bfloat16
_CHECKED_VALUES, _REFERENCE_COPIES = 2**19, 10  # the size of the check's float64 arrays, and how many it holds


def _checked_columns(case: Case) -> int:
    return min(int(case["dim"]), max(8, _CHECKED_VALUES // max(lookup_count(case), bag_count(case))))


class TableOperator(Operator):
    weights: torch.Tensor | None = None

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.inputs = draw_lookup(case)
        self.digest = digest(self.inputs.arrays())
        self.lookups, self.bags = lookup_count(case), bag_count(case)
        self.row_bytes = case["dim"] * ITEM_BYTES[case["dtype"]]
        self.table = tiled(self.inputs.table_tile, row_count(case), case["dtype"], case["device"])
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
        return None if index is None else int(index % row_count(self.case))

    def expected_output(self, reference: PooledLookup) -> Expected:
        return reference.output()

    def lookup_weights(self) -> Doubles | None:
        return None if self.weights is None else to_doubles(self.weights)

    def check_weight_gradient(self, actual: torch.Tensor, per_lookup: Expected) -> None:
        check_values("the weights' gradient", actual, per_lookup)

    def _references(self, rows: torch.Tensor) -> Iterator[tuple[slice, PooledLookup]]:
        """A few columns at a time, which keeps the float64 arrays small."""
        weights = self.lookup_weights()
        ids, mode = self.inputs.ids[0], self.case.get("mode", "sum")
        width = _checked_columns(self.case)
        for columns in (slice(start, start + width) for start in range(0, self.case["dim"], width)):
            yield (
                columns,
                PooledLookup(ids, to_doubles(rows[:, columns]), self.inputs.lengths, mode, weights, self.padding),
            )

    def check(self) -> None:
        rows = rows_of(self.table, self.inputs.ids[0])
        output = self.forwards[0]()
        require_form("the output", output, self.grad_output)
        for columns, reference in self._references(rows):
            check_values("the output", output[:, columns], self.expected_output(reference))
        if self.case["phase"] != "forward":
            self._check_training(rows)

    def _check_training(self, rows: torch.Tensor) -> None:
        backward = self._backward(self.forwards[0])
        backward()  # the timed calls reuse their graph, so it is a second call that must be right
        gradients = backward()
        touched = np.unique(self.inputs.ids[0])
        actual = GradientRows(gradients[0], self.table, self.case["sparse"], touched)
        before = after = rows_of(self.table, touched)
        if is_step := self.case["phase"] == "step":
            self.calls[0]()
            after = rows_of(self.table, touched)
        weight_parts = []
        for columns, reference in self._references(rows):
            grad_output = to_doubles(self.grad_output[:, columns])
            gradient = reference.table_gradient(grad_output)
            actual.check(columns, gradient)
            if is_step:
                updated = gradient.scaled(-LEARNING_RATE) + Expected.exactly(to_doubles(before[:, columns]))
                check_values("the updated table", after[:, columns], updated, accumulates_in_dtype=True)
            if len(gradients) > 1:
                weight_parts.append(reference.weight_gradient(grad_output))
        if weight_parts:
            require_form("the weights' gradient", gradients[1], self.learned[1])
            self.check_weight_gradient(gradients[1], reduce(add, weight_parts))

    def index_bytes(self) -> int:
        """Ids, offsets and weights, which forward and backward each read once."""
        per_lookup = ITEM_BYTES[self.case["index_dtype"]] + (0 if self.weights is None else self.weights.element_size())
        has_offsets = "bags" in self.case and not self.case.get("input_2d")
        return self.lookups * per_lookup + has_offsets * self.bags * ITEM_BYTES[self.case["index_dtype"]]

    @classmethod
    def gradient_rows(cls, case: Case) -> int:
        """Rows allocated for the table's gradient."""
        return lookup_count(case) if case["sparse"] else row_count(case)

    def backward_rows(self) -> int:
        """Rows read or written for the table's gradient."""
        if self.case["sparse"]:
            return self.bags + self.lookups if self.gradient_rows(self.case) else 0
        added = self.bags if self.case.get("mode") == "max" else self.lookups
        return int(self.bags + row_count(self.case) + 2 * added)

    def _bytes_moved(self) -> int:
        forward = self.index_bytes() + (self.lookups + self.bags) * self.row_bytes
        backward = self.index_bytes() + self.backward_rows() * self.row_bytes
        if len(self.learned) > 1:
            backward += self.lookups * (self.row_bytes + ITEM_BYTES[self.case["dtype"]])
        update = 3 * (self.lookups if self.case["sparse"] else row_count(self.case)) * self.row_bytes
        return int({"forward": forward, "backward": backward, "step": forward + backward + update}[self.case["phase"]])

    @classmethod
    def footprint(cls, case: Case) -> Footprint:
        lookups, bags, batches = lookup_count(case), bag_count(case), batch_count(case)
        row_bytes = case["dim"] * ITEM_BYTES[case["dtype"]]
        table = row_count(case) * row_bytes
        graph = bags * (row_bytes + 8 * case["dim"] * (case.get("mode") == "max")) + 8 * (lookups + bags)
        output_rows = 0 if case["phase"] == "backward" else bags
        gradient_rows = 0 if case["phase"] == "forward" else cls.gradient_rows(case)
        gradient = (gradient_rows + lookups) * row_bytes if gradient_rows else 0
        checked_rows = lookups * row_bytes * (1 if case["phase"] == "forward" else 4)
        return Footprint(
            resident=table
            + checked_rows
            + 8 * batches * lookups
            + graph * (1 + batches * (case["phase"] == "backward")),
            per_call=graph + gradient,
            host=32 * batches * lookups + _REFERENCE_COPIES * 8 * max(lookups, bags) * _checked_columns(case),
            largest_block=row_bytes * max(output_rows, gradient_rows),
        )
