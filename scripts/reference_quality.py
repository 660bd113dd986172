"""Measures how well runs with a reference decide, on real nights of forty.toml. Use an otherwise idle machine.

python scripts/reference_quality.py REFERENCE SUCCESSOR [gate] [pairs] [mixed] [cost] [year]

REFERENCE and SUCCESSOR are two builds, as for --reference. This interpreter is the build under test. The runs are kept
in results/reference-quality and used again, so empty that folder for a fresh trial.
"""

import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
from harness_cost import RELEASE, cost
from verdict_quality import ALARMS, FORTY, ROOT, SWEEP

from bagbench import compare_runs
from bagbench.engine.builds import reference_variants
from bagbench.formats.reader import read_run
from bagbench.formats.writer import to_document
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.variant import Variant
from bagbench.workflows.run import run_sweep
from bagbench.workflows.run_request import RunRequest

OUT = ROOT / "results" / "reference-quality"
BAGBENCH = [sys.executable, "-m", "bagbench"]
(WORKFLOW_PROCESSES,) = re.findall(r"PROCESSES: (\d+)", (ROOT / ".github/workflows/nightly.yml").read_text())
QUIET_NIGHTS = 6


def stream_memory() -> None:
    source = np.ones(2**25)
    target = np.ones(2**25)
    while True:
        np.copyto(target, source)


def night(name: str, builds: list[str], planted: dict[str, float] | None = None, is_busy: bool = False) -> Path:
    path = OUT / f"{name}.json"
    if not path.exists() or read_run(path).partial:
        neighbour = multiprocessing.Process(target=stream_memory if is_busy else None, daemon=True)
        neighbour.start()
        start = time.monotonic()
        variant = Variant(slowdowns=planted or {})
        run_sweep(RunRequest(SWEEP, variant=variant, references=reference_variants(builds, None), out=path))
        print(f"  the night {name} took {time.monotonic() - start:.0f} s", flush=True)
        neighbour.kill()
    return path


def quiet_nights(reference: str) -> list[Path]:
    return [night(f"quiet-{number}", [reference]) for number in range(QUIET_NIGHTS)]


def slowed_night(reference: str) -> Path:
    return night("slowed", [reference], {case.id: 0.15 for case in SWEEP.cases})


def pairs(reference: str, _successor: str) -> None:
    """All the pairs share one night, and so are not independent trials."""
    quiet = quiet_nights(reference)
    caught = [int((compare_runs(path, slowed_night(reference))["verdict"] == "slower").sum()) for path in quiet]
    print(f"15% in all {len(SWEEP.cases)} cases of one night, against each quiet night: {caught} caught")
    busy = night("busy", [reference], is_busy=True)
    frames = [compare_runs(path, busy) for path in quiet]
    cases = pd.concat(frames)
    alarmed = sum(frame["verdict"].isin(ALARMS).any() for frame in frames)
    raw = np.abs(np.log(cases["new_seconds"] / cases["base_seconds"])).median()
    print(
        f"the same build, a neighbour on one night: {alarmed} of {len(frames)} pairs with a false alarm; "
        f"{((cases['low'] <= 1) & (cases['high'] >= 1)).mean():.1%} of intervals hold the truth; the typical case "
        f"moved by {np.expm1(raw):.1%}, and its ratio by {np.expm1(np.abs(np.log(cases['ratio'])).median()):.1%}"
    )


