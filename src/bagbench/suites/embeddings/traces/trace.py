"""Reads a trace one table at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagbench.errors import InputError
from bagbench.suites.embeddings.traces.archive import StoredTensor, TensorArchive, open_archive
from bagbench.suites.embeddings.traces.unpacking import Advance

LEAST_ROWS = 100  # AutoShard's table_configs.json gives a table at least this many rows.
MOST_TABLES = 20_000  # Meta's traces have up to 856 tables.

# The first pair is AutoShard's, and the second is NeuroShard's.
_PREPARED_KEYS = [("lS_indices", "lS_offsets"), ("indices", "offsets")]


class TraceTable(NamedTuple):
    ids: NDArray[Any]
    offsets: NDArray[Any]  # They start at 0, and there is one more than there are bags.
    rows: int  # This is the largest id plus one, and at least LEAST_ROWS.


def _are_tensors(content: object, dimensions: list[int]) -> bool:
    is_sequence = isinstance(content, list | tuple) and all(isinstance(item, StoredTensor) for item in content)
    return is_sequence and [len(tensor.shape) for tensor in content] == dimensions  # type: ignore[attr-defined]


def _lists_of_tables(content: object) -> tuple[Any, Any] | None:
    for ids, offsets in _PREPARED_KEYS:
        if isinstance(content, dict) and isinstance(content.get(ids), list | tuple):
            return content[ids], content.get(offsets)
    return None


class Trace:
    """A trace is Meta's tuple (indices, offsets, lengths), or a prepared data.pt with a tensor for each table."""

    def __init__(self, path: Path, archive: TensorArchive) -> None:
        self.path = path
        self._archive = archive
        content: Any = archive.content
        lists = _lists_of_tables(content)
        self._is_prepared = lists is not None
        if lists:
            self._ids, self._offsets = lists
            is_sound = self._ids and all(_are_tensors(part, [1] * len(self._ids)) for part in lists)
            is_sound = is_sound and self._offsets[0].size > 1
        else:
            is_sound = _are_tensors(content, [1, 1, 2]) and content[2].size
        if not is_sound:
            raise self._error(
                "does not hold the tensors (indices, offsets, lengths), with lengths of shape (tables, batch), "
                "nor a dict with a list of indices and a list of offsets"
            )
        if self._is_prepared:
            self.tables, self.batch = len(self._ids), self._offsets[0].size - 1
            self.lookups = sum(ids.size for ids in self._ids)
        else:
            self._ids, self._offsets, self._lengths = content
            (self.tables, self.batch), self.lookups = self._lengths.shape, self._ids.size
            self._check_ends()
        if self.tables > MOST_TABLES:
            raise self._error(f"has {self.tables:,} tables, and the limit is {MOST_TABLES:,}")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}. Check how the trace was made.")

    def _check_ends(self) -> None:
        count = self.tables * self.batch + 1
        if self._offsets.size != count:
            raise self._error(f"its offsets disagree with its lengths: there are {self._offsets.size:,}, not {count:,}")
        first, last = (int(self._archive.read(self._offsets, at, at + 1)[0]) for at in (0, count - 1))
        if (first, last) != (0, self.lookups):
            raise self._error(f"its offsets run from {first:,} to {last:,}, but it has {self.lookups:,} indices")

    def _read(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        read = self._archive.read
        if self._is_prepared:
            ids = read(self._ids[number])
            offsets = read(self._offsets[number])
            if (
                len(offsets) != self.batch + 1
                or offsets[0]
                or offsets[-1] != len(ids)
                or np.diff(offsets).min(initial=0) < 0
            ):
                raise self._error(f"the offsets of table {number} disagree with its indices")
            return ids, offsets
        offsets = read(self._offsets, number * self.batch, (number + 1) * self.batch + 1)
        lengths = read(self._lengths, number, number + 1)[0]
        if len(wrong := np.flatnonzero((np.diff(offsets) != lengths) | (lengths < 0))):
            raise self._error(
                f"its offsets disagree with its lengths, or a length is negative, at table {number}, bag {wrong[0]}"
            )
        if offsets[0] < 0 or offsets[-1] > self.lookups:
            raise self._error(f"the offsets of table {number} lie outside its indices")
        return read(self._ids, int(offsets[0]), int(offsets[-1])), offsets - offsets[0]

    def table(self, number: int) -> TraceTable:
        if not 0 <= number < self.tables:
            raise InputError(f"{self.path}: has no table {number}. Its tables are 0 to {self.tables - 1}.")
        ids, offsets = self._read(number)
        # Read as unsigned, a negative id is the largest, so one pass finds both.
        largest = int(ids.view(f"u{ids.itemsize}").max(initial=0))
        if largest > np.iinfo(ids.dtype).max:
            raise self._error(f"table {number} has a negative id, {ids.min()}")
        return TraceTable(ids, offsets, max(largest + 1, LEAST_ROWS))


@contextmanager
def open_trace(path: Path, advance: Advance = lambda *_: None, scratch: Path | None = None) -> Iterator[Trace]:
    with open_archive(path, advance, scratch) as archive:
        yield Trace(path, archive)
