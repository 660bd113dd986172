"""Measures whether the limit is a true bound, a tight one, a steady one and a cheap one. Use an otherwise idle machine.

python scripts/limit_quality.py [--out DIR] [--where WORDS] [STEP ...]

The steps `plain`, `first`, `second`, `neighbour` and `busy_loop` each run `default` once: without --limit, twice with
it, with it beside a program that streams memory, and with it beside one that only keeps a core busy. `tuned` times real
C kernels and torch on small and large tables. Without names, all of them run. The figures are then printed for whatever
DIR holds, which `figures` does alone. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd

from bagbench import load_results

ROOT = Path(__file__).resolve().parents[1]
KERNELS = ROOT / "scripts" / "limit_inputs" / "tuned.py"
ALONE = ("first", "second")
NEIGHBOURS = {
    "neighbour": "import numpy\nblock = numpy.ones(2**24)\nwhile True: block += 1",
    "busy_loop": "while True: pass",
}
STEPS = ("plain", *ALONE, *NEIGHBOURS, "tuned")
LARGE = 500_000  # From this many rows, a table is several times as large as a cache of 32 MB.
BAG_KERNELS = f'["eager", "{KERNELS}:bag", "{KERNELS}:bag_far_ahead", "{KERNELS}:bag_by_fours"]'
TUNED_SWEEP = f"""
[[sweep]]
op = "embedding_bag"
rows = [1000, 10_000, 100_000, 2_000_000]
impl = {BAG_KERNELS}

[[sweep]]
op = "embedding_bag"
rows = {LARGE}
dim = 256
impl = {BAG_KERNELS}

[[sweep]]
op = "embedding"
rows = [10_000, 2_000_000]
impl = ["eager", "{KERNELS}:rows", "{KERNELS}:streamed_rows"]

[[sweep]]
op = "embedding"
rows = {LARGE}
phase = ["backward", "step"]
impl = ["eager", "{KERNELS}:trained_rows"]
"""


@contextmanager
def beside(program: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", program]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def measure(step: str, folder: Path, where: list[str]) -> None:
    words = ["--sweep=default", "--device=cpu", *(f"--where={words}" for words in where)]
    if step == "tuned":
        (folder / "tuned.toml").write_text(TUNED_SWEEP)
        words = [f"--sweep={folder / 'tuned.toml'}", "--processes=1", "--max-time=0.1"]
    if step != "plain":
        words.append("--limit")
    command = [sys.executable, "-m", "bagbench", "run", *words, f"--out={folder / step}.json"]
    company = beside(NEIGHBOURS[step]) if step in NEIGHBOURS else nullcontext()
    with company, (folder / f"{step}.txt").open("w") as output:
        start = time.monotonic()
        subprocess.run(command, stdout=output, check=True)
        (folder / f"{step}.seconds").write_text(f"{time.monotonic() - start:.1f}")


def target(is_met: bool, figure: str) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {figure}")
    return is_met


def true_bound(name: str, frame: pd.DataFrame) -> Iterator[bool]:
    multiples = frame["limit_multiple"]
    yield target(multiples.notna().all(), f"{name}: {multiples.count()} of {len(frame)} cases have a limit")
    figures = f"the least multiple is {multiples.min():.2f} ({multiples.idxmin()}), the median {multiples.median():.2f}"
    yield target(multiples.min() >= 0.9, f"{name}: {figures}")


def tight_bound(tuned: pd.DataFrame) -> Iterator[bool]:
    kernels = tuned.assign(impl=tuned["impl"].str.rpartition(":")[2])
    table = kernels.pivot(index=["op", "phase", "rows", "dim"], columns="impl", values="limit_multiple")
    print(table.to_string(float_format="{:.2f}".format, na_rep=""))
    for (op, phase, rows, dim), multiples in table.iterrows():
        name = f"{op} {phase} rows={rows} dim={dim}: torch is at {multiples['eager']:.2f} times its limit"
        if rows >= LARGE and op == "embedding_bag":
            yield target(multiples["eager"] <= 2, name)
        elif phase != "forward":
            yield target(multiples.min() <= 2, f"{name}, and the tuned kernel at {multiples['trained_rows']:.2f}")


def steady(runs: dict[str, pd.DataFrame], third: str) -> Iterator[bool]:
    def shares(column: str, names: tuple[str, ...]) -> tuple[float, float]:
        values = pd.concat([runs[name][column] for name in names], axis=1)
        in_range = values.max(axis=1) / values.min(axis=1) <= 1.15
        near_median = (values.div(values.median(axis=1), axis=0) - 1).abs().max(axis=1) <= 0.15
        return in_range.mean(), near_median.mean()

    three = *ALONE, third
    in_range, near_median = shares("limit_multiple", three)
    yield target(
        in_range >= 0.9, f"{third}: the largest of three multiples is within 15% of the least for {in_range:.0%}"
    )
    print(f"       all three are within 15% of their median for {near_median:.0%}")
    print(f"       the two runs without a neighbour agree for {shares('limit_multiple', ALONE)[0]:.0%}")
    print(f"       the cases' own times agree in all three for {shares('median', three)[0]:.0%}")


def cheap(folder: Path, runs: dict[str, pd.DataFrame]) -> Iterator[bool]:
    plain = float((folder / "plain.seconds").read_text())
    for name in filter(runs.__contains__, ALONE):
        seconds = float((folder / f"{name}.seconds").read_text())
        yield target(seconds <= 1.5 * plain, f"{name}: {seconds:.0f} s with --limit, and {plain:.0f} s without")
        ratio = (runs[name]["median"] / runs["plain"]["median"]).median()
        print(f"       with --limit, the median case's own time is {ratio:.3f} of that without")


def figures(folder: Path) -> Iterator[bool]:
    paths = {step: folder / f"{step}.json" for step in STEPS}
    runs = {step: load_results(path).set_index("id") for step, path in paths.items() if path.exists()}
    for name, frame in runs.items():
        if name != "plain":
            yield from true_bound(name, frame)
    if "tuned" in runs:
        yield from tight_bound(runs["tuned"])
    for third in NEIGHBOURS:
        if runs.keys() >= {*ALONE, third}:
            yield from steady(runs, third)
    if "plain" in runs:
        yield from cheap(folder, runs)
    if missing := [step for step in STEPS if step not in runs]:
        print(f"Not measured: {', '.join(missing)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "limit")
    parser.add_argument("--where", action="append", default=[], help="Only these cases of `default`.")
    parser.add_argument("steps", nargs="*", metavar="STEP")
    given = parser.parse_args()
    if unknown := set(given.steps) - {*STEPS, "figures"}:
        parser.error(f"there is no step {min(unknown)}. Choose from: {', '.join(STEPS)}, figures.")
    given.out.mkdir(parents=True, exist_ok=True)
    for step in given.steps or STEPS:
        if step != "figures":
            measure(step, given.out.resolve(), given.where)
    met = list(figures(given.out))
    return 0 if met and all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
