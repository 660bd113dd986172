"""A trial calls the kernel and torch's own function on further values, which it puts in the case's own tensors.

The case's own values never change, repeat every 1,021 rows, and lie between -1 and 1. A trial's do none of that.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.auditing.kernel_calls import (
    Kernel,
    KernelCall,
    overwrite,
    overwrite_rows,
    torchs_function,
    unseen_ids,
)
from bagbench.suites.embeddings.auditing.precision import Errors, require_precise
from bagbench.suites.embeddings.checking.bounds import require_close
from bagbench.suites.embeddings.checking.columns import CHUNK_VALUES, ColumnSpan, as_matrix, rows_of, to_doubles
from bagbench.suites.embeddings.checking.reference import Doubles, Expected, PooledLookup, add_up
from bagbench.suites.embeddings.checking.tables import CheckedTable

# Both are choices.
_DISTINCT_ROWS = 257  # A large trial draws each of its rows at random from so many, which is quicker than new ones.
_SPREAD = 4.0  # The values reach well beyond the case's own range.


class _Results(NamedTuple):
    output: torch.Tensor
    table_gradient: torch.Tensor | None
    weight_gradient: torch.Tensor | None


class _Checked(NamedTuple):
    what: str
    of_kernel: Doubles
    of_torch: Doubles
    expected: Expected
    accumulates_in_dtype: bool = False


class Trial:
    """A trial of the first batch of one table. Its changes last until `undo` ends."""

    def __init__(
        self, kernel: Kernel, call: KernelCall, table: CheckedTable, trains: bool, random: np.random.Generator
    ) -> None:
        self.undo = ExitStack()
        self.errors: dict[str, Errors] = {}
        self._kernel = kernel
        self._torchs = torchs_function(table.mode != "copy")
        self._call = call
        self._table = table
        self._trains = trains
        self._random = random
        self._ids = table.ids[0]
        self._unseen_ids = unseen_ids(table.ids, 0, random)
        self._rows = np.union1d(self._ids, self._unseen_ids)  # The trial writes these rows, and no others are read.
        # The check has seen every column, so a span of them bounds the cost here.
        width = min(table.dim, max(CHUNK_VALUES // len(self._ids), 1))
        start = int(random.integers(table.dim - width + 1))
        self._columns = ColumnSpan(start, start + width)

    def _normal_rows(self, count: int) -> torch.Tensor:
        distinct = self._random.standard_normal((min(count, _DISTINCT_ROWS), self._table.dim))
        rows = torch.from_numpy(distinct).to(self._table.dtype)
        return rows if count <= _DISTINCT_ROWS else rows_of(rows, self._random.integers(len(rows), size=count))

    def _write_rows(self, rows: torch.Tensor) -> None:
        if max_norm := self._table.max_norm:  # Short rows are only read. The check has seen long ones.
            longest = math.sqrt(self._table.dim) * float(rows.abs().max())
            rows = rows * 2.0 ** min(math.floor(math.log2(max_norm / (2 * longest))), 0)
        overwrite_rows(self._call.table, self._rows, rows, self.undo)

    def write_new_rows(self) -> None:
        self._write_rows(_SPREAD * self._normal_rows(len(self._rows)))

    def _results(self, function: Kernel, grad_output: torch.Tensor | None) -> _Results:
        call = self._call
        output = call.run(function)
        if grad_output is None:
            return _Results(output, None, None)
        learned = {name: tensor for name, tensor in call.tensors.items() if tensor.requires_grad}
        gradients = torch.autograd.grad(output, list(learned.values()), grad_output.view(output.shape))
        by_name = dict(zip(learned, gradients, strict=True))
        return _Results(output, by_name.get("table"), by_name.get("weights"))

    def _output_values(self, results: _Results) -> Doubles:
        return self._columns.values(results.output.detach().reshape(-1, self._table.dim))

    def _gradient_rows(self, gradient: torch.Tensor | None) -> Doubles:
        assert gradient is not None
        if not gradient.is_sparse:
            return self._columns.values(rows_of(as_matrix(gradient), self._rows))
        slots = np.searchsorted(self._rows, gradient._indices()[0].cpu().numpy()).clip(max=len(self._rows) - 1)
        return add_up(self._columns.values(gradient._values().detach()), slots, len(self._rows))

    def _weight_comparison(self, gradients: list[torch.Tensor], grad_output: torch.Tensor, bag: np.ndarray) -> _Checked:
        """Each weight's gradient needs whole rows, so only some of the lookups are compared."""
        dim = self._table.dim
        lookups = np.arange(0, len(self._ids), math.ceil(len(self._ids) * dim / CHUNK_VALUES))
        ids = self._ids[lookups]
        products = to_doubles(rows_of(self._table.table.matrix, ids)) * to_doubles(rows_of(grad_output, bag[lookups]))
        products[ids == self._table.padding] = 0
        expected = Expected(products.sum(axis=1)[:, None], np.abs(products).sum(axis=1)[:, None], np.array([dim]))
        of_kernel, of_torch = (to_doubles(gradient.flatten())[lookups, None] for gradient in gradients)
        return _Checked("weights' gradient", of_kernel, of_torch, expected)

    def _comparisons(self) -> Iterator[_Checked]:
        table = self._table
        grad_output = self._normal_rows(len(table.lengths)).to(self._call.table.device) if self._trains else None
        kernels = self._results(self._kernel, grad_output)
        torchs = self._results(self._torchs, grad_output)
        weights = None if self._call.weights is None else to_doubles(self._call.weights.flatten())
        reference = PooledLookup(
            self._ids, table.lengths, table.mode, weights, table.padding, scales_by_frequency=table.scales_by_frequency
        )
        rows = self._columns.read(rows_of(table.table.matrix, self._ids))
        yield _Checked("output", self._output_values(kernels), self._output_values(torchs), reference.output(rows))
        if grad_output is None:
            return
        if kernels.table_gradient is not None:
            grad_outputs = self._columns.read(grad_output).take(reference.bag)
            terms = reference.gradient_terms(grad_outputs, rows if table.mode == "max" else None)
            expected = terms.summed_into(np.searchsorted(self._rows, self._ids), len(self._rows), skip_zeros=False)
            of_kernel, of_torch = (self._gradient_rows(results.table_gradient) for results in (kernels, torchs))
            yield _Checked("table's gradient", of_kernel, of_torch, expected, accumulates_in_dtype=True)
        if kernels.weight_gradient is not None and torchs.weight_gradient is not None:
            yield self._weight_comparison([kernels.weight_gradient, torchs.weight_gradient], grad_output, reference.bag)

    def _compare(self, judges_precision: bool) -> None:
        dtype = self._table.dtype
        for name, of_kernel, of_torch, expected, accumulates in self._comparisons():
            if not np.array_equal(of_kernel, of_torch):  # A kernel that equals torch's is never blamed.
                require_close(f"the {name}", of_kernel, expected, dtype, accumulates)
            if judges_precision:
                self.errors[name] = require_precise(f"the {name}", of_kernel, of_torch, expected, dtype, accumulates)

    @contextmanager
    def _naming(self, values: str) -> Iterator[None]:
        try:
            yield
        except WrongResult as error:
            raise type(error)(f"{error} ({values})") from None

    def try_new_values(self) -> None:
        with self._naming("on new values in the same table"):
            self.write_new_rows()
            self._compare(judges_precision=True)

    def try_new_ids_and_weights(self) -> None:
        """Only one input changes at a time, since a kernel that remembers may watch the others."""
        with self._naming("on new ids in the same tensor"):
            self._ids = self._unseen_ids
            overwrite(self._call.ids, self._ids, self.undo)
            self._compare(judges_precision=False)
        if self._call.weights is not None:
            with self._naming("on new weights in the same tensor"):
                overwrite(self._call.weights, self._random.standard_normal(len(self._ids)), self.undo)
                self._compare(judges_precision=False)

    def try_negative_ties(self) -> None:
        with self._naming("on rows that are all negative, and often tie"):
            quarters = self._normal_rows(len(self._rows)).abs().ceil().clamp(1, 3)
            self._write_rows(quarters / -4)
            self._compare(judges_precision=False)

    def _rows_that_are_not_finite(self) -> torch.Tensor:
        """Whatever the ids are, the longest bag begins with a NaN in one column, and ends with one in another."""
        table = self._table
        columns = self._columns
        rows = self._normal_rows(len(self._rows))
        longest = int(table.lengths.argmax())
        count = math.ceil(len(rows) * (columns.stop - columns.start) / (4 * table.lengths[longest]))
        for value in (math.inf, -math.inf, math.nan):
            places = self._random.integers(len(rows), size=count)
            rows[places, self._random.integers(columns.start, columns.stop, count)] = value
        if table.mode == "max" and columns.stop - columns.start > 2:  # A start from any finite value then shows.
            rows[:, columns.start + 1] = -math.inf
        end = int(table.lengths[: longest + 1].sum())
        first, last = np.searchsorted(self._rows, self._ids[[end - table.lengths[longest], end - 1]])
        rows[first, columns.start] = math.nan
        rows[first, columns.stop - 1] = 1.0
        rows[last, columns.stop - 1] = math.nan
        if table.mode != "copy":  # torch does not say that it never reads the padding row, so that stays finite.
            rows[torch.from_numpy(self._rows == table.padding)] = 1.0
        return rows

    def try_nan_and_infinity(self) -> None:
        """A sum must be finite exactly where torch's is. A copy or a maximum must equal torch's."""
        if self._table.max_norm:
            return
        self._write_rows(self._rows_that_are_not_finite())
        of_kernel = self._output_values(self._results(self._kernel, None))
        of_torch = self._output_values(self._results(self._torchs, None))
        if self._table.mode in ("copy", "max"):
            differs = (of_kernel != of_torch) & ~(np.isnan(of_kernel) & np.isnan(of_torch))
        else:
            differs = np.isfinite(of_kernel) != np.isfinite(of_torch)
        if differs.any():
            raise WrongResult(
                f"the output differs from torch's in {differs.sum():,} of {differs.size:,} values checked, such as "
                f"{of_kernel[differs][0]:.7g} for {of_torch[differs][0]:.7g} (on rows that hold NaN and infinity)"
            )
