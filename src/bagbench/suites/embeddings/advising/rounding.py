"""Measures how far a narrower dtype moves a table's output. The parent has no torch, so numpy does the rounding."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.tables import Spec, tables_of

Values = NDArray[np.float64]

# Both are choices. The error of so many outputs is steady to two digits, and longer bags do not change it.
_OUTPUTS = 2**12
_LONGEST_BAG = 256
_SIGNIFICANT_BITS = {"float32": 24, "float16": 11, "bfloat16": 8}
_POOLING: dict[str, Callable[..., Values]] = {"sum": np.sum, "mean": np.mean, "max": np.max}


def rounded_to(values: Values, dtype: str) -> Values:
    """Round to the nearest, and ties to even. The dtype's range is not limited."""
    fractions, exponents = np.frexp(values)
    bits = _SIGNIFICANT_BITS[dtype]
    return np.asarray(np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits))


def output_error(case: Spec, dtype: str) -> float:
    """Return the root mean square of the error over that of the output, for a table as torch.nn initialises it."""
    table = tables_of(case)[0]
    pool = _POOLING[table.get("mode", "sum")]
    bags = np.random.default_rng(0).standard_normal((_OUTPUTS, min(table.get("bag_size", 1), _LONGEST_BAG)))
    exact = pool(bags, axis=1)
    narrow = rounded_to(pool(rounded_to(bags, dtype), axis=1), dtype)  # torch adds 16-bit values in float32.
    return float(np.linalg.norm(narrow - exact) / np.linalg.norm(exact))
