"""Measure two variants side by side, until each case is decided or the time is up."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bagbench.engine.engine import Engine, started
from bagbench.engine.plan import Plan
from bagbench.files import ensure_writable
from bagbench.formats.writer import default_name
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.progress import warn
from bagbench.render.side_names import side_names
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.workflows.recording import ask_about_machine, new_runs, record
from bagbench.workflows.until_decided import UntilDecided


def paired_plan(sweep: Sweep, sides: Sequence[Variant], settings: Settings) -> Plan:
    """Take shorter turns than a plain run does, since the machine changes less between them."""
    shorter = replace(settings, processes=FEWEST_PAIRS, min_time=settings.min_time / 2)
    return Plan(sweep, sides, shorter)


def paired_runs(engine: Engine) -> list[Run]:
    runs = new_runs(engine)
    pairing = secrets.token_hex(8)
    variants = [pool.variant for pool in engine.pools]
    for run, side, label in zip(runs, ("base", "new"), side_names(variants, runs), strict=True):
        run.pairing = pairing
        run.side = side
        run.label = label
    return runs


def measure_pair(
    sweep: Sweep,
    sides: tuple[Variant, Variant],
    settings: Settings,
    thresholds: Thresholds,
    budget: float | None = None,
    folder: Path | None = None,
) -> Comparison:
    """Measure both sides, and store their runs in `folder`, if given.

    `budget` is in seconds, and leaves out start-up and checking.
    """
    if folder:
        ensure_writable(folder / "run.json")
    warn(sweep.warnings())
    ask_about_machine()
    with started(paired_plan(sweep, sides, settings)) as engine:
        base, new = paired_runs(engine)
        for run in (base, new):
            run.path = folder / default_name(run) if folder else None
        record(engine, UntilDecided(base, new, thresholds, budget), [base, new])
    return Comparison(base, new, thresholds)
