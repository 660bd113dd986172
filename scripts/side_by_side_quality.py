"""Measures how far the verdicts of `ab` can be trusted, also beside other programs. Use an otherwise idle machine.

python scripts/side_by_side_quality.py [planted] [same] [sizes] [load]

The faults are planted in torch from outside: a struck call stays busy for a multiple of the time that the real calls
have taken on average, so that the mean grows by a known share. The runs are kept in results/side-by-side-quality, for
scripts/ablation.py.
"""

import json
import multiprocessing
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

OUT = Path(__file__).resolve().parents[1] / "results" / "side-by-side-quality"
# The table's rows choose a fault: its name, one call in how many is struck, whether at random, and the mean's growth.
FAULTS = {
    10_001: ("every 3rd call, +20%", 3, False, 0.2),
    10_002: ("every 10th call, +20%", 10, False, 0.2),
    10_003: ("every 50th call, +20%", 50, False, 0.2),
    10_004: ("1 in 20 at random, +20%", 20, True, 0.2),
    **dict.fromkeys(range(10_005, 10_009), ("every call, +10%", 1, False, 0.1)),
    10_009: ("untouched", 1, False, 0.0),
}
BAGS = [32, 2048, 16_384]  # A call takes about 10 µs, 250 µs and 2 ms.
TABLE_ROWS = [1000, 4000, 10_000, 25_000, 45_000, 65_000, 90_000, 130_000, 300_000, 1_000_000]  # 256 KB to 256 MB
SIZES = {
    rows + place: (f"{growth:+.0%}", 1, False, growth)
    for rows in TABLE_ROWS
    for place, growth in enumerate([0.1, 0.2, 1.0])
}
TEN_CASES = """
[[sweep]]
op = ["embedding", "embedding_bag"]
rows = [1000, 100_000]
phase = ["forward", "backward"]
[[sweep]]
op = "embedding_bag"
rows = 1000
bags = 4
phase = ["forward", "backward"]
"""
SAME_BUILD = ["--base", sys.executable, "--new", sys.executable]
PLANTED = """
import sys
if any(word.endswith("boot.py") for word in sys.orig_argv):
    import collections, random, time, torch
    real, faults, clock = torch.nn.functional.embedding_bag, {faults}, time.perf_counter
    calls, owed, returned = collections.Counter(), collections.Counter(), [0.0]
    def embedding_bag(ids, table, *rest, **options):
        start = clock()
        # In a loop of calls, each began when the last returned. That counts this wrapper, as the samples do.
        start = returned[0] if start - returned[0] < 5e-6 else start
        output = real(ids, table, *rest, **options)
        key = table.shape[0], ids.shape[0]
        _, period, is_random, growth = faults[key[0]]
        calls[key] += 1
        is_struck = random.random() * period < 1 if is_random else calls[key] % period == 0
        end = clock()
        owed[key] += growth * {scale} * (end - start)
        if is_struck:
            end = owed.pop(key) + clock()  # The bookkeeping above, which the base pays too, is no part of the fault.
            while clock() < end:
                pass
        returned[0] = end
        return output
    torch.nn.functional.embedding_bag = embedding_bag
"""


def bursty_neighbour() -> None:
    """Streams memory for up to half a second at a time, about half of the time."""
    source = np.ones(2**24)
    target = np.ones(2**24)
    while True:
        until = time.monotonic() + random.uniform(0.02, 0.5)
        while time.monotonic() < until:
            np.copyto(target, source)
        time.sleep(random.uniform(0.02, 0.5))


def busy_loop() -> None:
    while True:
        pass


@contextmanager
def beside(neighbour: Callable[[], None], count: int) -> Iterator[None]:
    others = [multiprocessing.Process(target=neighbour, daemon=True) for _ in range(count)]
    for other in others:
        other.start()
    try:
        yield
    finally:
        for other in others:
            other.kill()


