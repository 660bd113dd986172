"""Compares torch's results with the reference, within what rounding can explain."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from bagbench.model.operator import WrongForm, WrongResult
from bagbench.suites.embeddings.checking.reference import Doubles, Expected


def require_form(what: str, actual: object, like: torch.Tensor) -> None:
    if not isinstance(actual, torch.Tensor):
        raise WrongForm(f"{what} is {type(actual).__name__}, but should be a tensor")
    if (actual.dtype, actual.shape, actual.device) != (like.dtype, like.shape, like.device):
        forms = [f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}" for tensor in (actual, like)]
        raise WrongForm(f"{what} is {forms[0]}, but should be {forms[1]}")


def _is_exact(expected: Expected, dtype: torch.dtype) -> NDArray[np.bool_]:
    """Mark the sums whose partial sums, in any order, are all numbers that `dtype` holds."""
    return np.asarray(expected.magnitude <= expected.unit * 2 / torch.finfo(dtype).eps)


def stored(expected: Expected, dtype: torch.dtype) -> Expected:
    """Treat the sums as finished before they are used, so that an exact one counts as a single term."""
    return (
        replace(expected, terms=np.where(_is_exact(expected, dtype), 1, expected.terms)) if expected.unit else expected
    )


def tolerance(expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool) -> Doubles:
    """Allow two roundings in `dtype`, plus the worst case of adding the terms in any order. Exact sums get nothing.

    Pooling adds 16-bit values in float32. A table's gradient and update are added in the table's own dtype.
    """
    kind = torch.finfo(dtype)
    adding_eps = kind.eps if accumulates_in_dtype else min(kind.eps, torch.finfo(torch.float32).eps)
    roundings = np.where(expected.terms > 0, 2, 0)  # A copied value has no terms, and must be exact.
    allowed = (roundings * kind.eps + expected.terms * (adding_eps / 2)) * expected.magnitude
    allowed += kind.smallest_normal * kind.eps * expected.terms
    if expected.unit:
        allowed[_is_exact(expected, dtype)] = 0
    return np.asarray(allowed)


def least_size(expected: Expected, dtype: torch.dtype) -> Doubles:
    """Return how small a sum of terms with one sign can come out, even where its tolerance is larger than itself.

    Such a sum never shrinks as terms are added, though in 16 bits it stops growing. Multiples of a unit are exact until
    then. Other terms reach at least the sum of the largest few, which is at least their share of the whole.
    """
    kind = torch.finfo(dtype)
    size = np.abs(expected.values)
    few = np.minimum(expected.terms, 1 / kind.eps)
    share = few / np.maximum(expected.terms, 1) * (1 - (2 + few / 2) * kind.eps)
    least = np.maximum(
        share * size - kind.smallest_normal * kind.eps * few, np.minimum(size, expected.unit * 2 / kind.eps)
    )
    return np.where(size == expected.magnitude, least, 0)


def square_bounds(gradient: Expected, dtype: torch.dtype) -> Doubles:
    """Return the least, the exact and the greatest square of the gradient."""
    size = np.abs(gradient.values)
    allowed = tolerance(gradient, dtype, True)
    least = np.maximum(size - allowed, least_size(gradient, dtype))
    return np.square([least.clip(min=0), size, size + allowed])


def refuse(what: str, wrong: NDArray[np.bool_], actual: Doubles, expected: Doubles, kind: str = "values") -> None:
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise WrongResult(
            f"{what} differs from the float64 reference in {wrong.sum():,} of {wrong.size:,} {kind} checked, "
            f"such as {actual[at]:.7g} for {expected[at]:.7g}"
        )


def require_close(
    what: str, actual: Doubles, expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool, group: int = 1
) -> None:
    """Refuse values beyond the tolerance. Each value stands for `group` columns, as `ColumnSpan` says."""
    allowed = tolerance(expected, dtype, accumulates_in_dtype)
    # The checksums of the inputs and of the result each round too, in float32 or better.
    slack = 0.0 if group == 1 else (group + 1) * min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)
    if slack:
        allowed += slack * expected.magnitude
        # Each of a checksum's columns underflows by itself, and counts up to twice.
        allowed += 2 * group * torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps * expected.terms
    with np.errstate(invalid="ignore"):
        wrong = ~(np.abs(actual - expected.values) <= allowed)  # NaN is wrong too.
        if accumulates_in_dtype and expected.terms.max(initial=0) * torch.finfo(dtype).eps > 1:
            least = least_size(expected, dtype) * (1 - slack - 1e-9)
            wrong |= (least > 0) & (actual * np.sign(expected.values) < least)
    if wrong.any():
        may_overflow = np.isfinite(expected.magnitude) & (expected.magnitude > torch.finfo(dtype).max)
        wrong &= ~(may_overflow & (np.isinf(actual) if group == 1 else ~np.isfinite(actual)))
        refuse(what, wrong, actual, expected.values, "values" if group == 1 else "checksums")
