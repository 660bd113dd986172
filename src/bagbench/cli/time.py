from dataclasses import replace
from pathlib import Path

import click

from bagbench.cli.options import settings_options, sweep_options, words_argument
from bagbench.cli.outputs import Outputs, output_options, point_to_check
from bagbench.cli.run import RunView, build_options, measure_and_show, view_options
from bagbench.limits import MOST_PROCESSES
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep

_SECONDS_IN_A_PROCESS = 0.1  # Few cases and processes leave time for many samples, and it is short beside the start.


@click.command("time")
@words_argument
@sweep_options
@view_options
@click.option("--json", "out", type=click.Path(path_type=Path), metavar="FILE", help="Store the run in this file.")
@output_options("html", "markdown")
@build_options
@click.option(
    "--processes", type=click.IntRange(1, MOST_PROCESSES), default=1, help="Fresh worker processes (default: 1)."
)
@settings_options
def time_command(
    sweep: Sweep,
    view: RunView,
    out: Path | None,
    outputs: Outputs,
    build: str | None,
    index_url: str | None,
    settings: Settings,
) -> None:
    """Check and time a few cases, and give their ratios.

    For example: bagbench time embedding_bag rows=1e6 dim=128 dtype=float32,bfloat16
    """
    settings = replace(settings, max_time=_SECONDS_IN_A_PROCESS * settings.processes)
    point_to_check(sweep)
    measure_and_show(sweep, settings, view, outputs, out, None, build, index_url)
