"""Plants a slowdown from one build onward in a list of eight, and bisects it with real workers.

python scripts/search_quality.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_SLOWER = 5
EXTRA = 0.25
SWEEP = """
[[sweep]]
op = ["embedding", "embedding_bag"]
rows = [1000, 10_000]
"""
PLANT = f"""
import time, torch
real = torch.nn.functional.embedding_bag
def slower(*arguments, **options):
    start = time.perf_counter()
    result = real(*arguments, **options)
    until = start + {1 + EXTRA} * (time.perf_counter() - start)
    while time.perf_counter() < until:
        pass
    return result
torch.nn.functional.embedding_bag = slower
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start = time.monotonic()
        (folder / "sitecustomize.py").write_text(PLANT)
        (folder / "sweep.toml").write_text(SWEEP)
        builds = [f"./build{number}" for number in range(8)]
        for number, build in enumerate(builds):
            plant = f'PYTHONPATH="{folder}" ' if number >= FIRST_SLOWER else ""
            (folder / build).write_text(f'#!/bin/sh\n{plant}exec "{sys.executable}" "$@"\n')
            (folder / build).chmod(0o755)
        options = ["--sweep", "sweep.toml", "--json", "found.json"]
        subprocess.run([sys.executable, "-m", "bagbench", "bisect", *builds, *options], cwd=folder)
        result = json.loads((folder / "found.json").read_text())
    seconds = time.monotonic() - start
    truth = {"embedding": None, "embedding_bag": builds[FIRST_SLOWER]}
    right = sum(case["first_slower"] == truth[case["case"]["op"]] for case in result["cases"])
    print(f"{right} of {len(result['cases'])} right, in {result['comparisons']} comparisons and {seconds:.0f} s")
