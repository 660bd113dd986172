"""Measures `place` on a trace with skewed tables, and `ab` on a sharded layer. Use an otherwise idle machine.

python scripts/sharding_quality.py [place] [ab]

`place` leaves its trace and tasks in results/skewed.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

BAGBENCH = [sys.executable, "-m", "bagbench"]
TABLES = 40
BATCH = 512
REPEATS = 3
# Rank 1 stays busy for a further share of what each lookup took. Both sides pay for the wrapper.
PLANTED = """
import sys
if "rank" in sys.orig_argv:
    import time, torch
    real, clock = torch.nn.functional.embedding_bag, time.perf_counter

    def stretched(*arguments, **options):
        start = clock()
        output = real(*arguments, **options)
        until = start + {factor} * (clock() - start)
        while clock() < until:
            pass
        return output

    torch.nn.functional.embedding_bag = stretched
"""


def place() -> None:
    """Rows and bag lengths are log-normal and independent, and each table's ids follow a Zipf law."""
    random = np.random.default_rng(0)
    folder = Path("results/skewed")
    rows = random.lognormal(9, 1.5, TABLES).astype(int) + 100
    means = random.lognormal(1, 1.2, TABLES)
    lengths = random.poisson(means[:, None], (TABLES, BATCH))
    ids = [random.zipf(1.1, bags.sum()) * 7919 % count for count, bags in zip(rows, lengths, strict=True)]
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(
        tuple(map(torch.from_numpy, (np.concatenate(ids), np.cumsum([0, *lengths.flat]), lengths))), folder / "trace.pt"
    )
    prepare = ["trace", "prepare", "--data", folder / "trace.pt", "--out-dir", folder, "--T-range", "40,41"]
    subprocess.run([*BAGBENCH, *prepare], check=True)
    for devices in ("2", "4", "8"):
        words = ["--devices", devices, "--processes", "20", "--json", folder / f"{devices}.json"]
        subprocess.run([*BAGBENCH, "place", folder / "test.txt", *words], check=True)


def ab() -> None:
    words = ["dlrm", "tables=4", "rows=1e5", "bags=1024", "bag_size=100", "ranks=2", "--json", "v.json"]
    for factor in (1.2, 1.0) * REPEATS:
        with tempfile.TemporaryDirectory() as name:
            for side, slowdown in (("base", 1.0), ("new", factor)):
                Path(name, side).mkdir()
                Path(name, side, "sitecustomize.py").write_text(PLANTED.format(factor=slowdown))
            sides = [f"--{side}-env=PYTHONPATH={Path(name, side)}" for side in ("base", "new")]
            done = subprocess.run([*BAGBENCH, "ab", *words, *sides], cwd=name, capture_output=True)
            (case,) = json.loads(Path(name, "v.json").read_text())["cases"]
        metrics = {"time": case, **case["metrics"]}
        summary = ", ".join(f"{title} {entry['verdict']} {entry['ratio']:.3f}" for title, entry in metrics.items())
        print(f"rank 1's lookups take {factor} times as long: exit {done.returncode}, {summary}", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("place", "ab"):
        {"place": place, "ab": ab}[chosen]()
