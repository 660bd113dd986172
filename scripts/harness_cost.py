"""Measures what the harness itself costs. Run it on an otherwise idle machine.

python scripts/harness_cost.py [default] [release] [quick] [kernel] [ab] [upstream] [overhead] [scaling]
"""

import compileall
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from bagbench import compare_runs, load_results
from bagbench.engine import host
from bagbench.engine.process import Worker
from bagbench.engine.protocol import Prepare, TakeSamples
from bagbench.model.case import Case
from bagbench.model.variant import Variant

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--benchmark-only"]
RELEASE = "ca00cb1"
RIVAL = """
import torch, torch.nn.functional as F
from torch.utils.benchmark import Timer
for dtype in (torch.float32, torch.bfloat16):
    table = torch.randn(1_000_000, 128, dtype=dtype, requires_grad=True)
    ids, offsets = torch.randint(1_000_000, (10_240,)), torch.arange(0, 10_240, 20)
    print(Timer("F.embedding_bag(ids, table, offsets, mode='sum')", globals=globals()).blocked_autorange())
"""
KERNEL = """
import torch, torch.nn.functional as F
def my_bag(ids, table, offsets, mode="sum", **rest):
    edges = F.pad(offsets, (0, 1), value=len(ids))
    rows = F.embedding(ids, table)
    return rows.new_zeros(len(offsets), table.shape[1]).index_add(0, torch.repeat_interleave(edges.diff()), rows)
def as_fast(*arguments, **options):
    return F.embedding_bag(*arguments, **options)
"""
KERNEL_RIVAL = """
import sys, torch, torch.nn.functional as F, mine
from torch.utils.benchmark import Timer
table = torch.randn(100_000, 64, requires_grad=True)
ids, offsets = torch.randint(100_000, (10_240,)), torch.arange(0, 10_240, 20)
for bag in (F.embedding_bag, getattr(mine, sys.argv[1])):
    print(Timer("bag(ids, table, offsets, mode='sum')", globals=globals()).blocked_autorange())
"""


def cost(command: list[str], folder: Path = ROOT) -> tuple[float, float]:
    """Seconds, and the peak GB resident in the whole tree of processes."""
    start = time.monotonic()
    peak = 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode not in (0, 1):  # A comparison that finds a slower case exits 1.
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return time.monotonic() - start, peak / 1e9


def sweep_cost(sweep: object, scratch: Path) -> tuple[float, float]:
    return cost([*PYTEST, "benchmarks", f"--sweep={sweep}", f"--out={scratch / 'run.json'}"])


def default(scratch: Path) -> None:
    print("default: {:.0f} s, {:.2f} GB".format(*sweep_cost("default", scratch)))


def twins(path: Path) -> str:
    """Forward does the same work with `sparse` off and on, so the two medians should agree."""
    frame = load_results(path).query("phase == 'forward' and status == 'measured'")
    medians = (
        frame.assign(twin=frame["id"].str.replace("-sparse-", "-"))
        .pivot(index="twin", columns="sparse", values="median")
        .dropna()
    )
    gaps = medians.max(axis=1) / medians.min(axis=1) - 1
    return f"{(gaps <= 0.05).sum()} of {len(gaps)} twins within 5%, the worst {gaps.max():.1%} apart"


def check_out_release(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder / "src", quiet=2)


def release(scratch: Path) -> None:
    """`default` in the release's checkout and in this one, in turns."""
    check_out_release(scratch)
    jobs = {RELEASE: (scratch, "default"), "here": (ROOT, "default")}
    seconds = {name: [] for name in jobs}
    for turn in range(2):
        paths = {name: scratch / f"{name}.json" for name in jobs}
        for name in reversed(jobs) if turn else jobs:
            folder, sweep = jobs[name]
            words = [*PYTEST, "benchmarks", f"--sweep={sweep}", f"--out={paths[name]}"]
            seconds[name].append(cost(["env", f"PYTHONPATH={folder / 'src'}", *words], folder)[0])
            print(f"  {name}: {seconds[name][-1]:.1f} s, {twins(paths[name])}", flush=True)
        verdicts = compare_runs(paths[RELEASE], paths["here"]).dropna(subset="ratio")
        level = statistics.geometric_mean(verdicts["ratio"])
        print(f"  against the release's run: {verdicts['verdict'].value_counts().to_dict()}, {level:.3f} in the mean")
    for name, times in seconds.items():
        print(f"{name}: {sum(times) / sum(seconds[RELEASE]):.2f} times the release's time")


def quick(scratch: Path) -> None:
    """`bagbench time` on two cases, and the script that it is to replace, in turns."""
    words = ["embedding_bag", "rows=1e6", "dim=128", "dtype=float32,bfloat16"]
    commands = [[sys.executable, "-c", RIVAL], [sys.executable, "-m", "bagbench", "time", *words]]
    seconds = [[cost(command, scratch)[0] for command in commands] for _ in range(7)]
    script, ours = map(statistics.median, zip(*seconds, strict=True))
    print(f"time: {ours:.1f} s, and the script {script:.1f} s, so {ours / script:.2f} times as long")


