"""Checks a step of Adam, of AdamW, or of SparseAdam, which moves only the rows that have a gradient."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.checking.batch import BatchCheck
from bagbench.suites.embeddings.checking.bounds import refuse, require_close, square_bounds, stored
from bagbench.suites.embeddings.checking.columns import ColumnSpan, rows_of, write_rows
from bagbench.suites.embeddings.checking.reference import Expected

_BETAS = 0.9, 0.999  # torch's defaults.
_ROUNDINGS = 6  # The root, its correction, the epsilon, the quotient, the rate and its correction.


class AdamCheck:
    """Create it before the step. The moments start at the size of one gradient's share, so that both terms show."""

    def __init__(self, batch: BatchCheck, rate: float) -> None:
        assert batch.table.adam
        self.batch = batch
        self.table = batch.table
        self.rate = rate
        self.adam = batch.table.adam
        self.moments = [self.adam.state[name].data for name in ("exp_avg", "exp_avg_sq")]
        self.step = float(self.adam.state["step"]) + 1
        has_gradient = (batch.counts > 0) & (batch.watched != self.table.padding)
        self.moves = (has_gradient | (not self.table.sparse))[:, None]
        # A kernel may or may not list the padding row in a sparse gradient. With no first moment it stays either way.
        self.start = np.exp2(np.log2(batch.typical_square) // 2 - 3) * (batch.watched != self.table.padding)[:, None]
        self.start_square = batch.typical_square / 1024
        if not self.table.sparse:
            self.moments[0].zero_()  # The other rows would move at the check's rate, and not be put back.
        for moment, start in zip(self.moments, (self.start, self.start_square), strict=True):
            if bool(batch.borrow(moment, batch.watched).isnan().any()):
                raise WrongResult("the calls left NaN in Adam's state")
            write_rows(moment, batch.watched, torch.from_numpy(start).expand(-1, self.table.dim))

    def changes(self) -> Iterator[tuple[ColumnSpan, Expected]]:
        """Check the step's own moments, and take the change from them."""
        if float(self.adam.state["step"]) != self.step:
            raise WrongResult("Adam did not count the step")
        table = self.table
        (beta, beta_square) = _BETAS
        first, second = (rows_of(moment, self.batch.watched) for moment in self.moments)
        eps = torch.finfo(table.dtype).eps
        correction = math.sqrt(1 - beta_square**self.step)
        for columns, gradient in self.batch.expected_gradients():
            mean = columns.values(first)
            square = columns.values(second)
            kept = np.broadcast_to(self.start * np.where(self.moves, beta, 1), mean.shape)
            added = stored(gradient, table.dtype).scaled(-np.sign(self.rate) * (1 - beta), roundings=3)
            require_close("Adam's first moment", mean, Expected(kept, 1.25 * kept) + added, table.dtype, True)

            squares = square_bounds(gradient, table.dtype)
            least, exact, greatest = self.start_square * beta_square + (1 - beta_square) * squares
            least = np.where(self.moves | (self.start == 0), least, self.start_square)
            greatest = np.where(self.moves & (self.start > 0), greatest, self.start_square)
            greatest = np.where(squares[2] * (1 + 4 * eps) > torch.finfo(table.dtype).max, np.inf, greatest)
            is_right = (least * (1 - 4 * eps) <= square) & (square <= greatest * (1 + 4 * eps))
            refuse("Adam's second moment", ~is_right, square, exact)

            if table.is_fused:  # The fused kernel divides by its float32 square, before a narrow state overflows.
                square = np.where(np.isinf(square), exact, square)
            divisor = np.sqrt(square) / correction + self.adam.epsilon / (correction if table.sparse else 1)
            change = -abs(self.rate) / (1 - beta**self.step) * mean / divisor * self.moves
            expected = Expected(change, np.abs(change), np.array([_ROUNDINGS]))
            if self.adam.weight_decay:
                decay = -abs(self.rate) * self.adam.weight_decay * self.batch.read_before(columns).values
                expected += Expected(decay, np.abs(decay), np.array([1]))
            yield columns, expected
