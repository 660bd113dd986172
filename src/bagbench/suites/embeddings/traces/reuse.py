"""Counts how often ids repeat, in Meta's 17 bins: (0,1], (1,2], (2,4], ... (16384,32768], and more."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 17
BIN_FLOORS = (1, *(2**power + 1 for power in range(BINS - 1)))  # Each is the least count in its bin.

# All of these are choices.
_CHUNK = 2**20  # So many ids at a time make numpy's cost per call negligible, and need little temporary memory.
_MOST_COPIED_BYTES = 2**30  # Larger ids are sorted as they are, since a copy in int32 would add to the peak memory.
_MOST_COUNTERS = 2**18  # While the counters fit the cache, counting beats sorting.


class Reuse(NamedTuple):
    distinct: NDArray[np.int64]  # The number of ids in each bin.
    lookups: NDArray[np.int64]  # The lookups of each bin's ids.

    @staticmethod
    def shares(counts: NDArray[np.int64]) -> list[float]:
        total = int(counts.sum())
        return [int(count) / total if total else 0.0 for count in counts]


def _run_lengths(ordered: NDArray[Any]) -> Iterator[NDArray[np.int64]]:
    """Yield the lengths of runs of equal ids, in pieces that each end where a run does."""
    start = 0
    while start < len(ordered):
        piece = ordered[start : start + _CHUNK]
        stop = int(ordered.searchsorted(piece[-1], side="right"))
        yield np.diff(np.flatnonzero(piece[1:] != piece[:-1]), prepend=-1, append=stop - start - 1)
        start = stop


def _counts(ids: NDArray[Any], rows: int) -> Iterator[NDArray[np.int64]]:
    """Count each id, in memory that follows the number of lookups, never the size of an id. It may reorder `ids`."""
    if rows <= _MOST_COUNTERS:
        counts = np.zeros(rows, dtype=np.int64)
        for start in range(0, len(ids), _CHUNK):
            counts += np.bincount(ids[start : start + _CHUNK], minlength=rows)
        yield counts
        return
    if rows <= 2**31 and ids.nbytes <= _MOST_COPIED_BYTES:
        ids = ids.astype(np.int32, copy=False)  # int32 sorts twice as fast.
    ids.sort()
    yield from _run_lengths(ids)


def measure_reuse(ids: NDArray[Any], rows: int) -> Reuse:
    """Count the ids and the lookups in each bin. `rows` must be above every id, and `ids` may be reordered."""
    top = BIN_FLOORS[-1]
    by_count = np.zeros(top + 1, dtype=np.int64)
    for counts in _counts(ids, rows):
        by_count += np.bincount(np.minimum(counts, top), minlength=top + 1)
    lookups = np.add.reduceat(by_count * np.arange(top + 1), BIN_FLOORS)
    lookups[-1] = len(ids) - lookups[:-1].sum()  # The last bin's counts were cut off at `top`.
    return Reuse(np.add.reduceat(by_count, BIN_FLOORS), lookups)
