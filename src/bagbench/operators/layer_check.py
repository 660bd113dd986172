"""A layer's outputs, gradients and update against the float64 reference, table by table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from bagbench.operators.base import Call
from bagbench.operators.check import GradientRows, check_values, require_form, rows_of, to_doubles
from bagbench.operators.layers.base import Forward, Layer, Tensors
from bagbench.operators.reference import Doubles, Expected, PooledLookup
from bagbench.operators.table import LEARNING_RATE
from bagbench.workloads.lookup import Lookup


def _update(gradient: Expected, optimizer: str | None, epsilon: float) -> Expected:
    """With every accumulator at 1 beforehand. That divisor shrinks errors, so the gradient's own bound still holds."""
    squares = gradient.values**2
    if optimizer == "rwsadagrad":
        squares = squares.mean(axis=1, keepdims=True)
    divisor = 1 if optimizer == "sgd" else np.sqrt(1 + squares) + epsilon
    return replace(gradient, values=gradient.values / divisor, terms=gradient.terms + 2).scaled(-LEARNING_RATE)


class LayerCheck:
    def __init__(self, layer: Layer, inputs: Sequence[Lookup], weights: Tensors, grad_outputs: Tensors) -> None:
        self.layer, self.inputs, self.weights, self.grad_outputs = layer, inputs, weights, grad_outputs
        self.ids = [lookup.ids[0] for lookup in inputs]
        self.touched = [np.unique(ids) for ids in self.ids]

    @contextmanager
    def telling_values(self, restore_rate: float) -> Iterator[None]:
        """Weights of one, empty accumulators and the timed rate would each let a wrong kernel pass."""
        layer = self.layer
        for weights in layer.row_weights:
            weights.detach().copy_((torch.arange(len(weights), device=weights.device) % 13 + 2) / 8)
        for accumulator in layer.accumulators():
            accumulator.detach().fill_(1)
        layer.set_rate(LEARNING_RATE)
        yield
        layer.set_rate(restore_rate)
        for weights in layer.row_weights:
            weights.detach().fill_(1)

    def _reference(self, number: int, rows: torch.Tensor | None = None, weights: Doubles | None = None) -> PooledLookup:
        ids = self.ids[number]
        rows = self.layer.rows(number, ids) if rows is None else rows
        weights = self._weights(number) if weights is None else weights
        return PooledLookup(ids, to_doubles(rows), self.inputs[number].lengths, self.layer.spec.mode, weights)

    def _weights(self, number: int) -> Doubles | None:
        if self.layer.row_weights:
            return to_doubles(rows_of(self.layer.row_weights[number], self.ids[number]))
        return to_doubles(self.weights[number]) if self.weights else None

    def _weight_gradient(self, number: int, reference: PooledLookup) -> Expected:
        per_lookup = reference.weight_gradient(to_doubles(self.grad_outputs[number]))
        return per_lookup.summed_into(self.ids[number], self.layer.spec.tables[number].rows)

    def forward(self, forward: Forward) -> None:
        for number, output in zip(range(len(self.inputs)), self.layer.split(forward()), strict=True):
            require_form(f"table {number}'s output", output, self.grad_outputs[number])
            reference = self._reference(number)
            expected = reference.output()
            if self.layer.tables[number].dtype == torch.uint8:
                # Scale times code and the row's minimum are added apart, and each is as large as the row's range.
                ranges = np.broadcast_to(3 * np.abs(reference.rows).max(axis=1, keepdims=True), reference.rows.shape)
                expected = replace(expected, magnitude=replace(reference, rows=ranges).output().magnitude)
            check_values(f"table {number}'s output", output, expected)

    def backward(self, forward: Forward) -> None:
        layer = self.layer
        gradients = torch.autograd.grad(forward(), [*layer.tables, *layer.learned_weights], self.grad_outputs)
        for number, table in enumerate(layer.tables):
            reference = self._reference(number)
            actual = GradientRows(gradients[number], table, layer.spec.sparse, self.touched[number])
            actual.check(slice(None), reference.table_gradient(to_doubles(self.grad_outputs[number])))
            if layer.learned_weights:
                gradient, expected = gradients[len(layer.tables) + number], self._weight_gradient(number, reference)
                check_values(f"the gradient of table {number}'s weights", gradient, expected, accumulates_in_dtype=True)

    def step(self, step: Call) -> None:
        layer = self.layer
        before = [(layer.rows(number, touched), self._weights(number)) for number, touched in enumerate(self.touched)]
        weights_before = [weights.detach().clone() for weights in layer.learned_weights]
        step()
        for number, (rows, weights) in enumerate(before):
            touched = self.touched[number]
            reference = self._reference(number, rows_of(rows, np.searchsorted(touched, self.ids[number])), weights)
            gradient = reference.table_gradient(to_doubles(self.grad_outputs[number]))
            expected = Expected.exactly(to_doubles(rows)) + _update(gradient, layer.spec.optimizer, layer.spec.epsilon)
            check_values(f"updated table {number}", layer.rows(number, touched), expected, accumulates_in_dtype=True)
            if layer.learned_weights:
                change = self._weight_gradient(number, reference).scaled(-LEARNING_RATE)
                expected = Expected.exactly(to_doubles(weights_before[number])) + change
                check_values(
                    f"table {number}'s updated weights", layer.row_weights[number], expected, accumulates_in_dtype=True
                )
