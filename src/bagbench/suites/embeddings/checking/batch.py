"""Checks the output and gradients of one batch of one table against the reference."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.checking.bounds import require_close, require_form
from bagbench.suites.embeddings.checking.columns import (
    CHUNK_VALUES,
    ColumnSpan,
    as_matrix,
    rows_of,
    to_doubles,
    write_rows,
)
from bagbench.suites.embeddings.checking.probes import TABLE_UNIT, Probe
from bagbench.suites.embeddings.checking.reference import Doubles, Expected, PooledLookup, add_up
from bagbench.suites.embeddings.checking.tables import CheckedTable, is_finite
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.sizes import thorough_width

_SAMPLED_VALUES = 2**14  # A quick check reads this many where it has no checksum, which takes about 0.3 ms.
_IDLE_ROWS = 64  # A choice. Rows that were not looked up are watched too, since nothing must reach them.


def _nonzero_rows(matrix: torch.Tensor) -> Ints:
    is_used = (matrix.amax(dim=1) != 0) | (matrix.amin(dim=1) != 0)
    return np.flatnonzero(is_used.cpu().numpy())


class BatchCheck:
    """A thorough check compares value by value, as far as the size allows. A quick one has a checksum for each row."""

    def __init__(
        self, table: CheckedTable, batch: int, thorough: bool, random: np.random.Generator, undo: ExitStack
    ) -> None:
        self.table = table
        self.ids = table.ids[batch]
        self.thorough = thorough
        self.random = random
        self.undo = undo
        self.is_probe = False
        self.table_unit = 0.0  # Every value of the table is a whole multiple of this, or 0 if that is not known.
        self.density = 0.0  # The share of a probe's output gradients that is not zero.
        self._quick_rows: Expected | None = None

    @cached_property
    def _watched(self) -> tuple[Ints, Ints]:
        idle = self.random.integers(len(self.table.table.tensor), size=_IDLE_ROWS)
        rows, slots = np.unique(np.concatenate([self.ids, idle]), return_inverse=True)
        return rows, slots[: len(self.ids)]

    @property
    def watched(self) -> Ints:
        """Return the rows whose gradient and update are compared, in order."""
        return self._watched[0]

    @property
    def slots(self) -> Ints:
        """Return the position of each lookup's row among the watched rows."""
        return self._watched[1]

    @cached_property
    def counts(self) -> Ints:
        """Count how often each watched row is looked up."""
        return np.bincount(self.slots, minlength=len(self.watched))

    @property
    def typical_square(self) -> Doubles:
        """Return a power of two near the square of each watched row's gradient, as a column."""
        # A probe's terms have one sign. The real ones are uniform in [-1, 1), so their variance is a third.
        squares = (self.counts * self.density) ** 2 if self.is_probe else self.counts / 3
        squares = squares.clip(1, torch.finfo(self.table.dtype).max / 4)
        return np.asarray(np.exp2(np.round(np.log2(squares))), np.float64)[:, None]

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """Return the weights that the batch uses, and the position of each lookup's weight among them."""
        assert self.table.weights
        select = self.table.weights.entries
        return np.unique(select(self.ids), return_inverse=True) if select else (np.arange(len(self.ids)),) * 2

    @cached_property
    def columns(self) -> list[ColumnSpan]:
        table = self.table
        dim = self.table.dim
        lookups = len(self.ids)
        width = thorough_width(dim, lookups, len(table.lengths)) if self.thorough else 1
        if table.mode != "max" and not table.adagrad and not table.adam:
            return [ColumnSpan.folded(dim, width)]
        if self.thorough:  # Maxima and adaptive steps are not linear, so they have no checksums.
            return [ColumnSpan(start, min(dim, start + width)) for start in range(0, dim, width)]
        width = min(dim, max(1, _SAMPLED_VALUES // max(lookups, 1)))
        start = int(self.random.integers(dim - width + 1))
        return [ColumnSpan(start, start + width)]

    def borrow(self, matrix: torch.Tensor, ids: Ints) -> torch.Tensor:
        """Copy some rows, and put them back when the check ends."""
        saved = rows_of(matrix, ids)
        self.undo.callback(write_rows, matrix, ids, saved)
        return saved

    @cached_property
    def before(self) -> torch.Tensor:
        """Return the watched rows as the calls find them."""
        return self.borrow(self.table.table.matrix, self.watched)

    def keep_inputs(self) -> None:
        """Read the rows and the weights, before a step changes them."""
        self._row_source, self.reference  # noqa: B018 - both are cached

    def probe_densities(self, with_gradients: bool) -> list[float]:
        return self._probe.densities(*self.hottest(with_gradients))

    def hottest(self, with_gradients: bool) -> tuple[int, int]:
        """Return the most lookups that add to one row's gradient, and to one weight's."""
        weights = self.table.weights
        if not with_gradients:
            return 0, 0
        is_learned = weights is not None and weights.tensor.requires_grad
        return int(self.counts.max()), int(np.bincount(self.entries[1]).max(initial=0)) if is_learned else 0

    @property
    def _probe(self) -> Probe:
        return Probe(self.table, self.columns[0].group, self.random)

    def start_probe(self, density: float, with_gradients: bool) -> None:
        """Put a probe's values in place of the real ones."""
        table = self.table
        probe = self._probe
        self.is_probe = True
        self.density = density
        if table.mode == "max" or table.unpack:  # The rows only change places: few values would tie, or not unpack.
            self.before = self.before.flip(0)
        else:
            tile = probe.table_tile(len(self.watched)).to(self.before)
            self.before = rows_of(tile, np.arange(len(self.watched)) % len(tile))
            self.table_unit = TABLE_UNIT
        write_rows(table.table.matrix, self.watched, self.before)
        if table.weights:
            self.borrow(table.weights.matrix, self.entries[0])
            write_rows(table.weights.matrix, self.entries[0], probe.weights(len(self.entries[0])))
        if with_gradients and 0 in table.grad_output.matrix.stride():  # One expanded value cannot be thinned.
            value = table.grad_output.matrix[:1, :1]
            self.density = 1.0
            self.undo.callback(value.copy_, value.clone())
            value.fill_(-1)
        elif with_gradients:
            matrix = table.grad_output.matrix
            self.undo.callback(matrix.copy_, matrix.clone())
            matrix.copy_(probe.grad_output(density))

    def replace_rows(self, rows: torch.Tensor) -> None:
        """Put other values in the watched rows, until the check ends."""
        self.before  # noqa: B018 - it arranges to put the rows back
        write_rows(self.table.table.matrix, self.watched, rows)
        self.before = rows
        self._quick_rows = None
        vars(self).pop("_row_source", None)

    @cached_property
    def reference(self) -> PooledLookup:
        table = self.table
        weights = None
        if table.weights:
            weights = to_doubles(rows_of(table.weights.matrix, self.entries[0]))[self.entries[1], 0]
        return PooledLookup(
            self.ids, table.lengths, table.mode, weights, table.padding, self.is_probe, table.scales_by_frequency
        )

    @cached_property
    def _row_source(self) -> tuple[torch.Tensor, Ints]:
        """Return a matrix and the position of each lookup's row in it. An unchanged table needs only its first rows."""
        table = self.table.table
        if self.is_probe or table.is_updated:
            return self.before, self.slots
        return table.matrix[: len(table.tile)], self.ids % len(table.tile)

    @cached_property
    def _grad_source(self) -> tuple[torch.Tensor, Ints]:
        grad_output = self.table.grad_output
        bag = self.reference.bag
        period = len(grad_output.tensor if self.is_probe else grad_output.tile)
        return grad_output.matrix[:period], bag % period

    def read_before(self, columns: ColumnSpan) -> Expected:
        """Read the watched rows as the calls find them. A quick check has one span of columns, and reads it once."""
        rows = self._quick_rows or columns.read(self.before, self.table_unit)
        self._quick_rows = None if self.thorough else rows
        return rows

    def _rows(self, columns: ColumnSpan) -> Expected:
        matrix, index = self._row_source
        if self.table.unpack:
            matrix = self.table.unpack(matrix)
            # Scale times code and the row's minimum are added apart, and each is as large as the row's range.
            ranges = 3 * matrix.abs().amax(dim=1, keepdim=True).expand_as(matrix)
            return replace(columns.read_rows(matrix, index), magnitude=columns.read_rows(ranges, index).magnitude)
        if self.table.table.is_updated:
            return self.read_before(columns).take(index)
        return columns.read_rows(matrix, index, self.table_unit)

    @property
    def is_sampled(self) -> bool:
        return self.columns[-1].stop - self.columns[0].start < self.table.dim

    def screen(self, what: str, matrix: torch.Tensor) -> None:
        """Require finite values, even in the columns that a sample leaves out."""
        if self.is_sampled and not is_finite(matrix):
            raise WrongResult(f"{what} holds NaN or infinity")

    def output(self, output: torch.Tensor) -> None:
        what = "the output"
        like = self.table.grad_output.tensor
        require_form(what, output, like.view(self.table.output_shape or like.shape))
        matrix = as_matrix(output.reshape(like.shape))
        self.screen(what, matrix)
        for columns in self.columns:
            expected = self.reference.output(self._rows(columns))
            require_close(what, columns.values(matrix), expected, output.dtype, False, columns.group)

    def expected_gradients(self) -> Iterator[tuple[ColumnSpan, Expected]]:
        """Yield the expected gradient of the watched rows for each span of columns."""
        for columns in self.columns:
            grad_outputs = columns.read_rows(*self._grad_source, unit=float(self.is_probe))
            rows = self._rows(columns) if self.table.mode == "max" else None
            terms = self.reference.gradient_terms(grad_outputs, rows)
            yield columns, terms.summed_into(self.slots, len(self.watched), self.is_probe)

    def _refuse_strays(self, used: Ints) -> None:
        if len(stray := used[~np.isin(used, self.ids)]):
            raise WrongResult(f"the table's gradient is not zero in row {stray[0]}, which was never looked up")

    def _sparse_rows(self, gradient: torch.Tensor) -> tuple[torch.Tensor, Ints]:
        """Return the values of a sparse gradient, and their positions among the watched rows."""
        ids = gradient._indices()[0].cpu().numpy()
        values = gradient._values().data
        if np.array_equal(ids, self.ids):
            return values, self.slots
        slots = np.searchsorted(self.watched, ids).clip(max=len(self.watched) - 1)
        unknown = np.flatnonzero(self.watched[slots] != ids)
        self._refuse_strays(ids[unknown[_nonzero_rows(rows_of(values, unknown))]])
        return values, slots

    def table_gradient(self, gradient: torch.Tensor) -> None:
        what = "the table's gradient"
        table = self.table
        require_form(what, gradient, table.table.tensor)
        if gradient.is_sparse != table.sparse:
            raise WrongResult(f"{what} should be {'sparse' if table.sparse else 'dense'}, but is not")
        if table.coalesces and not bool((gradient._indices().diff() > 0).all()):
            raise WrongResult(f"{what} should be coalesced, but its rows repeat or are out of order")
        rows, slots = (
            self._sparse_rows(gradient) if table.sparse else (rows_of(as_matrix(gradient), self.watched), None)
        )
        if self.thorough and not table.sparse:
            self._refuse_strays(_nonzero_rows(as_matrix(gradient)))
        self.screen(what, rows)
        for columns, expected in self.expected_gradients():
            actual = columns.values(rows) if slots is None else add_up(columns.values(rows), slots, len(self.watched))
            require_close(what, actual, expected, gradient.dtype, True, columns.group)

    def expected_weight_gradient(self) -> tuple[slice, Expected]:
        """Return the gradient of the weights in use. Each needs whole rows, so a quick check takes a sample."""
        assert self.table.weights
        (used, places) = self.entries
        dim = self.table.dim
        stride = 1 if self.thorough else max(1, min(len(used), math.ceil(len(places) * dim / _SAMPLED_VALUES)))
        first = int(self.random.integers(stride))
        lookups = np.flatnonzero(places % stride == first)
        dots = np.empty((2, len(lookups), 1))
        chunk = max(1, CHUNK_VALUES // dim)
        for start in range(0, len(lookups), chunk):
            products, grad_outputs = (
                to_doubles(rows_of(matrix, index[lookups[start : start + chunk]]))
                for matrix, index in (self._row_source, self._grad_source)
            )
            products *= grad_outputs
            dots[:, start : start + chunk, 0] = products.sum(axis=1), np.abs(products).sum(axis=1)
        if self.table.padding is not None:
            dots[:, self.ids[lookups] == self.table.padding] = 0
        expected = Expected(dots[0], dots[1], np.array([dim]), self.table_unit)
        sample = slice(first, None, stride)
        if self.table.weights.entries:
            expected = expected.summed_into(places[lookups] // stride, len(used[sample]), self.is_probe)
        return sample, expected

    def weight_gradient(self, gradient: torch.Tensor) -> None:
        what = "the weights' gradient"
        weights = self.table.weights
        assert weights
        require_form(what, gradient, weights.tensor)
        used = rows_of(as_matrix(gradient.flatten()), self.entries[0])
        if int(gradient.count_nonzero()) != int(used.count_nonzero()):
            raise WrongResult(f"{what} is not zero for a weight that was never used")
        if not self.thorough and bool(used.isnan().any()):
            raise WrongResult(f"{what} holds NaN")
        sample, expected = self.expected_weight_gradient()
        require_close(what, to_doubles(used[sample]), expected, gradient.dtype, weights.entries is not None)