def judged(command: str, past: list[Path], tonight: Path) -> tuple[int, list[dict], str]:
    """Return the exit status, the verdicts and the report, with the runs dated in the order given."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "history")).mkdir()
        for number, path in enumerate([*past, tonight]):
            document = json.loads(path.read_text()) | {"datetime": f"2026-01-{number + 1:02}T02:00:00+00:00"}
            (last := folder / f"{number:02}.json").write_text(json.dumps(document))
        words = [last, "--history", folder, "--json", Path(name, "v.json")] if command == "gate" else [folder]
        done = subprocess.run([*BAGBENCH, command, *words], capture_output=True, text=True)
        cases = json.loads(Path(name, "v.json").read_text())["cases"] if command == "gate" else []
    return done.returncode, cases, done.stdout + done.stderr


def gate(reference: str, _successor: str) -> None:
    """Each quiet night takes its turn as the sixth."""
    quiet = quiet_nights(reference)
    trials = [judged("gate", quiet[:place] + quiet[place + 1 :], quiet[place]) for place in range(len(quiet))]
    same = [sum(case["verdict"] == "same" for case in cases) for _, cases, _ in trials]
    pairs = [len(outcome.replicates) for path in quiet for outcome in read_run(path).outcomes.values()]
    exits = [status for status, *_ in trials]
    print(f"{np.mean(pairs):.1f} pairs a case: {same} of {len(SWEEP.cases)} same, with the exits {exits}")
    status, cases, _ = judged("gate", quiet, slowed_night(reference))
    print(f"15% in the seventh: exit {status}, {sum(case['verdict'] == 'slower' for case in cases)} caught")


def released_night(name: str) -> Path:
    if not (path := OUT / f"{name}.json").exists():
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            variables = os.environ | {"PYTHONPATH": str(Path(folder, "src"))}
            subprocess.run([*BAGBENCH, "run", "--sweep", FORTY, "--out", path], env=variables, capture_output=True)
    return path


def mixed(reference: str, successor: str) -> None:
    earlier = [*(released_night(f"released-{number}") for number in range(2)), *quiet_nights(reference)[:3]]
    later = [night(f"later-{number}", [successor]) for number in range(2)]
    both = night("both", [reference, successor])
    for label, nights in (("a night against both", [*earlier, both, *later]), ("a break", [*earlier, *later])):
        gates = [judged("gate", nights[:end], nights[end]) for end in range(1, len(nights))]
        alarms = sum(case["verdict"] in ALARMS for _, cases, _ in gates for case in cases)
        report = judged("report", nights[:-1], nights[-1])[2]
        print(f"with {label}: the gate exits {[status for status, *_ in gates]}, with {alarms} alarms in all")
        print(f"  {report.splitlines()[0]}; {'some' if 'Change points' in report else 'no'} change points")


def cost_beside_two_runs(reference: str, _successor: str) -> None:
    """The run with a reference takes the workflow's number of processes, and the plain ones their default."""
    jobs = [[], ["--reference", reference, "--processes", WORKFLOW_PROCESSES], ["--build", reference]]
    with tempfile.TemporaryDirectory() as name:
        run = [*BAGBENCH, "run", "--sweep", str(FORTY), "--out", str(Path(name, "run.json"))]
        first, together, second = (cost(run + words)[0] for words in jobs)
    print(f"together {together:.0f} s, apart {first:.0f} s and {second:.0f} s: {together / (first + second):.2f} times")


def _of_500_cases(run: Run, processes: int | None) -> Run:
    shapes = [replace(outcome, replicates=outcome.replicates[:processes]) for outcome in run.outcomes.values()]
    outcomes = {}
    for number in range(500):
        seed, place = divmod(number, len(shapes))
        case = Case({**shapes[place].case, "seed": seed})
        outcomes[case.id] = replace(shapes[place], case=case)
    references = tuple(_of_500_cases(reference, processes) for reference in run.references)
    return replace(run, outcomes=outcomes, references=references)


def _year(reference: str, processes: int | None) -> None:
    documents = [to_document(_of_500_cases(read_run(path), processes)) for path in quiet_nights(reference)]
    random = np.random.default_rng(0)
    folder = Path(tempfile.mkdtemp())
    for number in range(365):
        document = documents[random.integers(len(documents))]
        day = date(2026, 1, 1) + timedelta(number)
        document["datetime"] = f"{day}T02:00:00+00:00"
        document["bagbench"]["id"] = str(number)
        document["bagbench"]["environment"]["torch"] = f"2.15.0.dev{day:%Y%m%d}"
        (folder / f"{number}.json").write_bytes(orjson.dumps(document))
    size = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
    seconds, peak = cost([*BAGBENCH, "report", str(folder), "--html", str(folder / "page.html")])
    print(f"365 runs of 500 cases in {processes or 'the default'} processes, {size:.1f} GB on disk:")
    print(f"  reported in {seconds:.1f} s and {peak:.2f} GB")
    shutil.rmtree(folder)


def year(reference: str, _successor: str) -> None:
    for processes in (int(WORKFLOW_PROCESSES), None):
        _year(reference, processes)


if __name__ == "__main__":
    checks = {"gate": gate, "pairs": pairs, "mixed": mixed, "cost": cost_beside_two_runs, "year": year}
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for name in sys.argv[3:] or checks:
        checks[name](*sys.argv[1:3])
        sys.stdout.flush()
