"""Record one small file of each kind that a plain run does not show, such as a run with a reference or on ranks.

Run with a release's own code, `python -m support.released_kinds CHECKOUT FOLDER` in tests/ records them.
FOLDER must already hold the files in GIVEN, and lie beside what released.py recorded.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import bagbench
from support import released

GIVEN = ("mine.py", "train.py", "accepted.toml", "ids.toml")
BAG = "embedding_bag rows=10 dim=4 bags=4 bag_size=4"
NIGHTS = [f"nights/{night}" for night in (1, 2, 3)]
RUNS = [*NIGHTS, "families", "kernel", "benchmark", "ranks", "variants-base", "variants-new"]
SWEEPS = ["ids.toml", "captured.toml", "captured-ids.toml"]
PLACE = "place prepared/train.txt:1 --devices 2"
MEMORY_LIMIT = "--metric-threshold peak_memory=5%"
# Each of these commands judges stored runs, and writes the verdict file of its name.
JUDGING = {
    "compare-variants": f"compare variants-base.json variants-new.json {MEMORY_LIMIT} --csv compare-variants.csv",
    "compare-nights": "compare nights/1.json nights/3.json",
    "compare-ranks": "compare ranks.json ranks.json",
    "gate-nights": "gate nights/3.json --history nights --against-reference",
    "gate-accepted": "gate variants-new.json --history empty --stable variants-base.json --accepted accepted.toml "
    f"--threshold 10000% {MEMORY_LIMIT}",
}


def _record_runs():
    for night in NIGHTS:
        released.call(f"run {BAG} --reference {sys.executable} --processes 3 --out {night}.json")
    released.call(f"run {BAG} mode=sum,mean --processes 2 --out families.json")
    released.call(f"run {BAG} impl=mine.py:my_bag --processes 2 --out kernel.json")
    released.call("run mine.py:gather dim=8 --processes 2 --out benchmark.json")
    released.call("run dlrm tables=2 rows=10 dim=4 bags=4 ranks=2 phase=step --processes 2 --out ranks.json")
    sides = "--new-set impl=mine.py:my_bag --new-name mine --budget 1s --out-dir sides"
    released.call(f"ab {BAG} {sides} {MEMORY_LIMIT} {released.VERDICT_FILES.format('ab-variants')}")
    for side in ("base", "new"):
        (path,) = Path("sides").rglob(f"*_{side}_*.json")
        shutil.copy(path, f"variants-{side}.json")


def _record_placements():
    released.call("trace prepare --data trace.pt --out-dir prepared --T-range 2,3 --num-train 1")
    released.call(f"{PLACE} --placement size_greedy --dry-run --json placement.json")
    released.call(f"{PLACE} --placement round_robin,size_greedy --processes 2 --json placements-measured.json")


def record(checkout, folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        os.chdir(scratch)
        for name in GIVEN:
            shutil.copy(folder / name, name)
        shutil.copy(folder.parent / "trace.pt", "trace.pt")
        released.call("capture --out captured.toml train.py")
        released.call("capture --out captured-ids.toml --trace train.py")
        _record_placements()
        _record_runs()
        released.make_neutral(checkout)
        Path("empty").mkdir()
        for name, line in JUDGING.items():
            released.call(f"{line} --json {name}.json")
        loaded = {name: released.table_of(bagbench.load_results(f"{name}.json")) for name in RUNS}
        released.write_json("loaded.json.gz", loaded)
        released.write_json("case-ids.json.gz", {sweep: released.listed_ids(sweep) for sweep in SWEEPS})
        released.make_neutral(checkout)
        left_out = shutil.ignore_patterns("sides", "empty", "results", "trace.pt", "__pycache__")
        shutil.copytree(".", folder, dirs_exist_ok=True, ignore=left_out)


if __name__ == "__main__":
    record(*(Path(word).resolve() for word in sys.argv[1:]))
