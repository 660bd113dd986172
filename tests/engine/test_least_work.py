"""What a case's least work moves, that the C code moves just that, and the bound that it gives on CUDA."""

import ctypes
import mmap
import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.random_cases import may_crash, random_case
from torch._subclasses.fake_tensor import FakeTensorMode

from bagbench.engine.least_work_library import least_work_library
from bagbench.engine.worker import bandwidth_bound, building
from bagbench.engine.worker.core_time import Spent
from bagbench.engine.worker.limit_timer import LimitTimer
from bagbench.engine.worker.mover import Mover, Reads, Stores, Style
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case
from bagbench.model.least_work import Buffer, LeastWork, Move, NoLimit, Selection

ROW = 64 * 4
TABLE = 100 * ROW
BAGS = {"op": "embedding_bag", "rows": 100, "bags": 8, "bag_size": 5, "batches": 2}
LOOKUPS = {"op": "embedding", "rows": 100, "lookups": 40, "batches": 2}
STYLES = [Style(reads, stores, threads) for reads in Reads for stores in Stores for threads in (1, 2)]


@pytest.fixture
def library(c_compiler):
    return least_work_library().path


def work_of(axes):
    operator = building.build(Case(axes))
    operator.first_call()
    return operator.least_work()


def described(move):
    """Return the bytes that a move reads, and what it writes."""
    read = move.selection.ids.shape[1] * move.selection.row_bytes if move.selection else move.source.size
    return read, "the same" if move.updates else move.writes and move.writes.size


FORWARD = (40 * ROW, 8 * ROW)
DENSE_GRADIENT = (8 * ROW, TABLE)
SPARSE_UPDATE = (40 * ROW, "the same")


@pytest.mark.parametrize(
    ("axes", "moves"),
    [
        (BAGS, [FORWARD]),
        (BAGS | {"mode": "max"}, [FORWARD]),
        (BAGS | {"dtype": "float16"}, [(20 * ROW, 4 * ROW)]),
        (BAGS | {"phase": "backward"}, [DENSE_GRADIENT]),
        (BAGS | {"phase": "step"}, [FORWARD, DENSE_GRADIENT, (TABLE, None), (TABLE, "the same")]),
        (BAGS | {"phase": "step", "sparse": True}, [FORWARD, (8 * ROW, None), SPARSE_UPDATE]),
        (
            BAGS | {"phase": "step", "sparse": True, "optimizer": "adam"},
            [FORWARD, (8 * ROW, None), *[SPARSE_UPDATE] * 3],
        ),
        (BAGS | {"op": "dlrm", "tables": 2}, [FORWARD, FORWARD]),
        (LOOKUPS, [(40 * ROW, 40 * ROW)]),
        (LOOKUPS | {"impl": "indexing"}, [(40 * ROW, 40 * ROW)]),
        (LOOKUPS | {"phase": "backward", "sparse": True}, []),
    ],
)
def test_the_moves_of_a_case(axes, moves):
    assert list(map(described, work_of(axes).moves)) == moves


def test_the_least_work_reads_the_cases_own_rows_by_its_own_ids():
    operator = building.build(Case(BAGS))
    (move,) = operator.least_work().moves
    assert move.source.tensor.data_ptr() == operator.timed.tables[0].data_ptr()
    assert np.array_equal(move.selection.ids, operator.timed.inputs[0].ids)


def make_all_moves(work, library, style):
    mover = Mover(work, library, style.threads)
    with mover.allocated():
        for call in mover.calls(style, range(min(mover.batches, 3))):
            call()


@pytest.mark.parametrize("seed", range(24))
def test_the_least_work_changes_no_input(seed, library):
    case = random_case(seed)
    if may_crash(case):
        pytest.skip("this torch can crash on the case")
    with ExitStack() as undo:
        undo.callback(ProcessState.current().restore)
        operator = building.build(case)
        operator.first_call()
    work = operator.least_work()
    inputs = [*operator.timed.tables, *(move.source.tensor for move in work.moves if move.source.tensor is not None)]
    before = [tensor.detach().clone() for tensor in inputs]
    make_all_moves(work, library, STYLES[seed % len(STYLES)])
    assert all(map(torch.equal, inputs, before))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mincore")
@pytest.mark.parametrize("style", STYLES, ids=str)
@pytest.mark.parametrize("id_count", [3, 37])
def test_a_move_reads_its_rows_and_fills_its_target(style, id_count, library, monkeypatch):
    """A row has two pages, and a page exists only once it is read."""
    pages = 256
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    table = torch.frombuffer(memory, dtype=torch.uint8)
    ids = np.random.default_rng(0).permutation(pages // 2)[: 2 * id_count].astype(np.uint32).reshape(2, -1)
    move = Move("cpu", Buffer(len(table), table), Selection(ids, 2 * mmap.PAGESIZE), writes=Buffer(6400))
    guarded = torch.ones(64 + 6400 + 64, dtype=torch.uint8)
    monkeypatch.setattr(torch, "empty", lambda size, **options: guarded[64:-64])
    mover = Mover(LeastWork([move], lambda: None), library, style.threads)
    with mover.allocated():
        mover.calls(style, [1])[0]()

    exists = (ctypes.c_ubyte * pages)()
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(table.data_ptr()), ctypes.c_size_t(len(table)), exists) == 0
    assert np.flatnonzero(np.array(exists) & 1).tolist() == sorted([*(2 * ids[1]), *(2 * ids[1] + 1)])
    assert guarded.tolist() == [1] * 64 + [0] * 6400 + [1] * 64


