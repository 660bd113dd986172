"""Times `trace prepare` against torch.unique on a generated trace of 200 million indices. Needs 5 GB of disk."""

import gzip
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from bagbench.suites.embeddings.inputs.ids import draw_zipf

TABLES = 64
BATCH = 62_500
BAG_SIZE = 50


def generate(path: Path) -> None:
    """Zipf ids over tables of 1,000 to 10 million rows."""
    random = np.random.RandomState(0)
    size = BATCH * BAG_SIZE
    indices = torch.empty(TABLES, size, dtype=torch.int64)
    for table, rows in zip(indices, np.geomspace(1e3, 1e7, TABLES), strict=True):
        table.copy_(torch.from_numpy(draw_zipf(random, 1.05, int(rows), 1, size)[0]))
    lengths = torch.full((TABLES, BATCH), BAG_SIZE)
    torch.save((indices.view(-1), torch.arange(TABLES * BATCH + 1) * BAG_SIZE, lengths), path)


def count_with_torch(path: Path) -> float:
    """Counting alone: no start-up, no loading, no writing."""
    tables = torch.load(path, weights_only=True)[0].view(TABLES, -1)
    start = time.monotonic()
    for ids in tables:
        torch.unique(ids, return_counts=True)
    return time.monotonic() - start


def whole_command(*words: object) -> tuple[float, float]:
    """Seconds, and the peak GB resident."""
    start = time.monotonic()
    peak = 0
    process = psutil.Popen([sys.executable, "-m", "bagbench", "trace", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(process.returncode)
    return time.monotonic() - start, peak / 1e9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.pt")
        packed = Path(folder, "trace.pt.gz")
        out = Path(folder, "out")
        generate(trace)
        print(f"torch.unique, table by table: {(baseline := count_with_torch(trace)):.1f} s")
        start = time.monotonic()
        shutil.copyfile(trace, packed)
        print(f"copying the file, which prepare must also do: {time.monotonic() - start:.1f} s")
        with trace.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        flags = "--out-dir", out, "--T-range", "10,11"
        for label, words in {
            "prepare": ("prepare", "--data", trace, *flags),
            "stats": ("stats", trace),
            "prepare, gzipped": ("prepare", "--data", packed, *flags),
        }.items():
            seconds, peak = whole_command(*words)
            print(f"{label}: {seconds:.1f} s, {baseline / seconds:.1f}x as fast, {peak:.2f} GB")
            shutil.rmtree(out, ignore_errors=True)
