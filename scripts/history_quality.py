"""Measures the history's verdicts and its cost, on nights made from this machine's stored runs.

python scripts/history_quality.py [steps] [flat] [year]

It needs the six runs of `verdict_quality.py stored`. A simulated night draws each case's processes from those runs,
with their yardsticks, and adds the drift between runs that their processes do not account for.
"""

import json
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from harness_cost import cost

from bagbench.formats.reader import read_runs
from bagbench.formats.writer import to_document
from bagbench.judge.history import History
from bagbench.judge.series import Series
from bagbench.judge.snapshots import whole_snapshot
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Replicate

STORED = Path(__file__).resolve().parents[1] / "results" / "verdict-quality"
REAL = list(read_runs([STORED / f"stored-{number}.json" for number in range(6)]))
SERIES = Series(list(map(whole_snapshot, REAL)))
NOISE = SERIES.levels.std(axis=0, ddof=1)
DRIFT = np.sqrt(np.maximum(NOISE**2 - (SERIES.process_noise / SERIES.processes).mean(axis=0), 0))
POOLS = [[replicate for run in REAL for replicate in run.outcomes[case_id].replicates] for case_id in SERIES.column]
SHAPES = list(REAL[0].outcomes.values())
NIGHTS = 60


def copies(count: int) -> list[Case]:
    return [Case({**SHAPES[number % len(SHAPES)].case, "seed": number // len(SHAPES)}) for number in range(count)]


def night(random: np.random.Generator, number: int, cases: list[Case], factors: np.ndarray) -> Run:
    outcomes = {}
    for place, (case, factor) in enumerate(zip(cases, factors, strict=True)):
        shape = place % len(SHAPES)
        scale = float(factor * np.exp(DRIFT[shape] * random.standard_t(5) / np.sqrt(5 / 3)))
        drawn = (POOLS[shape][at] for at in random.integers(len(POOLS[shape]), size=len(SHAPES[shape].replicates)))
        replicates = [
            Replicate(n, [round(scale * t, 11) for t in replicate.samples], replicate.yardsticks)
            for n, replicate in enumerate(drawn)
        ]
        outcomes[case.id] = replace(SHAPES[shape], case=case, replicates=replicates)
    day = date(2026, 1, 1) + timedelta(days=number)
    environment = replace(REAL[0].environment, torch=f"2.15.0.dev{day:%Y%m%d}")
    return replace(REAL[0], outcomes=outcomes, environment=environment, started=f"{day}T02:00:00+00:00", id=str(number))


def history(seed: int, cases: list[Case], factors: np.ndarray) -> History:
    random = np.random.default_rng(seed)
    return History(
        Series([whole_snapshot(night(random, n, cases, row)) for n, row in enumerate(factors)]), Thresholds()
    )


def steps() -> None:
    cases = copies(200)
    caught = []
    placed = []
    for seed in range(3):
        starts = np.random.default_rng(100 + seed).integers(5, NIGHTS - 4, len(cases))
        judged = history(seed, cases, np.where(np.arange(NIGHTS)[:, None] >= starts, 1.15, 1.0))
        caught += list(judged.frame["verdict"] == "slower")
        for case, start in zip(cases, starts, strict=True):
            placed.append([abs(change.start - start) <= 1 for change in judged.trends[case.id].changes] == [True])
    print(f"a 15% step: {np.mean(caught):.1%} of {len(caught)} caught, {np.mean(placed):.1%} placed to within a night")


def flat() -> None:
    cases = copies(200)
    alarms = 0
    for seed in range(20):
        judged = history(seed, cases, np.ones((NIGHTS, len(cases))))
        alarms += bool(judged.changes()) or bool(judged.frame["verdict"].isin(["slower", "faster"]).any())
    print(f"flat histories of 200 cases: {alarms} of 20 with an alarm")


def open_in_browser(page_file: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        actions = {
            "opens": lambda: page.goto(page_file.as_uri()),
            "sorts": lambda: page.locator("#cases th", has_text="change").click(),
            "filters by an axis": lambda: page.select_option("select[name=phase]", "forward", force=True),
            "filters by a word": lambda: (
                page.fill("#filter", "!max"),
                page.wait_for_url(lambda url: "max" in url),
            ),
            "opens a case": lambda: page.locator("#cases a").nth(5).click(),
        }
        for name, action in actions.items():
            start = time.monotonic()
            action()
            page.evaluate("new Promise(requestAnimationFrame)")
            print(f"  the page {name} in {time.monotonic() - start:.2f} s")
            page.wait_for_timeout(1500)  # The heat map is drawn later, and must not count against the next action.


def year() -> None:
    random = np.random.default_rng(0)
    cases = copies(500)
    # Writing a run is slow, so 12 nights before a step and 12 after it stand in for all.
    factors = [np.where(np.arange(500) % 25 == 0, 1 + 0.3 * late, 1.0) for late in (0, 1) for _ in range(12)]
    documents = [to_document(night(random, 0, cases, row)) for row in factors]
    with tempfile.TemporaryDirectory() as name:
        runs = Path(name, "runs")
        page_file = Path(name, "page.html")
        runs.mkdir()
        for first, end in ((0, 36), (36, 365)):
            for number in range(first, end):
                document = documents[(12 if number >= 340 else 0) + random.integers(12)]
                day = date(2026, 1, 1) + timedelta(number)
                document["datetime"] = f"{day}T02:00:00+00:00"
                document["bagbench"]["id"] = str(number)
                document["bagbench"]["environment"]["torch"] = f"2.15.0.dev{day:%Y%m%d}"
                (runs / f"{number}.json").write_text(json.dumps(document, separators=(",", ":")))
            seconds, peak = cost([sys.executable, "-m", "bagbench", "report", str(runs), "--html", str(page_file)])
            size = page_file.stat().st_size / 1e6
            print(f"{end} runs of 500 cases: {seconds:.1f} s, {peak:.2f} GB, a page of {size:.1f} MB")
        open_in_browser(page_file)


if __name__ == "__main__":
    print(
        "noise from run to run: {:.1%} for the typical case, {:.1%} for the worst tenth".format(
            *np.quantile(NOISE, [0.5, 0.9])
        )
    )
    checks = {check.__name__: check for check in (steps, flat, year)}
    for name in sys.argv[1:] or checks:
        checks[name]()
