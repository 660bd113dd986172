"""Measures how well a user's kernel is judged, with the installed `bagbench` in an empty folder. Use an idle machine.

python scripts/own_code_quality.py [manual] [kernels] [memory]
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bagbench import compare_runs

MANUAL = Path(__file__).resolve().parents[1] / "docs" / "own-code.md"
SWEEP = '[[sweep]]\nop = "embedding_bag"\nrows = [10_000, 100_000]\nbags = [512, 2048]\n'
KERNELS = """
import time, torch
real, clock = torch.nn.functional.embedding_bag, time.perf_counter

def stretched(factor, arguments, options):
    start = clock()
    output = real(*arguments, **options)
    until = start + factor * (clock() - start)
    while clock() < until:
        pass
    return output

# Both sides pay for the wrapper, so that they differ by just 20%.
def plain(*arguments, **options):
    return stretched(1.0, arguments, options)

def slower(*arguments, **options):
    return stretched(1.2, arguments, options)

def wrong(*arguments, **options):
    return 1.01 * real(*arguments, **options)

def wasteful(ids, table, *rest, **options):
    torch.empty_like(table)
    return real(ids, table, *rest, **options)
"""


def bagbench(folder: Path, line: str) -> str:
    start = time.monotonic()
    command = [sys.executable, "-m", "bagbench", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(f"bagbench {line}\n  exit {done.returncode} after {time.monotonic() - start:.0f} s", flush=True)
    return done.stdout


def manual(folder: Path) -> None:
    text = MANUAL.read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# (\S+\.(?:py|toml))\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(content)
    for line in re.findall(r"^bagbench ((?:ab|run) .*)", text, re.MULTILINE):
        print(bagbench(folder, line))


def kernels(folder: Path) -> None:
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "sweep.toml").write_text(SWEEP)
    for name in ("slower", "slower", "slower", "wrong", "wasteful"):
        budget = "--base-set impl=kernels.py:plain" if name == "slower" else "--budget 5s"
        bagbench(folder, f"ab --sweep sweep.toml --new-set impl=kernels.py:{name} --json v.json {budget}")
        for case in json.loads((folder / "v.json").read_text())["cases"]:
            verdicts = {"time": case, **case.get("metrics", {})}
            print("  ", *(f"{key}: {entry['verdict']} {entry['ratio'] or 0:.3f}" for key, entry in verdicts.items()))


def memory(folder: Path) -> None:
    for name in ("first", "second"):
        bagbench(folder, f"run --device cpu --processes 1 --out {name}.json")
    frame = compare_runs(folder / "first.json", folder / "second.json")
    equal = (frame["peak_memory_base"] == frame["peak_memory_new"]).sum()
    print(f"the same build: peak memory is equal to the byte in {equal} of {len(frame)} cases")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (manual, kernels, memory)}
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[name](Path(scratch))
