"""Arithmetic on consecutive groups of one flat array at once, which keeps a year of runs quick."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Values = float | Floats  # One case has a value, and many cases have an array.


def starts_of(sizes: Ints) -> Ints:
    return np.asarray(np.cumsum(sizes) - sizes)


def sums(values: Floats, sizes: Ints) -> Floats:
    """Add up each group along the last axis. No group may be empty."""
    return np.asarray(np.add.reduceat(values, starts_of(sizes), axis=-1))


def sorted_within(values: Floats, sizes: Ints) -> Floats:
    """Groups of one size are sorted as the rows of a matrix, which is many times faster than one sort by two keys."""
    ordered = np.empty_like(values)
    starts = starts_of(sizes)
    for size in np.unique(sizes):
        places = starts[sizes == size, None] + np.arange(size)
        ordered[places] = np.sort(values[places], axis=1)
    return ordered


def medians(values: Floats, sizes: Ints) -> Floats:
    ordered = sorted_within(values, sizes)
    starts = starts_of(sizes)
    return np.asarray((ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2)