def test_a_case_that_moves_no_data_has_the_empty_call_as_its_least_work(library):
    work = work_of(LOOKUPS | {"phase": "backward", "sparse": True})
    assert Mover(work, library, 1).calls(STYLES[0], [0, 1]) == [work.empty_call] * 2
    assert work.empty_call()[0].tolist() == [1]


class ScriptedMachine:
    """Stands in for a timer's clock and watch. A call is its style, and takes the time that `seconds_of` gives that."""

    def __init__(self, seconds_of):
        self.seconds_of = seconds_of

    def wall(self, styles):
        return self.seconds_of(styles[0])

    def start(self):
        pass

    def stop(self):
        return Spent(1e9, 1e9, 1e9, 0.0)


def test_a_turn_takes_the_quickest_stores_and_one_thread_while_several_wait(library, monkeypatch):
    by_stores = {Stores.CACHED: 3e-4, Stores.MEMSET: 1e-4, Stores.STREAMING: 2e-4}
    by_threads = {1: 1.0, 2: 0.5}
    machine = ScriptedMachine(lambda style: by_stores[style.stores] * by_threads[style.threads])
    monkeypatch.setattr("bagbench.engine.worker.limit_timer.CpuClock", lambda: machine)
    monkeypatch.setattr(Mover, "calls", lambda mover, style, numbers: [style] * len(numbers))
    work = LeastWork([Move("cpu", Buffer(64), writes=Buffer(2**20))], lambda: None)
    timer = LimitTimer(Mover(work, library, 2), lambda count: [0] * count, machine)
    assert timer.take_turn() == 0.5e-4
    by_threads[2] = 20.0
    assert timer.take_turn() == 1e-4


@pytest.mark.parametrize("quickest", Reads)
def test_a_turn_takes_the_quickest_way_to_read_rows(quickest, library, monkeypatch):
    machine = ScriptedMachine(lambda style: 1e-4 if style.reads is quickest else 2e-4)
    monkeypatch.setattr("bagbench.engine.worker.limit_timer.CpuClock", lambda: machine)
    monkeypatch.setattr(Mover, "calls", lambda mover, style, numbers: [style] * len(numbers))
    assert LimitTimer(Mover(work_of(BAGS), library, 1), lambda count: [0] * count, machine).take_turn() == 1e-4


@pytest.fixture
def bound(monkeypatch):
    """Return the bound of some moves on GPUs that move 1,000 bytes a second, and whose L2 cache holds 1,000."""
    monkeypatch.setattr(bandwidth_bound.clocks, "l2_bytes", lambda device: 1000)
    monkeypatch.setattr(bandwidth_bound, "_bytes_per_second", lambda device: 1000)
    return lambda *moves, is_flushed=False: bandwidth_bound.bandwidth_bound(LeastWork(moves, lambda: None), is_flushed)


def gather(*batches, writes=0):
    selection = Selection(np.array(batches, dtype=np.uint32), row_bytes=500)
    return Move("cuda", Buffer(50_000, "a table"), selection, writes=Buffer(writes))


def test_the_bound_counts_each_row_once_and_leaves_out_what_the_cache_can_hold(bound):
    move = gather([1, 2, 3, 4, 5, 6, 6, 6], writes=4000)
    assert bound(move) == 2 + 3
    assert bound(move, is_flushed=True) == 3 + 3
    assert bound(replace(move, writes=None, updates=True)) == 2 + 2


def test_batches_that_outgrow_the_cache_only_together_have_a_bound(bound):
    assert bound(gather([0, 1], [2, 3], [4, 5], [6, 7])) == 3 / 4


def test_the_gpu_that_needs_longest_sets_the_bound(bound):
    assert bound(gather(range(4)), replace(gather(range(8)), device="cuda:1")) == 3


def test_no_bound_is_made_up(bound):
    with pytest.raises(NoLimit, match="L2 cache"):
        bound(gather([0, 1], writes=1000))
    with pytest.raises(NoLimit, match="moves no data"):
        bound()


def test_a_case_on_a_gpu_tells_its_bytes_without_reading_a_tensor(bound, monkeypatch):
    # The method's binding asks for a real CUDA runtime; the operator behind it does not.
    monkeypatch.setattr(torch.Tensor, "copy_", lambda target, source: torch.ops.aten.copy_(target, source))
    with FakeTensorMode(allow_non_fake_inputs=True):
        operator = building.build(Case(BAGS | {"device": "cuda", "inference": True, "batches": 1}))
        (move,) = operator.least_work().moves
    distinct_rows = len(np.unique(operator.timed.inputs[0].ids))
    assert move.device == "cuda"
    assert bound(move, is_flushed=True) == pytest.approx((distinct_rows * ROW + 8 * ROW - 1000) / 1000)
