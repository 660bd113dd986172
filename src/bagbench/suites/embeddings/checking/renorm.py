"""Checks `max_norm`, under which a forward call first scales down the long rows that it looks up."""

import math

import numpy as np
import torch

from bagbench.suites.embeddings.checking.batch import BatchCheck
from bagbench.suites.embeddings.checking.bounds import require_close
from bagbench.suites.embeddings.checking.columns import rows_of, to_doubles
from bagbench.suites.embeddings.checking.reference import Expected

_EPSILON = 1e-7  # torch adds this to a norm before it divides by it.


def lengthen_rows(check: BatchCheck) -> None:
    """Earlier calls have left no row too long. Make about half of them so, and the others clearly shorter."""
    assert check.table.max_norm
    tile = check.table.table.tile  # The table's first values were this block of rows, repeated.
    rows = tile[check.watched % len(tile)].astype(np.float64)
    is_long = check.random.random(len(rows)) < 0.5
    is_long[check.slots[:1]] = True  # At least one row that is looked up must be long.
    norms = check.table.max_norm * np.where(is_long, 1.5, 0.5) / np.maximum(np.linalg.norm(rows, axis=1), _EPSILON)
    check.replace_rows(torch.from_numpy(rows * norms[:, None]).to(check.before))


def require_renormed(check: BatchCheck) -> None:
    """Check the rows after a forward call. The output is then checked against the rows as they are now."""
    table = check.table
    before = to_doubles(check.before)
    assert table.max_norm
    norms = np.linalg.norm(before, axis=1)
    after = rows_of(table.table.matrix, check.watched)
    is_scaled = (check.counts > 0) & (norms > table.max_norm)
    values = before * np.where(is_scaled, table.max_norm / (norms + _EPSILON), 1)[:, None]
    roundings = np.where(is_scaled, table.dim + 2, 0)  # The norm's sum, the division and the product each round.
    expected = Expected(values, np.abs(values), roundings[:, None])
    require_close("the table under max_norm", to_doubles(after), expected, after.dtype, accumulates_in_dtype=False)
    check.replace_rows(after)


def shorten_rows(check: BatchCheck) -> None:
    """Scale the rows by a power of two until none is near the limit, so that further calls only read them."""
    assert check.table.max_norm
    longest = float(np.linalg.norm(to_doubles(check.before), axis=1).max())
    factor = 2.0 ** -math.ceil(math.log2(max(1.0, 2 * longest / check.table.max_norm)))
    check.table_unit *= factor
    check.replace_rows(check.before * factor)
