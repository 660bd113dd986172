import statistics
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from support.own_code import prepared, sweep_in

from bagbench import load_results
from bagbench.engine.worker import profiling
from bagbench.engine.worker.building import build as build_operator
from bagbench.engine.worker.clocks import CudaClock
from bagbench.formats.reader import read_run
from bagbench.model.case import Case

pytestmark = pytest.mark.cuda


def seconds_per_cycle():
    """From the host's clock around a spin so long that launching it is negligible."""
    torch.cuda._sleep(10**8)
    torch.cuda.synchronize()
    start = time.perf_counter()
    torch.cuda._sleep(10**9)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / 10**9


@pytest.mark.parametrize("flush_l2", [False, True])
@pytest.mark.parametrize("cycles", [400_000, 20_000_000])
def test_the_clock_reads_a_kernel_of_known_length(cycles, flush_l2):
    known = cycles * seconds_per_cycle()
    clock = CudaClock(["cuda"], flush_l2)
    clock.calibrate()
    samples = [clock.sample([partial(torch.cuda._sleep, cycles)] * 8) for _ in range(9)]
    assert statistics.median(sample["seconds"] for sample in samples) == pytest.approx(known, rel=0.05)
    assert statistics.median(sample["wall"] for sample in samples) >= 0.95 * known


@pytest.mark.parametrize("flush_l2", [False, True])
def test_the_events_own_cost_is_taken_off(flush_l2):
    clock = CudaClock(["cuda"], flush_l2)
    clock.calibrate()
    assert clock.event_seconds > 0.5e-6
    assert abs(statistics.median(clock.sample([lambda: None] * 2)["seconds"] for _ in range(9))) < 0.4e-6


def test_an_optimizers_region_is_not_a_kernel():
    weight = torch.ones(1000, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    step = torch.optim.SGD([weight], lr=0.1).step
    kernels = profiling.self_times([step], [step], ["cuda"])["kernel"]
    assert kernels
    assert not any("Optimizer" in name for name in kernels)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("phase", ["backward", "step"])
@pytest.mark.parametrize("op", ["embedding", "embedding_bag", "dlrm"])
def test_sound_kernels_pass_the_check_on_hot_rows(op, phase, dtype):
    case = Case({"op": op, "rows": 8, "phase": phase, "dtype": dtype, "device": "cuda"})
    operator = build_operator(case)
    operator.check()
    for call in operator.calls * 3:
        call()
    operator.recheck()
    assert operator.lookups >= 4096


SPECIAL_CASES = """
[[sweep]]
op = "embedding"
sparse = true
phase = ["forward", "backward"]
device = "cuda"

[[sweep]]
op = "dlrm"
tables = 1
sparse = true
optimizer = "adagrad"
phase = "step"
device = "cuda"

[[sweep]]
op = "embedding_bag"
impl = ["int8", "int4"]
dim = [6, 64]
device = "cuda"
"""


def test_calls_that_events_cannot_time_and_kernels_that_cuda_lacks(cli, write_sweep):
    result = cli("run", "--sweep", write_sweep(SPECIAL_CASES), "--processes", 1, "--out", "run.json")
    assert result.exit_code == 0, result.output
    frame = load_results("run.json")
    assert frame["judged_on"][:3].tolist() == ["device", "wall", "wall"]
    assert frame["median"][1] == pytest.approx(frame["wall_seconds"][1], rel=1e-3)
    assert frame["status"][frame["dim"] == 6].tolist() == ["unsupported"] * 2
    (states,) = read_run(Path("run.json")).environment.gpu_states
    assert states[0]["sm_mhz"] > states[0]["max_sm_mhz"] / 2


def test_every_layer_runs_on_the_gpu(cli):
    result = cli("run", "--sweep", "dlrm", "--device", "cuda", "--processes", 1, "--out", "run.json")
    assert result.exit_code == 0, result.output
    frame = load_results("run.json")
    assert set(frame["status"]) == {"measured"}
    assert (frame["peak_memory"] > 0).all()


TRITON_KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def copy_rows(ids, table, output, DIM: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, DIM)
    tl.store(output + row * DIM + columns, tl.load(table + tl.load(ids + row) * DIM + columns))

def mine(ids, table, *rest, **options):
    output = table.new_empty(len(ids), table.shape[1])
    copy_rows[(len(ids),)](ids, table, output, table.shape[1])
    return output

def wasteful(ids, table, *rest, **options):
    torch.empty_like(table)
    return mine(ids, table)
"""


def test_a_triton_kernel_is_checked_and_its_memory_is_exact(tmp_path):
    pytest.importorskip("triton")
    axes = {"op": "embedding", "rows": 4096, "lookups": 64, "device": "cuda", "phase": ["forward", "backward"]}
    cases = sweep_in(tmp_path, TRITON_KERNEL, impl=["eager", "mine.py:mine", "mine.py:wasteful"], **axes).cases
    eager, _, mine, backward, wasteful, _ = map(prepared, cases)
    assert (mine.exact, backward.error) == (eager.exact, "unsupported")
    assert wasteful.exact["peak_memory"] - mine.exact["peak_memory"] == pytest.approx(4096 * 64 * 4, rel=0.02)
