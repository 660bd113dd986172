import gc
from pathlib import Path

import click

from bagbench.cli.options import PATH
from bagbench.cli.outputs import Outputs, output_options, publish_by_axis, publish_overview
from bagbench.cli.verdicts import (
    ThresholdOptions,
    foreign_threshold_option,
    threshold_option,
    threshold_options,
    window_option,
)
from bagbench.errors import InputError


@click.command("report")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@output_options("html", "markdown")
@threshold_options(threshold_option, foreign_threshold_option)
@window_option
@click.option("--by", "axis", metavar="AXIS", help="Set one run's values of this axis side by side, such as impl.")
def report_command(
    paths: tuple[Path, ...],
    outputs: Outputs,
    thresholds: ThresholdOptions,
    window: int,
    axis: str | None,
) -> None:
    """Report on one run, on two (base first) or their verdict file, or on folders of runs.

    It exits 0 once the report is written, whatever it says. `compare` and `gate` exit 1 on a regression.
    """
    from bagbench.formats.reader import read_newest
    from bagbench.workflows.report import read_overview

    parsed_thresholds = thresholds.parse()
    if axis:
        if len(paths) > 1:
            raise InputError("--by takes one run. Leave out the other paths.")
        publish_by_axis(read_newest(paths[0]), axis, parsed_thresholds, outputs)
        return
    gc.disable()  # A history is millions of objects and has no cycles.
    overview, files = read_overview(paths, parsed_thresholds, window)
    publish_overview(overview, files, outputs)