def compare(name: str, sweep: str, *words: str) -> tuple[int, list[dict]]:
    """Return the exit status and the verdicts. Each comparison keeps its two runs in a folder of its own."""
    folder = OUT / f"{name}-{time.time_ns()}"
    folder.mkdir(parents=True)
    (folder / "sweep.toml").write_text(sweep)
    command = [sys.executable, "-m", "bagbench", "ab", *words, "--sweep", "sweep.toml", "--json", "verdicts.json"]
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    cases = json.loads((folder / "verdicts.json").read_text())["cases"]
    verdicts = dict(Counter(case["verdict"] for case in cases))
    warning = ", said to be too busy" if "too busy" in done.stdout + done.stderr else ""
    print(f"  {time.monotonic() - start:.0f} s, exit {done.returncode}{warning}: {verdicts}", flush=True)
    return done.returncode, cases


def with_faults(name: str, faults: dict) -> list[str]:
    """The base gets the wrapper too, since it has a cost of its own."""
    words = [*SAME_BUILD]
    for side, scale in (("base", 0), ("new", 1)):
        site = OUT / f"site-{name}-{side}"
        site.mkdir(parents=True, exist_ok=True)
        (site / "sitecustomize.py").write_text(PLANTED.format(faults=faults, scale=scale))
        words += [f"--{side}-env", f"PYTHONPATH={site}"]
    return words


def planted() -> None:
    words = with_faults("planted", FAULTS)
    sweep = f'[[sweep]]\nop = "embedding_bag"\nrows = {list(FAULTS)}\nbags = {BAGS}\n'
    by_fault = defaultdict(list)
    for _ in range(4):
        for case in compare("planted", sweep, *words)[1]:
            by_fault[FAULTS[case["case"]["rows"]][0], case["case"]["bags"]].append(case)
    for (fault, bags), cases in by_fault.items():
        changes = [case["ratio"] - 1 for case in cases]
        print(
            f"{fault}, {bags} bags: {dict(Counter(case['verdict'] for case in cases))}, "
            f"{sum(case['intermittent'] for case in cases)} called intermittent, "
            f"{min(changes):+.1%} to {max(changes):+.1%}"
        )


def report_same_build(label: str, trials: list[list[dict]]) -> None:
    verdicts = np.array([[case["verdict"] for case in cases] for cases in trials])
    alarms = np.isin(verdicts, ["slower", "faster"]).any(axis=1).sum()
    print(
        f"the same build, {label}: {alarms} of {len(trials)} with a false alarm, {(verdicts == 'same').mean():.0%} same"
    )


def same() -> None:
    for name, neighbours in (("alone", 0), ("bursty", 2)):
        with beside(bursty_neighbour, neighbours):
            trials = [compare(name, TEN_CASES, *SAME_BUILD)[1] for _ in range(10)]
        report_same_build(f"beside {neighbours} bursty neighbours", trials)


def sizes() -> None:
    words = with_faults("sizes", SIZES)
    sweep = f'[[sweep]]\nop = "embedding_bag"\nrows = {list(SIZES)}\n'
    cases = [case for _ in range(2) for case in compare("sizes", sweep, *words)[1]]
    for growth in sorted({fault[-1] for fault in SIZES.values()}):
        chosen = [case for case in cases if SIZES[case["case"]["rows"]][-1] == growth]
        inside = sum(case["low"] <= 1 + growth <= case["high"] for case in chosen)
        changes = np.array([case["ratio"] - 1 for case in chosen])
        print(
            f"{growth:+.0%}: inside {inside} of {len(chosen)} intervals; it read {changes.mean():+.1%} on average, "
            f"from {changes.min():+.1%} to {changes.max():+.1%}"
        )


def load() -> None:
    question = '[[sweep]]\nop = "embedding_bag"\n', "--base-set", "mode=sum", "--new-set", "mode=max"
    quiet = np.median([compare("max", *question)[1][0]["ratio"] for _ in range(3)])
    print(f"max takes {quiet:.1f} times as long as sum on the idle machine")
    with beside(busy_loop, 8):
        for _ in range(10):
            status, (case,) = compare("loaded-max", *question)
            interval = f"{case['low']:.1f} to {case['high']:.1f}"
            print(f"{case['ratio']:.1f} ({interval}), which is {case['ratio'] / quiet - 1:+.0%} off; exit {status}")
        report_same_build("beside eight busy loops", [compare("loaded", TEN_CASES, *SAME_BUILD)[1]])


if __name__ == "__main__":
    checks = {check.__name__: check for check in (planted, same, sizes, load)}
    for name in sys.argv[1:] or checks:
        checks[name]()
        sys.stdout.flush()
