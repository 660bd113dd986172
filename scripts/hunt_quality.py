"""Measures how far a hunt can be trusted, and how fast it is. Run it on an otherwise idle machine.

python scripts/hunt_quality.py [alone] [busy] [cliffs] [kernel] [speed]

`alone` and `busy` each hunt a build against itself five times for two minutes, the latter beside a bursty neighbour.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from side_by_side_quality import beside, bursty_neighbour

SAME_BUILD = ["--base", sys.executable, "--new", sys.executable]
KNOWN_CLIFFS = ("padding_idx", "table_layout", "mode")
# The copy pays where the lookups are many and the table is small.
KERNEL = """
import torch.nn.functional as F
def packs_first(ids, table, offsets, **options):
    return F.embedding_bag(ids, table.contiguous(), offsets, **options)
"""


def _memory(process: psutil.Process) -> tuple[int, int]:
    """Return the bytes of the command's process, and of all its processes with shared pages counted once."""
    sizes = []
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                sizes.append(member.memory_full_info().pss)
    return sum(sizes[:1]), sum(sizes)


def hunt(folder: Path, *words: str) -> dict[str, Any]:
    path = folder / "findings.json"
    path.unlink(missing_ok=True)
    command = [sys.executable, "-m", "bagbench", "hunt", *words, f"--json={path}"]
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    memory = []
    while process.poll() is None:
        memory.append(_memory(process))
        time.sleep(3)
    return {**json.loads(path.read_text()), "status": process.returncode, "memory": memory}


def _against_itself(folder: Path, seeds: range) -> None:
    for seed in seeds:
        result = hunt(folder, *SAME_BUILD, "--budget=2m", f"--seed={seed}")
        changes = [finding for finding in result["findings"] if not finding["known_fault"]]
        words = [f"{finding['kind']} where {finding['condition']}" for finding in changes]
        print(f"seed {seed}: exit {result['status']}, {result['tried']} cases, {words or 'no change'}", flush=True)


def alone(folder: Path) -> None:
    _against_itself(folder, range(1, 6))


def busy(folder: Path) -> None:
    with beside(bursty_neighbour, 1):
        _against_itself(folder, range(6, 11))


def cliffs(folder: Path) -> None:
    findings = [finding for finding in hunt(folder)["findings"] if finding["kind"] == "cliff"]
    for finding in findings:
        print(f"{finding['ratio']:.1f}x: {finding['case']['op']} where {finding['condition']}")
    missed = [axis for axis in KNOWN_CLIFFS if not any(axis in finding["axes"] for finding in findings)]
    print(f"Known cliffs that were missed: {missed or 'none'}")


def kernel(folder: Path) -> None:
    (folder / "mine.py").write_text(KERNEL)
    held = "embedding_bag", "table_layout=transposed", "phase=forward", "max_norm=none"
    (dispatch,) = hunt(folder, *held, "--new-set=impl=mine.py:packs_first")["dispatch"]
    print(dispatch)


def speed(folder: Path) -> None:
    result = hunt(folder, *SAME_BUILD)
    seconds = result["seconds"]
    share = result["seconds_beyond_cache"] / seconds
    print(f"{result['tried'] / seconds:.1f} cases a second, with {share:.0%} of the time beyond the cache")
    memory = result["memory"]
    fifth = len(memory) // 5
    for start in range(0, 5 * fifth, fifth):
        command, everything = map(max, zip(*memory[start : start + fifth], strict=True))
        print(f"  peak in a fifth of the time: {command / 1e6:.0f} MB, and {everything / 1e6:.0f} MB with the workers")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (alone, busy, cliffs, kernel, speed)}
    with tempfile.TemporaryDirectory() as name:
        for chosen in sys.argv[1:] or checks:
            checks[chosen](Path(name))
