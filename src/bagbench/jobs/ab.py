"""Measure two builds side by side, until each case is decided or the time is up."""

import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from bagbench.analysis.comparison import Comparison
from bagbench.analysis.thresholds import Thresholds
from bagbench.analysis.verdicts import FEWEST_PAIRS, MOST_PAIRS
from bagbench.cases.case import Case
from bagbench.cases.sweep import Sweep
from bagbench.files import ensure_writable
from bagbench.jobs.recording import Recorder, new_runs, terminate_as_interrupt
from bagbench.measure.engine import Engine
from bagbench.measure.settings import Settings, Side
from bagbench.report.progress import ProgressBar
from bagbench.results.run import Run
from bagbench.results.writer import default_name
from bagbench.units import plural

_SECONDS_PER_CASE, _LEAST_BUDGET = 4.0, 60.0
LEAST_EFFORT, _MOST_EFFORT = 2.0, 16.0  # turns in a visit, as a multiple of a plain run's


def paired_runs(engine: Engine) -> list[Run]:
    runs, pairing = new_runs(engine), secrets.token_hex(8)
    for run in runs:
        run.pairing = pairing
    return runs


def _effort(engine: Engine, cases: Sequence[Case], last_effort: float) -> float:
    """Fresh processes cost the same however few cases are left, so those few get more turns in each."""
    if engine.passes < FEWEST_PAIRS:
        return LEAST_EFFORT
    visits = sum(engine.visit_seconds[case.id] for case in cases)
    return min(max(last_effort * engine.startup_seconds / visits, LEAST_EFFORT), _MOST_EFFORT)


def _take_pairs(engine: Engine, runs: list[Run], thresholds: Thresholds, deadline: float, bar: ProgressBar) -> None:
    cases, effort = engine.live_cases(), LEAST_EFFORT
    with Recorder(runs) as recorder:
        while cases and engine.passes < MOST_PAIRS:
            effort = _effort(engine, cases, effort)
            activity = f"pair {engine.passes + 1}, {plural(len(cases), 'case')} undecided"
            # The first pass always finishes, so that every case is at least checked.
            for _ in engine.run_pass(cases, effort, deadline if engine.passes else None):
                recorder.checkpoint()
                bar.show(activity, lambda: deadline - time.monotonic(), "at most")
            if time.monotonic() + engine.startup_seconds > deadline:
                break
            cases = Comparison(runs[0], runs[1], thresholds).undecided()


def measure_pair(
    sweep: Sweep,
    sides: tuple[Side, Side],
    settings: Settings,
    thresholds: Thresholds,
    budget: float | None = None,
    folder: Path | None = None,
) -> Comparison:
    """`budget` is in seconds. Both runs are stored in `folder`, if one is given."""
    start = time.monotonic()
    if folder:
        ensure_writable(folder / "run.json")
    with terminate_as_interrupt(), ProgressBar() as bar, Engine(sweep, sides, settings) as engine:
        runs = paired_runs(engine)
        for run, side in zip(runs, sides, strict=True):
            run.path = folder / default_name(run, side.name) if folder else None
        budget = budget or max(_LEAST_BUDGET, _SECONDS_PER_CASE * len(engine.live_cases()))
        _take_pairs(engine, runs, thresholds, start + budget, bar)
    return Comparison(runs[0], runs[1], thresholds)
