import statistics
import time
from functools import partial

import pytest
import torch

from bagbench import load_results
from bagbench.measure.worker.clocks import CudaClock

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
    samples = [clock.sample([partial(torch.cuda._sleep, cycles)] * 8) for _ in range(9)]
    assert statistics.median(sample["seconds"] for sample in samples) == pytest.approx(known, rel=0.05)
    assert statistics.median(sample["wall"] for sample in samples) >= 0.95 * known


def test_selfcheck_agrees_with_the_profiler(cli):
    result = cli("selfcheck", "--device", "cuda", "--budget", "1s")
    assert (result.exit_code, result.stdout.count("agrees: events")) == (0, 2), result.output


@pytest.mark.parametrize("sweep", ["smoke", "dlrm"])
def test_sweeps_run_on_the_gpu(cli, sweep):
    result = cli("run", "--sweep", sweep, "--device", "cuda", "--processes", 2, "--out", "run.json")
    assert result.exit_code == 0, result.output
    frame = load_results("run.json")
    assert set(frame["status"]) == {"measured"}
    assert (frame["peak_memory"] > 0).all()
