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
MOST_TABLES = 20_000  # A choice. Meta's traces have up to 856 tables.

# The first pair is AutoShard's, and the second is NeuroShard's.
_PREPARED_KEYS = [("lS_indices", "lS_offsets"), ("indices", "offsets")]


class TraceTable(NamedTuple):
    ids: NDArray[Any]
    offsets: NDArray[Any]  # The first is 0, and there is one more than there are bags.
    rows: int  # The largest id plus one, and at least LEAST_ROWS.


def _are_tensors(content: object, dimensions: list[int]) -> bool:
    if not isinstance(content, list | tuple) or not all(isinstance(item, StoredTensor) for item in content):
        return False
    return [len(tensor.shape) for tensor in content] == dimensions


def _are_tables(ids: Any, offsets: Any) -> bool:
    """Tell whether both are equally long lists of 1-D tensors, with at least one table and one bag."""
    dimensions = [1] * len(ids)
    return bool(ids) and _are_tensors(ids, dimensions) and _are_tensors(offsets, dimensions) and offsets[0].size > 1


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
        if lists and _are_tables(*lists):
            self._ids, self._offsets = lists
            self.tables = len(self._ids)
            self.batch = self._offsets[0].size - 1
            self.lookups = sum(ids.size for ids in self._ids)
        elif _are_tensors(content, [1, 1, 2]) and content[2].size:
            self._ids, self._offsets, self._lengths = content
            self.tables, self.batch = self._lengths.shape
            self.lookups = self._ids.size
            self._check_ends()
        else:
            raise self._error(
                "does not hold the tensors (indices, offsets, lengths), with lengths of shape (tables, batch), "
                "nor a dict with a list of indices and a list of offsets"
            )
        if self.tables > MOST_TABLES:
            raise self._error(f"has {self.tables:,} tables, and the limit is {MOST_TABLES:,}")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}. Check how the trace was made.")

    def _check_ends(self) -> None:
        count = self.tables * self.batch + 1
        if self._offsets.size != count:
            raise self._error(f"its offsets disagree with its lengths: there are {self._offsets.size:,}, not {count:,}")
        first = int(self._archive.read(self._offsets, 0, 1)[0])
        last = int(self._archive.read(self._offsets, count - 1, count)[0])
        if (first, last) != (0, self.lookups):
            raise self._error(f"its offsets run from {first:,} to {last:,}, but it has {self.lookups:,} indices")

    def _read_prepared(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        ids = self._archive.read(self._ids[number])
        offsets = self._archive.read(self._offsets[number])
        spans_the_ids = len(offsets) == self.batch + 1 and offsets[0] == 0 and offsets[-1] == len(ids)
        if not spans_the_ids or np.diff(offsets).min(initial=0) < 0:
            raise self._error(f"the offsets of table {number} disagree with its indices")
        return ids, offsets

    def _read_from_tuple(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        read = self._archive.read
        offsets = read(self._offsets, number * self.batch, (number + 1) * self.batch + 1)
        lengths = read(self._lengths, number, number + 1)[0]
        wrong = np.flatnonzero((np.diff(offsets) != lengths) | (lengths < 0))
        if len(wrong):
            raise self._error(
                f"its offsets disagree with its lengths, or a length is negative, at table {number}, bag {wrong[0]}"
            )
        if offsets[0] < 0 or offsets[-1] > self.lookups:
            raise self._error(f"the offsets of table {number} lie outside its indices")
        return read(self._ids, int(offsets[0]), int(offsets[-1])), offsets - offsets[0]

    def table(self, number: int) -> TraceTable:
        if not 0 <= number < self.tables:
            raise InputError(f"{self.path}: has no table {number}. Its tables are 0 to {self.tables - 1}.")
        ids, offsets = self._read_prepared(number) if self._is_prepared else self._read_from_tuple(number)
        # Read as unsigned, a negative id is the largest, so one pass finds both.
        largest = int(ids.view(f"u{ids.itemsize}").max(initial=0))
        if largest > np.iinfo(ids.dtype).max:
            raise self._error(f"table {number} has a negative id, {ids.min()}")
        return TraceTable(ids, offsets, max(largest + 1, LEAST_ROWS))


@contextmanager
def open_trace(path: Path, advance: Advance = lambda *_: None, scratch: Path | None = None) -> Iterator[Trace]:
    with open_archive(path, advance, scratch) as archive:
        yield Trace(path, archive)