def kernel(scratch: Path) -> None:
    """`ab` of one case with a user's kernel, and the script that it is to replace, in turns."""
    (scratch / "mine.py").write_text(KERNEL)
    for name in ("my_bag", "as_fast"):
        ours = [sys.executable, "-m", "bagbench", "ab", "embedding_bag", f"--new-set=impl=mine.py:{name}"]
        commands = [[sys.executable, "-c", KERNEL_RIVAL, name], ours]
        scripts, comparisons = zip(*([cost(words, scratch)[0] for words in commands] for _ in range(7)), strict=True)
        script = statistics.median(scripts)
        comparison = statistics.median(comparisons)
        print(f"{name}: ab took {', '.join(f'{seconds:.1f}' for seconds in comparisons)} s")
        print(f"  the script took {script:.1f} s at the median, and ab {comparison / script:.2f} times as long")


def ab(scratch: Path) -> None:
    """`ab` of the build with itself on `default`, here and in the release."""
    check_out_release(scratch)
    words = ["-m", "bagbench", "ab", "--device=cpu", "--base", sys.executable, "--new", sys.executable]
    for name, folder in (("here", ROOT), (RELEASE, scratch)):
        files = [f"--out-dir={scratch}", f"--json={scratch / 'verdicts.json'}"]
        seconds, peak = cost(["env", f"PYTHONPATH={folder / 'src'}", sys.executable, *words, *files], folder)
        verdicts = Counter(case["verdict"] for case in json.loads((scratch / "verdicts.json").read_text())["cases"])
        print(f"{name}: {seconds:.0f} s, {peak:.2f} GB, {dict(verdicts)}", flush=True)


def upstream(scratch: Path) -> None:
    ours, _ = sweep_cost("upstream", scratch)
    print(f"upstream: {ours:.1f} s")
    for label, prefix in (("checked first, like ours", []), ("unchecked and cold", ["env", "COLD_START=1"])):
        plain, _ = cost([*prefix, *PYTEST, "scripts/plain_pytest_benchmark.py", "--sweep=upstream"])
        print(f"  plain pytest-benchmark, {label}: {plain:.1f} s, {plain / ours:.1f}x ours")


def bare_loop(pipe: Connection, core: list[int]) -> None:
    import torch
    import torch.nn.functional as F

    os.sched_setaffinity(0, core)
    torch.set_num_threads(1)
    table = torch.randn(1000, 64, requires_grad=True)
    ids = torch.randint(1000, (64,))
    while pipe.recv():
        for calls in (50, 200):  # the first loop only warms up, as the worker's does
            start = time.perf_counter()
            for _ in range(calls):
                F.embedding(ids, table)
            seconds = (time.perf_counter() - start) / calls
        pipe.send(seconds)


def overhead(scratch: Path) -> None:
    """A real worker and a bare loop, each in a fresh process, take turns on one core."""
    case = {"op": "embedding", "rows": 1000, "lookups": 64, "batches": 1}
    core = host.ranked_cores()[:1]
    ratios = []
    times = []
    for _ in range(6):
        pipe, far_end = multiprocessing.Pipe()
        bare = multiprocessing.get_context("spawn").Process(target=bare_loop, args=(far_end, core))
        bare.start()
        worker = Worker(sys.executable, host.worker_variables(Variant(), "retain"))
        worker.ask(Prepare.of(Case(case), core, check=True), 60)
        turns = []
        for _ in range(300):
            times.append(worker.ask(TakeSamples(calls=200, rewarms=[50]), 60).samples[0]["seconds"])
            pipe.send(True)
            turns.append(times[-1] / pipe.recv())
        ratios.append(statistics.median(turns))
        pipe.send(False)
        bare.join()
        worker.close()
    print(
        f"overhead: a {statistics.median(times) * 1e6:.1f} µs call reads {statistics.median(ratios):.3f} of a bare "
        f"loop's time (six workers: {min(ratios):.3f} to {max(ratios):.3f})"
    )


def scaling(scratch: Path) -> None:
    costs = []
    for count in (154, 1540):
        sweep = scratch / "many.toml"
        rows = list(range(100, 100 + count // 2))
        sweep.write_text(
            f'[[sweep]]\nop="embedding_bag"\nrows={rows}\nbags=4\nbag_size=4\nphase=["forward","backward"]'
        )
        costs.append(sweep_cost(sweep, scratch))
        print("{} cases: {:.0f} s, {:.2f} GB".format(count, *costs[-1]))
    print(
        f"ten times the cases: {costs[1][0] / costs[0][0]:.1f}x the time, {costs[1][1] / costs[0][1]:.2f}x the memory"
    )


if __name__ == "__main__":
    checks = {check.__name__: check for check in (default, release, quick, kernel, ab, upstream, scaling, overhead)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or checks:
            checks[name](Path(folder))
