"""Hands a case's least work to least_work.c."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Any

import torch

from bagbench.model.least_work import Buffer, LeastWork, Move, NoLimit, batches_of
from bagbench.model.operator import Call

_SMALL_WRITE = 2**18  # Every core's own cache holds this many bytes, and plain stores are then the quickest.
_LEAST_SHARE_BY_ID = 0.05  # A choice. Beside far more that is read whole, the way to read rows is worth no trial.


class Reads(IntEnum):
    """How rows are read by their ids: several side by side, or one at a time with a kind of prefetch or none."""

    IN_GROUPS = 0
    PLAIN = 1
    INTO_L1 = 2
    INTO_L2 = 3
    FOR_ONE_USE = 4


class Stores(IntEnum):
    CACHED = 0
    MEMSET = 1
    STREAMING = 2


@dataclass(frozen=True)
class Style:
    """A style is one way to make the moves. Which is the quickest depends on the machine and on the sizes."""

    reads: Reads
    stores: Stores
    threads: int


class _CMove(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_void_p),
        ("source_bytes", ctypes.c_int64),
        ("ids", ctypes.c_void_p),
        ("ids_in_a_batch", ctypes.c_int64),
        ("row_bytes", ctypes.c_int64),
        ("updates", ctypes.c_int64),
        ("target", ctypes.c_void_p),
        ("target_bytes", ctypes.c_int64),
    )


class _CJob(ctypes.Structure):
    _fields_ = (
        ("moves", ctypes.POINTER(_CMove)),
        ("move_count", ctypes.c_int64),
        ("reads", ctypes.c_int64),
        ("stores", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("parallel", ctypes.c_void_p),
        ("thread_number", ctypes.c_void_p),
        ("thread_count", ctypes.c_void_p),
    )


@cache
def _load(library: str) -> Any:
    try:
        make_moves = ctypes.PyDLL(library).make_moves  # Unlike CDLL, it spends no time on giving up Python's lock.
    except OSError as error:
        raise NoLimit(f"its compiled code does not load ({error}). Set BAGBENCH_CACHE to another folder") from None
    make_moves.restype = None
    return make_moves


@cache
def _openmp_functions() -> list[ctypes.c_void_p]:
    """GNU's, LLVM's and Intel's runtimes all have these. A look-up in torch's library goes on to those it loaded."""
    torchs = ctypes.CDLL(torch._C.__file__)
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"
    try:
        return [ctypes.cast(torchs[name], ctypes.c_void_p) for name in names]
    except AttributeError:
        raise NoLimit("several threads need a build of torch with OpenMP") from None


def _require_in_bounds(move: Move) -> None:
    """The C code checks nothing."""
    if (tensor := move.source.tensor) is not None:
        assert tensor.storage_offset() * tensor.element_size() + move.source.size <= tensor.untyped_storage().nbytes()
    assert move.writes is None or (move.writes.tensor is None and not move.updates)
    if (selection := move.selection) and selection.ids.size:
        assert selection.ids.flags.c_contiguous and selection.ids.dtype == "uint32"
        assert (int(selection.ids.max()) + 1) * selection.row_bytes <= move.source.size


def _c_move(move: Move, tensors: dict[Buffer, torch.Tensor]) -> _CMove:
    made = _CMove(source=tensors[move.source].data_ptr(), source_bytes=move.source.size, updates=move.updates)
    if selection := move.selection:
        made.ids = selection.ids.ctypes.data
        made.ids_in_a_batch = selection.ids.shape[1]
        made.row_bytes = selection.row_bytes
    if move.writes:
        made.target = tensors[move.writes].data_ptr()
        made.target_bytes = move.writes.size
    return made


class Mover:
    def __init__(self, work: LeastWork, library: str, threads: int) -> None:
        for move in work.moves:
            _require_in_bounds(move)
        self._work = work
        self._threads = threads
        self._make_moves = _load(library)
        self._openmp = _openmp_functions() if threads > 1 else []
        self.batches = batches_of(work.moves)
        self._c_moves = (_CMove * len(work.moves))()

    @property
    def first_style(self) -> Style:
        return Style(Reads.INTO_L1, Stores.CACHED, self._threads)

    def with_each_read(self, style: Style) -> list[Style]:
        moves = self._work.moves
        by_id = sum(move.selection.ids.shape[1] * move.selection.row_bytes for move in moves if move.selection)
        if by_id > _LEAST_SHARE_BY_ID * sum(move.source.size for move in moves if not move.selection):
            return [replace(style, reads=reads) for reads in Reads]
        return [style]

    def with_each_store(self, style: Style) -> list[Style]:
        """Streaming comes last, since it empties the caches."""
        if sum(move.writes.size for move in self._work.moves if move.writes) > _SMALL_WRITE:
            return [replace(style, stores=stores) for stores in Stores]
        return [style]

    @contextmanager
    def allocated(self) -> Iterator[None]:
        """Calls may run only inside. Their buffers take the memory that the case's calls have freed, and return it."""
        moves = self._work.moves
        buffers = dict.fromkeys(buffer for move in moves for buffer in (move.source, move.writes) if buffer)
        tensors = {buffer: buffer.tensor for buffer in buffers}
        try:
            for buffer in buffers:
                if buffer.tensor is None:
                    tensors[buffer] = torch.empty(buffer.size, dtype=torch.uint8, device="cpu")
        except RuntimeError:
            raise NoLimit("there was no memory left for its output") from None
        self._c_moves[:] = [_c_move(move, tensors) for move in moves]
        yield

    def calls(self, style: Style, numbers: Sequence[int]) -> list[Call]:
        """Return the least work of the case's calls with these numbers."""
        empty_call = self._work.empty_call
        if not self._work.moves:
            return [empty_call] * len(numbers)
        job = ctypes.byref(_CJob(self._c_moves, len(self._c_moves), *astuple(style), *self._openmp))
        make_moves = self._make_moves

        def call_on(batch: int) -> Call:
            def call() -> None:
                empty_call()
                make_moves(job, batch)

            return call

        return [call_on(number % self.batches) for number in numbers]
