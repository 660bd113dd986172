"""Measures how far the verdicts can be trusted, on the cases of forty.toml. Run it on an otherwise idle machine.

python scripts/verdict_quality.py [same] [planted] [fine] [stored] [plain] [speed]

A planted slowdown keeps the worker busy, inside the timed block, for that share of the block's own time.
"""

import json
import random
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bagbench import compare_runs
from bagbench.formats.reader import read_run
from bagbench.formats.writer import write_run
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.settings import Settings
from bagbench.model.variant import Variant
from bagbench.sweeps.files import load_sweep
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.run import run_sweep
from bagbench.workflows.run_request import RunRequest

ROOT = Path(__file__).resolve().parents[1]
FORTY = ROOT / "scripts" / "forty.toml"
SWEEP = load_sweep(str(FORTY))
OUT = ROOT / "results" / "verdict-quality"
ALARMS = ["slower", "faster"]


def halves() -> list[list[str]]:
    ids = random.Random(0).sample([case.id for case in SWEEP.cases], len(SWEEP.cases))
    return [ids[::2], ids[1::2]]


def paired(planted: dict[str, float], threshold: float = 0.05, budget: float | None = None) -> pd.DataFrame:
    start = time.monotonic()
    sides = Variant("base"), Variant("new", slowdowns=planted)
    frame = measure_pair(SWEEP, sides, Settings(), Thresholds(threshold), budget, OUT).frame.set_index("id")
    print(f"  {time.monotonic() - start:.0f} s: {frame['verdict'].value_counts().to_dict()}", flush=True)
    return frame


def same() -> None:
    verdicts = [paired({})["verdict"] for _ in range(10)]
    alarmed = sum(verdict.isin(ALARMS).any() for verdict in verdicts)
    print(f"same build, paired: {alarmed} of 10 with a false alarm; {(pd.concat(verdicts) == 'same').mean():.1%} same")


def report_planted(label: str, size: float, frames: list[pd.DataFrame], chosen: list[list[str]]) -> None:
    slowed = pd.concat(frame.loc[ids] for frame, ids in zip(frames, chosen, strict=True))
    others = pd.concat(frame.drop(ids) for frame, ids in zip(frames, chosen, strict=True))
    off_by = (slowed["ratio"] - 1 - size).abs()
    print(
        f"{label}: {(slowed['verdict'] == 'slower').sum()} of {len(slowed)} caught, {(off_by <= 0.03).sum()} sized to "
        f"3 points (worst {100 * off_by.max():.1f}); "
        f"{others['verdict'].isin(ALARMS).sum()} of {len(others)} others flagged"
    )


def planted() -> None:
    report_planted("10%, paired", 0.10, [paired(dict.fromkeys(ids, 0.10)) for ids in halves()], halves())


def fine() -> None:
    ids = halves()[0]
    report_planted("2%, paired, threshold 1%, 10 minutes", 0.02, [paired(dict.fromkeys(ids, 0.02), 0.01, 600)], [ids])


def distant_pairs(paths: list[Path]) -> list[tuple[Path, Path]]:
    """The ten pairs of six runs that have at least one other run between them."""
    return [(paths[first], paths[second]) for first in range(6) for second in range(first + 2, 6)]


def stored() -> None:
    paths = [OUT / f"stored-{number}.json" for number in range(6)]
    for path in paths:
        run_sweep(RunRequest(SWEEP, out=path))
    frames = [compare_runs(*pair) for pair in distant_pairs(paths)]
    alarmed = sum(frame["verdict"].isin(ALARMS).any() for frame in frames)
    cases = pd.concat(frames)
    covered = ((cases["low"] <= 1) & (cases["high"] >= 1)).mean()
    print(f"same build, stored: {alarmed} of 10 with a false alarm; {covered:.1%} of intervals hold the truth")
    frames = []
    for number, ids in enumerate(halves()):
        slowed = OUT / f"slowed-{number}.json"
        run_sweep(RunRequest(SWEEP, variant=Variant(slowdowns=dict.fromkeys(ids, 0.30)), out=slowed))
        frames += [compare_runs(path, slowed).set_index("id") for path in paths[:5]]
    report_planted("30%, stored", 0.30, frames, [ids for ids in halves() for _ in range(5)])


def plain() -> None:
    """pytest-benchmark's medians, gated as --benchmark-compare-fail=median:N% would."""
    paths = [OUT / f"plain-{number}.json" for number in range(6)]
    OUT.mkdir(parents=True, exist_ok=True)
    for path in paths:
        command = ["-m", "pytest", "scripts/plain_pytest_benchmark.py", f"--sweep={FORTY}", f"--benchmark-json={path}"]
        subprocess.run([sys.executable, *command], cwd=ROOT, check=True, capture_output=True)
    ratios = [compare_runs(*pair)["ratio"] for pair in distant_pairs(paths)]
    for gate in (1.05, 1.2, 2):
        print(
            f"plain pytest-benchmark, gate {gate - 1:.0%}: {sum((ratio > gate).any() for ratio in ratios)} of 10 "
            f"with a false alarm ({(pd.concat(ratios) > gate).mean():.0%} of cases); "
            f"{(1.3 * pd.concat(ratios) > gate).mean():.0%} caught when the times are multiplied by 1.3"
        )


def speed() -> None:
    """`compare` on two runs of 10,000 cases, made of copies of a real run's samples."""
    paths = [OUT / f"large-{name}.json" for name in ("base", "new")]
    for number, path in enumerate(paths):
        real = OUT / f"stored-{number}.json"
        run = read_run(real) if real.exists() else run_sweep(RunRequest(SWEEP, out=real))
        copies = [
            replace(outcome, case=Case({**outcome.case, "seed": seed}))
            for seed in range(250)
            for outcome in run.outcomes.values()
        ]
        write_run(replace(run, outcomes={outcome.case.id: outcome for outcome in copies}), path)
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "bagbench", "compare", *paths, "--json", OUT / "v.json"], capture_output=True)
    seconds = time.monotonic() - start
    print(f"compare, {len(json.loads((OUT / 'v.json').read_text())['cases']):,} cases: {seconds:.1f} s")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (same, planted, fine, stored, plain, speed)}
    for name in sys.argv[1:] or checks:
        checks[name]()
        sys.stdout.flush()
