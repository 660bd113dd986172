"""On CUDA, a case's limit is the bound that the measured bandwidth sets on the bytes that must move.

Bytes that could stay in the L2 cache need not move. Counting them would give a bound that cases beat.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch

from bagbench.engine.worker import bandwidth, clocks
from bagbench.model.least_work import Buffer, LeastWork, Move, NoLimit, Selection, batches_of


def _selected_bytes(source: Buffer, selection: Selection, batches: int) -> int:
    is_selected = np.zeros(source.size // selection.row_bytes, dtype=bool)
    is_selected[selection.ids[:batches]] = True
    return int(np.count_nonzero(is_selected)) * selection.row_bytes


def _touches(moves: Sequence[Move], batches: int) -> Iterator[tuple[Buffer, int, bool]]:
    """Yield each buffer that the first calls touch, the number of its bytes, and whether they are written."""
    for move in moves:
        size = _selected_bytes(move.source, move.selection, batches) if move.selection else move.source.size
        yield move.source, size, False
        if move.updates:
            yield move.source, size, True
        if move.writes:
            yield move.writes, move.writes.size, True


def _read_and_written(moves: Sequence[Move], batches: int) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    read: dict[Buffer, int] = {}
    written: dict[Buffer, int] = {}
    for buffer, size, is_written in _touches(moves, batches):
        sizes = written if is_written else read
        sizes[buffer] = max(size, sizes.get(buffer, 0))
    return read, written


def bytes_that_must_move(moves: Sequence[Move], cache_bytes: int, is_flushed: bool) -> float:
    """Return the bytes that a call takes from one GPU's memory or gives to it, however well the cache is used."""

    def over(batches: int) -> float:
        read, written = _read_and_written(moves, batches)
        inputs = sum(size for buffer, size in read.items() if buffer.tensor is not None)
        read_back = sum(size for buffer, size in read.items() if buffer.tensor is None)
        beyond_cache = [max(size - cache_bytes, 0) for size in (read_back, sum(written.values()))]
        return (sum(beyond_cache) + (inputs if is_flushed else max(inputs - cache_bytes, 0))) / batches

    # One batch may fit the cache, while all that take turns do not.
    return max(over(1), over(batches_of(moves)))


@cache
def _bytes_per_second(device: str) -> float:
    gb_per_second = bandwidth.copy_bandwidth(device, cpu_cache=0, free_memory=0)["gb_per_second"]
    if not gb_per_second:
        raise NoLimit("the GPU had no room to measure its bandwidth")
    return 1e9 * gb_per_second


def bandwidth_bound(work: LeastWork, is_flushed: bool) -> float:
    """Return the seconds of the GPU that needs longest."""
    if not work.moves:
        raise NoLimit("the call moves no data, so the GPU's bandwidth sets no bound")
    seconds = 0.0
    for device in {move.device for move in work.moves}:
        moves = [move for move in work.moves if move.device == device]
        if size := bytes_that_must_move(moves, clocks.l2_bytes(torch.device(device)), is_flushed):
            seconds = max(seconds, size / _bytes_per_second(device))
    if not seconds:
        raise NoLimit("the data fits the GPU's L2 cache, so the bandwidth sets no bound. Add --flush-l2 to get one")
    return seconds
