"""Computes pooled lookups in float64 numpy, and shares no code with torch."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.inputs.lengths import Ints

Doubles = NDArray[np.float64]


def add_up(rows: Doubles, labels: Ints, size: int) -> Doubles:
    """Row i of the result is the sum of the rows whose label is i."""
    width = rows.shape[1]
    # bincount takes a few nanoseconds a value, however short the runs are. reduceat and add.at take ten times that.
    cells = labels if width == 1 else (labels[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, rows.ravel(), size * width).astype(np.float64, copy=False).reshape(size, width)


@dataclass(frozen=True)
class Expected:
    """A matrix of sums. The rounding error of each grows with the number and the size of its terms."""

    values: Doubles
    magnitude: Doubles  # The sum of the terms' absolute values.
    terms: Ints = field(default_factory=lambda: np.zeros(1, dtype=np.int64))  # A copied value has none.
    unit: float = 0.0  # Every term is a multiple of this power of two. It is zero where there is none.

    def take(self, index: Ints) -> "Expected":
        """Select some rows of a matrix of copied values."""
        return replace(self, values=self.values.take(index, axis=0), magnitude=self.magnitude.take(index, axis=0))

    def scaled(self, factor: float | Doubles, unit: float = 0.0, roundings: int = 0) -> "Expected":
        """Multiply by factors that are multiples of `unit`."""
        return Expected(self.values * factor, self.magnitude * np.abs(factor), self.terms + roundings, self.unit * unit)

    def summed_into(self, labels: Ints, size: int, skip_zeros: bool) -> "Expected":
        """Add up the rows by label. Adding zero never rounds, so `skip_zeros` sharpens the bound, at some cost."""
        if skip_zeros:
            terms = add_up((self.magnitude > 0).astype(np.float64), labels, size).astype(np.int64)
        else:
            terms = np.bincount(labels, minlength=size)[:, None]
        values = add_up(self.values, labels, size)
        magnitude = add_up(self.magnitude, labels, size)
        return Expected(values, magnitude, terms + self.terms.max(initial=0), self.unit)

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(
            self.values + other.values,
            self.magnitude + other.magnitude,
            self.terms + other.terms,
            min(self.unit, other.unit),
        )


def _reduce_runs(reduce: np.ufunc, rows: Doubles, lengths: Ints) -> Doubles:
    """Reduce consecutive runs of rows. An empty run gives zeros."""
    result = np.zeros((len(lengths), rows.shape[1]))
    is_filled = lengths > 0
    if is_filled.any():
        result[is_filled] = reduce.reduceat(rows, (np.cumsum(lengths) - lengths)[is_filled])
    return result


@dataclass(frozen=True)
class PooledLookup:
    """The reference for one batch. The `rows` that its methods take are the table's rows at `ids`."""

    ids: Ints
    lengths: Ints
    mode: str  # One of "sum", "mean", "max", or "copy" for a lookup without bags.
    weights: Doubles | None = None
    padding: int | None = None  # Lookups of this row count for nothing.
    is_probe: bool = False  # The weights are whole numbers, and most terms are zero.
    scales_by_frequency: bool = False  # A row's gradient is divided by how often the batch looks it up.

    @cached_property
    def bag(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def _counted(self) -> NDArray[np.bool_]:
        return np.asarray(self.ids != (-1 if self.padding is None else self.padding))

    @cached_property
    def _counted_lengths(self) -> Ints:
        return np.bincount(self.bag[self._counted], minlength=len(self.lengths))

    def _weighted(self, terms: Expected) -> Expected:
        if self.weights is None and self.padding is None and self.mode != "mean":
            return terms
        scale = self._counted * (1.0 if self.weights is None else self.weights)
        if self.mode == "mean":
            scale = scale / np.maximum(self._counted_lengths, 1)[self.bag]
        has_whole_scales = self.is_probe and self.mode != "mean"
        return terms.scaled(np.asarray(scale, dtype=np.float64)[:, None], unit=1.0 if has_whole_scales else 0.0)

    def _maxima(self, rows: Doubles) -> Doubles:
        return _reduce_runs(np.maximum, rows if self.padding is None else rows[self._counted], self._counted_lengths)

    def _winners(self, rows: Doubles) -> Doubles:
        """Return one where a maximum came from, and zero elsewhere. Of equal values the first wins, as in torch."""
        lookups, columns = np.nonzero((rows == self._maxima(rows).take(self.bag, axis=0)) & self._counted[:, None])
        first = np.unique(self.bag[lookups] * rows.shape[1] + columns, return_index=True)[1]
        winners = np.zeros(rows.shape)
        winners[lookups[first], columns[first]] = 1
        return winners

    def output(self, rows: Expected) -> Expected:
        if self.mode == "copy":
            return rows  # The padding row is copied too: padding only stops the gradient.
        if self.mode == "max":
            maxima = self._maxima(rows.values)
            return Expected(maxima, np.abs(maxima))
        return self._weighted(rows).summed_into(self.bag, len(self.lengths), self.is_probe)

    def gradient_terms(self, grad_outputs: Expected, rows: Expected | None) -> Expected:
        """Return what each lookup adds to its row's gradient, from its bag's `grad_outputs`.

        Only mode max needs `rows`.
        """
        if rows is not None:
            return grad_outputs.scaled(self._winners(rows.values), unit=1)
        if not self.scales_by_frequency:
            return self._weighted(grad_outputs)
        _, places, counts = np.unique(self.ids, return_inverse=True, return_counts=True)
        return self._weighted(grad_outputs).scaled(1 / counts[places][:, None], roundings=2)
