"""Times the smallest cases in this checkout's workers and in the latest release's, in alternation. Use an idle machine.

python scripts/release_agreement.py

The smallest calls show any change in what is timed around the operator. It exits 1 if a case differs by over 3%.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from harness_cost import RELEASE, ROOT

from bagbench.engine import host, protocol
from bagbench.engine.process import Worker
from bagbench.model.case import Case
from bagbench.model.variant import Variant

PAIRS = 16
TURNS = 60
LIMIT = 0.03
BAGS = {"rows": 1000, "bags": 4, "bag_size": 4}
SHAPES = [
    {"op": "embedding", "rows": 1000, "lookups": 16},
    {"op": "embedding_bag", **BAGS},
    {"op": "sparse_lengths_sum", **BAGS},
    {"op": "sparse_lengths_weighted_sum", **BAGS},
    {"op": "bucket_weighted", "bags": 4, "bag_size": 4},
    {"op": "dlrm", "tables": 2, **BAGS},
]
CASES = [Case({**shape, "phase": phase}) for shape in SHAPES for phase in ("forward", "backward", "step")]


class OldRequest(dict):
    """A request in the release's protocol."""

    def encode(self, slot: int) -> bytes:
        return json.dumps({**self, "slot": slot}).encode() + b"\n"

    def read_reply(self, line: bytes) -> dict:
        return json.loads(line)


def ratio(old: Worker, new: Worker, case: Case, cores: list[int]) -> float:
    prepare = protocol.Prepare.of(case, cores, check=False)
    old.ask(OldRequest(request="Prepare", **vars(prepare)), 60)
    new.ask(prepare, 60)
    old.ask(OldRequest(request="WarmUp"), 60)
    calls = max(1, round(0.0005 / new.ask(protocol.WarmUp(cores), 60).value))
    sides = {
        "old": lambda: old.ask(OldRequest(request="TakeSamples", calls=calls, rewarms=[calls // 4]), 60)["samples"][0],
        "new": lambda: new.ask(protocol.TakeSamples(calls, [calls // 4]), 60).samples[0],
    }
    order = random.sample(list(sides), 2)
    turns = [{side: sides[side]()["seconds"] for side in order} for _ in range(TURNS)]
    old.ask(OldRequest(request="Release"), 60)
    new.ask(protocol.Release(), 60)
    return statistics.median(turn["new"] / turn["old"] for turn in turns)


def main(folder: Path) -> int:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    variables = host.worker_variables(Variant(), "retain")
    cores = host.ranked_cores()[:1]
    ratios = defaultdict(list)
    for _ in range(PAIRS):
        with mock.patch("bagbench.engine.process.BOOT", folder / "src/bagbench/engine/worker/boot.py"):
            old = Worker(sys.executable, variables)
        new = Worker(sys.executable, variables)
        for case in (case for case in CASES if not case.benchmark.why_invalid(case)):
            ratios[case.id].append(ratio(old, new, case, cores))
        old.close()
        new.close()
    changes = {case_id: statistics.geometric_mean(of_pairs) - 1 for case_id, of_pairs in ratios.items()}
    for case_id, of_pairs in ratios.items():
        print(f"{changes[case_id]:+.1%} ±{2 * statistics.stdev(of_pairs) / PAIRS**0.5:.1%}  {case_id}")
    return int(max(map(abs, changes.values())) > LIMIT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
