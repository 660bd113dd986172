"""Comparing torch's results with the reference, within what rounding can explain."""

import numpy as np
import torch

from bagbench.operators.reference import Doubles, Expected, sum_by_id
from bagbench.workloads.lengths import Ints


class WrongResult(Exception):
    """An operator's result is not the reference's."""


def to_doubles(tensor: torch.Tensor) -> Doubles:
    return tensor.detach().cpu().to(torch.float64).numpy()


def gather(tensor: torch.Tensor, ids: Ints) -> Doubles:
    """Advanced indexing, not the index_select that the embedding operators are built on."""
    return to_doubles(tensor.detach()[torch.from_numpy(ids).to(tensor.device)])


def tolerance(expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool = False) -> Doubles:
    """Two roundings in `dtype`, plus the worst case of adding up the terms in any order.

    Pooling adds 16-bit values in float32. A table's gradient and update are added in the table's own dtype.
    """
    kind = torch.finfo(dtype)
    adding_eps = kind.eps if accumulates_in_dtype else min(kind.eps, torch.finfo(torch.float32).eps)
    relative = 2 * kind.eps + expected.terms * adding_eps / 2
    underflow = kind.smallest_normal * kind.eps * expected.terms
    return np.asarray(relative * expected.magnitude + underflow)


def _require_close(what: str, actual: Doubles, expected: Doubles, allowed: Doubles) -> None:
    wrong = ~(np.abs(actual - expected) <= allowed)  # NaN is wrong too
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise WrongResult(
            f"{what} differs from the float64 reference in {wrong.sum():,} of {wrong.size:,} values, "
            f"the first being {actual[at]:.7g} for {expected[at]:.7g} (tolerance {allowed[at]:.2g})"
        )


def _require_form(what: str, actual: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if (tuple(actual.shape), actual.dtype) != (shape, dtype):
        raise WrongResult(f"{what} is {actual.dtype} {tuple(actual.shape)}, but should be {dtype} {shape}")


def check_tensor(
    what: str, actual: torch.Tensor, expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool = False
) -> None:
    _require_form(what, actual, expected.values.shape, dtype)
    _require_close(what, to_doubles(actual), expected.values, tolerance(expected, dtype, accumulates_in_dtype))


def _nonzero_rows(matrix: torch.Tensor) -> Ints:
    is_used = (matrix.amax(dim=1) != 0) | (matrix.amin(dim=1) != 0)
    return np.flatnonzero(is_used.cpu().numpy())


def check_table_gradient(
    actual: torch.Tensor, table: torch.Tensor, sparse: bool, ids: Ints, expected: Expected
) -> None:
    """`expected` holds the rows `ids`. Never builds a float64 copy of the whole table."""
    what = "the table's gradient"
    _require_form(what, actual, tuple(table.shape), table.dtype)
    if actual.is_sparse != sparse:
        raise WrongResult(f"{what} should be {'sparse' if sparse else 'dense'}, but is not")
    if sparse:
        present, summed = sum_by_id(actual._indices()[0].cpu().numpy(), to_doubles(actual._values()))
        known = np.isin(present, ids)
        stray = present[~known & summed.values.any(axis=1)]
        rows = np.zeros_like(expected.values)
        rows[np.searchsorted(ids, present[known])] = summed.values[known]
    else:
        stray = np.setdiff1d(_nonzero_rows(actual), ids)
        rows = gather(actual, ids)
    if len(stray):
        raise WrongResult(f"{what} is not zero in row {stray[0]}, which was never looked up")
    _require_close(what, rows, expected.values, tolerance(expected, table.dtype, accumulates_in_dtype=True))
