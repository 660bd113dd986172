"""Pooled lookups in float64 numpy, sharing no code with torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagbench.workloads.lengths import Ints

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Expected:
    """Each value is a sum. Its rounding error grows with the number and the size of its terms."""

    values: Doubles
    magnitude: Doubles  # the sum of the terms' absolute values
    terms: Ints  # broadcasts against values

    @classmethod
    def exactly(cls, values: Doubles) -> "Expected":
        """Values that are copied, not computed."""
        return cls(values, np.abs(values), np.zeros(1, dtype=np.int64))

    def scaled(self, factor: float | Doubles) -> "Expected":
        return Expected(self.values * factor, self.magnitude * np.abs(factor), self.terms + 1)

    def summed_into(self, entries: Ints, size: int) -> "Expected":
        """A vector whose entry `entries[k]` collects value k."""
        terms = np.bincount(entries, minlength=size) + self.terms.max(initial=0)
        values, magnitude = (
            np.bincount(entries, part, size).astype(np.float64) for part in (self.values, self.magnitude)
        )
        return Expected(values, magnitude, terms)

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(self.values + other.values, self.magnitude + other.magnitude, self.terms + other.terms)


def _reduce_runs(reduce: np.ufunc, rows: Doubles, lengths: Ints) -> Doubles:
    """Reduce consecutive runs of rows. An empty run gives zeros."""
    result = np.zeros((len(lengths), rows.shape[1]))
    starts = np.cumsum(lengths) - lengths
    # reduceat is slow on short runs, so it gets only those that need it.
    result[lengths == 1] = rows[starts[lengths == 1]]
    is_long = lengths > 1
    if is_long.any():
        sizes = lengths[is_long]
        result[is_long] = reduce.reduceat(rows[np.repeat(is_long, lengths)], np.cumsum(sizes) - sizes)
    return result


def sum_runs(rows: Doubles, lengths: Ints) -> Expected:
    return Expected(_reduce_runs(np.add, rows, lengths), _reduce_runs(np.add, np.abs(rows), lengths), lengths[:, None])


def sum_by_id(ids: Ints, rows: Doubles) -> tuple[Ints, Expected]:
    """The distinct ids in order, and the sum of each one's rows."""
    distinct, counts = np.unique(ids, return_counts=True)
    return distinct, sum_runs(rows[np.argsort(ids, kind="stable")], counts)


@dataclass(frozen=True)
class PooledLookup:
    """`rows[k]` is the table's row `ids[k]`. Lookups of `padding` count for nothing."""

    ids: Ints
    rows: Doubles
    lengths: Ints
    mode: str = "sum"
    weights: Doubles | None = None
    padding: int | None = None

    @cached_property
    def _bag(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def _counted(self) -> NDArray[np.bool_]:
        return np.asarray(self.ids != (-1 if self.padding is None else self.padding))

    @cached_property
    def _counted_lengths(self) -> Ints:
        return np.bincount(self._bag[self._counted], minlength=len(self.lengths))

    @cached_property
    def _scale(self) -> Doubles:
        scale = self._counted * (1.0 if self.weights is None else self.weights)
        if self.mode == "mean":
            scale = scale / np.maximum(self._counted_lengths, 1)[self._bag]
        return np.asarray(scale, dtype=np.float64)[:, None]

    @cached_property
    def _maxima(self) -> Doubles:
        return _reduce_runs(np.maximum, self.rows[self._counted], self._counted_lengths)

    def _winners(self) -> NDArray[np.bool_]:
        """Where each maximum came from. Of equal values the first wins, as in torch."""
        positions = np.arange(len(self.ids), dtype=np.float64)[:, None]
        is_maximum = (self.rows == self._maxima[self._bag]) & self._counted[:, None]
        first = _reduce_runs(np.minimum, np.where(is_maximum, positions, np.inf), self.lengths)
        return np.asarray(positions == first[self._bag])

    def output(self) -> Expected:
        if self.mode == "max":
            return Expected.exactly(self._maxima)
        return sum_runs(self.rows * self._scale, self.lengths)

    def table_gradient(self, grad_output: Doubles) -> Expected:
        """For the rows that were looked up, in order. Every other row's is zero."""
        return sum_by_id(self.ids, grad_output[self._bag] * (self._winners() if self.mode == "max" else self._scale))[1]

    def weight_gradient(self, grad_output: Doubles) -> Expected:
        products = grad_output[self._bag] * self.rows
        return Expected(products.sum(axis=1), np.abs(products).sum(axis=1), np.array([self.rows.shape[1]]))
