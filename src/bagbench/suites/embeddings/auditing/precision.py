"""Holds a kernel's error against float64 to the error that torch's own function makes on the same inputs."""

import math
from typing import NamedTuple

import numpy as np
import torch

from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.checking.reference import Doubles, Expected

# The root mean square of the errors may reach the largest of three allowances. Both factors are choices.
_TIMES_TORCHS = 5  # Rounding twice, or adding in another order, gives under twice torch's error.
_TIMES_A_PLAIN_SUM = 16
_ONE_ROUNDING = 0.3  # A rounding error is uniform within half of eps, so its root mean square is 0.29 of eps.
_PLAIN_SUM = 0.2  # Adding terms of random sign one by one errs by about 0.17 of eps times the sum of their sizes.


class Errors(NamedTuple):
    """Each is the root mean square of the errors, as a share of the results' typical size."""

    of_kernel: float
    of_torch: float


def _root_mean_square(values: Doubles) -> float:
    return math.sqrt(np.square(values).mean()) if values.size else 0.0


def require_precise(
    what: str, actual: Doubles, torchs: Doubles, expected: Expected, dtype: torch.dtype, accumulates_in_dtype: bool
) -> Errors:
    """The worst case of a long sum is so wide that a kernel could compute in half the precision within it."""
    kind = torch.finfo(dtype)
    adding_eps = kind.eps if accumulates_in_dtype else min(kind.eps, torch.finfo(torch.float32).eps)
    counts = np.isfinite(torchs) & np.isfinite(actual) & (expected.magnitude > 0)
    values = expected.values[counts]
    magnitude = expected.magnitude[counts]
    terms = np.broadcast_to(np.maximum(expected.terms, 1), counts.shape)[counts]
    if not values.size:
        return Errors(0.0, 0.0)
    size = max(_root_mean_square(values), _root_mean_square(magnitude / np.sqrt(terms)), kind.smallest_normal)
    error = _root_mean_square(actual[counts] - values)
    error_of_torch = _root_mean_square(torchs[counts] - values)
    allowed = max(
        _TIMES_TORCHS * max(error_of_torch, _ONE_ROUNDING * kind.eps * size),
        _TIMES_A_PLAIN_SUM * _PLAIN_SUM * adding_eps * _root_mean_square(magnitude),
        # Equal terms, as of one repeated id, all round the same way, and so can reach the worst case.
        adding_eps / 2 * _root_mean_square(terms * values**2 / magnitude),
    )
    if error > allowed:
        raise WrongResult(
            f"{what} has too little precision: its error against float64 is {error / size:.1e} of its size, where "
            f"torch's is {error_of_torch / size:.1e}"
        )
    return Errors(error / size, error_of_torch / size)
