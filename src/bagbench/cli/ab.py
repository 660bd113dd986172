from pathlib import Path
from typing import TYPE_CHECKING

import click

from bagbench.analysis.thresholds import Thresholds
from bagbench.cases.sweep import Sweep
from bagbench.cli.options import PATH, Seconds, settings_options, sweep_options
from bagbench.cli.sides import side_options
from bagbench.cli.verdicts import reports_verdicts
from bagbench.measure.settings import Settings, Side

if TYPE_CHECKING:
    from bagbench.analysis.comparison import Comparison


@click.command("ab")
@sweep_options
@reports_verdicts
@side_options
@click.option("--budget", type=Seconds(), help="Measuring time, as in 90s or 10m (default: 4 s a case, at least 60 s).")
@click.option("--out-dir", type=PATH, default="results", show_default=True, help="Where both runs are stored.")
@settings_options
def ab_command(
    sweep: Sweep,
    sides: tuple[Side, Side],
    settings: Settings,
    thresholds: Thresholds,
    budget: float | None,
    out_dir: Path,
) -> "Comparison":
    """Measure two PyTorch builds side by side, and give verdicts."""
    from bagbench.jobs.ab import measure_pair

    return measure_pair(sweep, sides, settings, thresholds, budget, out_dir)
