"""Measures what the audit of a user's kernel costs, and which rare faults it catches. Use an otherwise idle machine.

python scripts/kernel_quality.py [cost] [same] [rare] [rarer] [compiled]

`compiled` tries real compilers with empty caches, and needs g++, ninja and numba.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

KERNELS = """
import itertools
import torch.nn.functional as F
torchs_itself = F.embedding_bag
def wrong_once_in(period):
    calls = itertools.count(1)
    def kernel(*arguments, **options):
        output = F.embedding_bag(*arguments, **options)
        return output * 0 if next(calls) % period == 0 else output
    return kernel
wrong_in_200 = wrong_once_in(200)
wrong_in_1000 = wrong_once_in(1000)
"""
# A worker with this file on its path builds a kernel's case as it builds torch's own, without an auditor.
WITHOUT_AUDIT = """
import importlib.abc, sys, types
class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "bagbench.suites.embeddings.auditing":
            from bagbench.suites.embeddings.checking.plan import CheckedLookups
            sys.modules[name + ".auditor"] = types.SimpleNamespace(AuditedLookups=CheckedLookups)
sys.meta_path.insert(0, Finder())
"""
FAILING = Path(__file__).resolve().parents[1] / "tests" / "data" / "failing" / "kernels"
SMALL = ["embedding_bag", "rows=20000", "dim=32", "bags=128"]
SIX_CASES = ["embedding_bag", "rows=1000,100000", "phase=forward,backward,step"]


def compare(folder: Path, words: list[str], kernel: str, variables: dict[str, str]) -> tuple[float, list[str]]:
    """Return the seconds that `ab` took, and its verdicts."""
    command = [sys.executable, "-m", "bagbench", "ab", *words, f"--new-set=impl=mine.py:{kernel}", "--json=v.json"]
    start = time.monotonic()
    subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    seconds = time.monotonic() - start
    verdicts = folder / "v.json"
    cases = json.loads(verdicts.read_text())["cases"]
    verdicts.unlink()
    return seconds, [case["verdict"] for case in cases]


def cost(folder: Path) -> None:
    site = folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(WITHOUT_AUDIT)
    unaudited = {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])}
    for words in (SMALL, SIX_CASES):
        # Noise decides the number of pairs. So wide a threshold takes the fewest, beside which the audit weighs most.
        two_pairs = [*words, "--threshold=300%"]
        with_audit = []
        without_audit = []
        for _ in range(5):
            with_audit.append(compare(folder, two_pairs, "torchs_itself", {})[0])
            without_audit.append(compare(folder, two_pairs, "torchs_itself", unaudited)[0])
        added = statistics.median(with_audit) / statistics.median(without_audit) - 1
        print(f"{' '.join(words)}: the audit adds {added:.0%}")
        for name, times in (("with", with_audit), ("without", without_audit)):
            print(f"  {name}: {', '.join(f'{seconds:.1f}' for seconds in times)} s", flush=True)


def same(folder: Path) -> None:
    verdicts: Counter[str] = Counter()
    for words in [SMALL] * 5 + [SIX_CASES] * 3:
        verdicts.update(compare(folder, words, "torchs_itself", {})[1])
    print(f"A kernel that is torch's function: {dict(verdicts)}", flush=True)


def _catches(folder: Path, kernel: str, trials: int) -> None:
    caught = sum(compare(folder, SMALL, kernel, {})[1] == ["failed"] for _ in range(trials))
    print(f"{kernel}: caught in {caught} of {trials}", flush=True)


def rare(folder: Path) -> None:
    _catches(folder, "wrong_in_200", 20)


def rarer(folder: Path) -> None:
    _catches(folder, "wrong_in_1000", 10)


def compiled(folder: Path) -> None:
    caches = {name: str(folder / name) for name in ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    for kernel in ("ext.py:bag", "ext.py:bag", "numba_bag.py:bag", "kernels.py:ok_compiled", "slow_first.py:bag"):
        words = ["time", *SMALL, f"impl=eager,{FAILING / kernel}"]
        start = time.monotonic()
        command = [sys.executable, "-m", "bagbench", *words]
        done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
        print(f"{kernel}: exit {done.returncode} after {time.monotonic() - start:.0f} s")
        print(done.stdout + done.stderr, flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (cost, same, rare, rarer, compiled)}
    with tempfile.TemporaryDirectory() as name:
        Path(name, "mine.py").write_text(KERNELS)
        for chosen in sys.argv[1:] or checks:
            checks[chosen](Path(name))
