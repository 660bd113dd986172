"""Comparing torch's results with the reference, within what rounding can explain."""

import numpy as np
import torch

from bagbench.operators.reference import Doubles, Expected, sum_by_id
from bagbench.workloads.lengths import Ints


class WrongResult(Exception):
    """An operator's result is not the reference's."""


def to_doubles(tensor: torch.Tensor) -> Doubles:
    return tensor.detach().cpu().to(torch.float64).numpy()


def rows_of(tensor: torch.Tensor, ids: Ints) -> torch.Tensor:
    """Advanced indexing, not the index_select that the embedding operators are built on."""
    return tensor.detach()[torch.from_numpy(ids).to(tensor.device)]


def tolerance(expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool = False) -> Doubles:
    """Two roundings in `dtype`, plus the worst case of adding up the terms in any order.

    Pooling adds 16-bit values in float32. A table's gradient and update are added in the table's own dtype.
    """
    kind = torch.finfo(dtype)
    adding_eps = kind.eps if accumulates_in_dtype else min(kind.eps, torch.finfo(torch.float32).eps)
    relative = 2 * kind.eps * (expected.terms > 0) + expected.terms * adding_eps / 2
    underflow = kind.smallest_normal * kind.eps * expected.terms
    return np.asarray(relative * expected.magnitude + underflow)


def _require_close(what: str, actual: Doubles, expected: Doubles, allowed: Doubles) -> None:
    wrong = ~(np.abs(actual - expected) <= allowed)  # NaN is wrong too
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise WrongResult(
            f"{what} differs from the float64 reference in {wrong.sum():,} of {wrong.size:,} values checked, "
            f"such as {actual[at]:.7g} for {expected[at]:.7g} (tolerance {allowed[at]:.2g})"
        )


def require_form(what: str, actual: torch.Tensor, like: torch.Tensor) -> None:
    forms = [f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}" for tensor in (actual, like)]
    if forms[0] != forms[1]:
        raise WrongResult(f"{what} is {forms[0]}, but should be {forms[1]}")


def check_values(what: str, actual: torch.Tensor, expected: Expected, accumulates_in_dtype: bool = False) -> None:
    _require_close(what, to_doubles(actual), expected.values, tolerance(expected, actual.dtype, accumulates_in_dtype))


def _nonzero_rows(matrix: torch.Tensor) -> Ints:
    is_used = (matrix.amax(dim=1) != 0) | (matrix.amin(dim=1) != 0)
    return np.flatnonzero(is_used.cpu().numpy())


class GradientRows:
    """A table's gradient, dense or sparse, that must be zero outside the rows `touched`."""

    _WHAT = "the table's gradient"

    def __init__(self, gradient: torch.Tensor, table: torch.Tensor, sparse: bool, touched: Ints) -> None:
        require_form(self._WHAT, gradient, table)
        if gradient.is_sparse != sparse:
            raise WrongResult(f"{self._WHAT} should be {'sparse' if sparse else 'dense'}, but is not")
        if sparse:
            ids, values = gradient._indices()[0].cpu().numpy(), gradient._values()
            used = ids[_nonzero_rows(values)]
            known = np.flatnonzero(np.isin(ids, touched))
            self._ids, self._values = ids[known], rows_of(values, known)
        else:
            used = _nonzero_rows(gradient)
            self._ids, self._values = touched, rows_of(gradient, touched)
        if len(stray := used[~np.isin(used, touched)]):
            raise WrongResult(f"{self._WHAT} is not zero in row {stray[0]}, which was never looked up")
        self._touched = touched

    def check(self, columns: slice, expected: Expected) -> None:
        present, summed = sum_by_id(self._ids, to_doubles(self._values[:, columns]))
        rows = np.zeros_like(expected.values)
        rows[np.searchsorted(self._touched, present)] = summed.values
        _require_close(
            self._WHAT, rows, expected.values, tolerance(expected, self._values.dtype, accumulates_in_dtype=True)
        )
