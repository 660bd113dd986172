"""Checks the rows, weights and optimizer state of one table against the reference after a step."""

from collections.abc import Iterator

import numpy as np
import torch

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.checking.adam import AdamCheck
from bagbench.suites.embeddings.checking.batch import BatchCheck
from bagbench.suites.embeddings.checking.bounds import refuse, require_close, square_bounds, stored
from bagbench.suites.embeddings.checking.columns import ColumnSpan, as_matrix, rows_of, to_doubles, write_rows
from bagbench.suites.embeddings.checking.reference import Doubles, Expected
from bagbench.suites.embeddings.checking.tables import is_finite
from bagbench.suites.embeddings.timed.rates import LEARNING_RATE

_STATE = "Adagrad's state"
_ADAGRAD_ROUNDINGS = 4  # The root, the epsilon, the quotient and the rate.


def _overflowing(bounds: Doubles, dtype: torch.dtype) -> Doubles:
    """Allow infinity where the greatest value is near the largest that the dtype holds."""
    bounds[2, bounds[2] > 0.99 * torch.finfo(dtype).max] = np.inf
    return bounds


class UpdateCheck:
    """Create this check before the step, and call `finish` after it. The batch's check then undoes the step."""

    def __init__(self, batch: BatchCheck, reverse: bool, is_frozen: bool) -> None:
        self.batch = batch
        self.table = batch.table
        self.is_frozen = is_frozen
        self.rate = LEARNING_RATE if reverse else -LEARNING_RATE
        batch.keep_inputs()
        batch.before  # noqa: B018 - a frozen table's rows are read before the step too
        weights = self.table.weights
        self.weights_before = batch.borrow(weights.matrix, batch.entries[0]) if weights and weights.is_updated else None
        self.start = self._start_adagrad() if self.table.adagrad else None
        self.adam = AdamCheck(batch, self.rate) if self.table.adam else None

    def _start_adagrad(self) -> Doubles:
        """Start the state near the gradient's square. Were it far smaller, only the gradient's sign would show."""
        assert self.table.adagrad
        batch = self.batch
        state = as_matrix(self.table.adagrad.state)
        if state.shape[1] != (1 if self.table.adagrad.is_row_wise else self.table.dim):
            raise WrongResult(
                f"{_STATE} has the shape {tuple(self.table.adagrad.state.shape)}, which is another optimizer's"
            )
        before = batch.borrow(state, batch.watched)
        # In float16 a sum of squares soon overflows. That stops the row's updates, and is no fault of the kernel's.
        if not is_finite(before.clamp(max=1) if before.dtype == torch.float16 else before):
            raise WrongResult(f"the calls left NaN or infinity in {_STATE}")
        write_rows(state, batch.watched, torch.from_numpy(batch.typical_square).expand(-1, state.shape[1]))
        return batch.typical_square

    def _check_state(self, actual: Doubles, squares: Doubles, dtype: torch.dtype) -> None:
        assert self.start is not None
        least, exact, greatest = _overflowing(self.start + squares, dtype)
        eps = torch.finfo(dtype).eps
        # The square, the row's sum and mean, and the addition each round by up to half of eps.
        slack = 3 * eps + self.table.dim * min(eps, torch.finfo(torch.float32).eps)
        refuse(_STATE, ~((least * (1 - slack) <= actual) & (actual <= greatest * (1 + slack))), actual, exact)

    def finish(self) -> None:
        what = "the updated table"
        batch = self.batch
        table = self.table
        after = rows_of(table.table.matrix, batch.watched)
        batch.screen(what, after)
        for columns, change in self._changes():
            expected = batch.read_before(columns) + change
            require_close(what, columns.values(after), expected, table.dtype, True, columns.group)
        if self.weights_before is not None:
            self._check_weights(self.weights_before)

    def _changes(self) -> Iterator[tuple[ColumnSpan, Expected]]:
        if self.is_frozen:
            return ((columns, Expected(np.zeros((1, 1)), np.zeros((1, 1)))) for columns in self.batch.columns)
        if self.adam:
            return self.adam.changes()
        return self._adagrad_changes() if self.table.adagrad else self._sgd_changes()

    def _sgd_changes(self) -> Iterator[tuple[ColumnSpan, Expected]]:
        for columns, gradient in self.batch.expected_gradients():
            # The terms of a sparse gradient are added to the table one by one.
            summed = gradient if self.table.sparse else stored(gradient, self.table.dtype)
            yield columns, summed.scaled(self.rate, unit=LEARNING_RATE, roundings=1)

    def _adagrad_changes(self) -> Iterator[tuple[ColumnSpan, Expected]]:
        """Check the step's own state and take the divisor from it, which makes the change linear."""
        batch = self.batch
        table = self.table
        adagrad = self.table.adagrad
        assert adagrad
        state = rows_of(as_matrix(adagrad.state), batch.watched)
        row_squares = np.zeros((3, len(state), 1))
        for columns, gradient in batch.expected_gradients():
            sums = to_doubles(state) if adagrad.is_row_wise else columns.values(state)
            if adagrad.is_row_wise:
                row_squares += (
                    _overflowing(square_bounds(gradient, table.dtype), state.dtype).sum(axis=2, keepdims=True)
                    / table.dim
                )
            else:
                self._check_state(sums, square_bounds(gradient, table.dtype), state.dtype)
                if table.is_fused:  # The fused kernel divides by its float32 sum, before a narrow state overflows.
                    assert self.start is not None
                    sums = np.where(np.isinf(sums), self.start + gradient.values**2, sums)
            factor = self.rate / (np.sqrt(np.maximum(sums, 1)) + adagrad.epsilon)
            yield columns, stored(gradient, table.dtype).scaled(factor, roundings=_ADAGRAD_ROUNDINGS)
        if adagrad.is_row_wise:
            if batch.is_sampled:  # The other columns can only add to the state.
                row_squares[2] = np.inf
            self._check_state(to_doubles(state), row_squares, state.dtype)

    def _check_weights(self, before: torch.Tensor) -> None:
        what = "the updated weights"
        weights = self.table.weights
        assert weights
        after = rows_of(weights.matrix, self.batch.entries[0])
        if bool(after.isnan().any()):
            raise WrongResult(f"{what} hold NaN")
        sample, gradient = self.batch.expected_weight_gradient()
        change = stored(gradient, after.dtype).scaled(self.rate, unit=LEARNING_RATE, roundings=1)
        expected = ColumnSpan(0, 1).read(before[sample], unit=float(self.batch.is_probe)) + change
        require_close(what, to_doubles(after[sample]), expected, after.dtype, True)
