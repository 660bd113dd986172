from dataclasses import replace
from pathlib import Path

import click

from bagbench.cli.measuring import (
    BuildOptions,
    TableOptions,
    build_options,
    check_outputs,
    limit_option,
    measure_and_show,
    table_options,
)
from bagbench.cli.options import PATH, settings_options
from bagbench.cli.outputs import Outputs, output_options, point_to_check
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.verdicts import (
    ThresholdOptions,
    threshold_option,
    threshold_options,
)
from bagbench.limits import MOST_PROCESSES
from bagbench.workflows.run_request import ChosenSettings, RunRequest

# A choice: few cases and processes leave time for many samples, and a process takes far longer than this to start.
_SECONDS_IN_A_PROCESS = 0.1


@click.command("time")
@selection_options()
@table_options
@threshold_options(threshold_option)
@click.option("--json", "out", type=PATH, metavar="FILE", help="Store the run in this file.")
@output_options("html", "markdown")
@build_options()
@settings_options(
    limit_option,
    click.option(
        "--processes", type=click.IntRange(1, MOST_PROCESSES), default=1, help="Fresh worker processes (default: 1)."
    ),
)
def time_command(
    selection: SelectionOptions,
    table: TableOptions,
    thresholds: ThresholdOptions,
    out: Path | None,
    outputs: Outputs,
    builds: BuildOptions,
    settings: ChosenSettings,
) -> None:
    """Check and time a few cases, and give their ratios.

    For example: bagbench time embedding_bag rows=1e6 dim=128 dtype=float32,bfloat16
    """
    sweep = selection.load(builds.side)
    parsed_thresholds = thresholds.parse(sweep)
    check_outputs(sweep, table, outputs, out)
    point_to_check(sweep)
    settings = replace(settings, max_time=_SECONDS_IN_A_PROCESS * settings.completed().processes)
    variant, _ = builds.variants()
    measure_and_show(RunRequest(sweep, settings, variant, out=out), table, parsed_thresholds, outputs)
