"""Sets bagbench's clock beside the profiler's and another timer's. Exits 1 if it disagrees with its judge.

python scripts/clock_comparison.py [cuda|cpu]

The other timer is Triton's do_bench on CUDA, and torch.utils.benchmark on the CPU. do_bench flushes the L2 cache before
each call and keeps the cost of its events, so it is to be read against the flushed column.
"""

import itertools
import statistics
import sys

import torch
from torch.utils.benchmark import Timer

from bagbench.engine.worker import profiling
from bagbench.engine.worker.building import build as build_operator
from bagbench.engine.worker.clocks import CpuClock, CudaClock
from bagbench.model.case import Case

SHAPES = [
    {"op": "embedding", "rows": 1000, "lookups": 16},
    {"op": "embedding", "rows": 100_000, "lookups": 16_384},
    {"op": "embedding_bag", "rows": 100_000, "dim": 128},
    {"op": "embedding_bag", "rows": 1_000_000, "dim": 128, "bags": 16_384},
    {"op": "embedding_bag", "rows": 1_000_000, "dim": 128, "bags": 16_384, "phase": "backward"},
]
CALLS = 8
SAMPLES = 7
TURNS = 100
TOLERANCE = 0.15
SLACK_SECONDS = {"cuda": 2e-6, "cpu": 0.0}  # The profiler leaves out the gaps between kernels.
JUDGE = {"cuda": "profiler", "cpu": "Timer"}  # On a CPU the profiler slows the very calls that it times.


def compare(case: Case) -> dict[str, float]:
    rotation = itertools.cycle(build_operator(case).calls)

    def take() -> list:
        return list(itertools.islice(rotation, CALLS))

    def read(clock: CudaClock) -> float:
        clock.wall(take())
        clock.calibrate()
        return statistics.median(clock.sample(take())["seconds"] for _ in range(SAMPLES))

    if not case.on_cuda:
        timer = Timer("call()", globals={"call": lambda: next(rotation)()})

        def warm_sample() -> float:
            CpuClock().wall(take())  # Timer also warms up before each block.
            return CpuClock().sample(take())["seconds"]

        # A CPU's speed changes within a fraction of a second, so the two take many short turns.
        turns = [(warm_sample(), timer.timeit(CALLS).median) for _ in range(TURNS)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        return {"bagbench": ours, "profiler": profiling.self_times(take(), take(), [])["profiled"], "Timer": theirs}
    from triton.testing import do_bench

    return {
        "bagbench": read(CudaClock(["cuda"], flush_l2=False)),
        "profiler": profiling.kernel_seconds(take(), ["cuda"]),
        "bagbench, flushed": read(CudaClock(["cuda"], flush_l2=True)),
        "do_bench": do_bench(lambda: next(rotation)(), return_mode="median") / 1000,
    }


def main(device: str) -> int:
    torch.set_num_threads(1)
    disagreements = 0
    for number, shape in enumerate(SHAPES if device == "cuda" else SHAPES[:3]):  # The last two are sized for a GPU.
        case = Case({**shape, "device": device})
        times = compare(case)
        if not number:
            print(*(f"{name:>18}" for name in times), " (µs a call)")
        judge = times[JUDGE[device]]
        is_off = abs(times["bagbench"] - judge) > TOLERANCE * judge + SLACK_SECONDS[device]
        disagreements += is_off
        print(
            *(f"{1e6 * seconds:18.1f}" for seconds in times.values()),
            "",
            case.id,
            "DISAGREES" if is_off else "",
            flush=True,
        )
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if sys.argv[1:] else "cuda"))
