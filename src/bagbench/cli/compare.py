import gc
from pathlib import Path

import click

from bagbench.cli.options import PATH
from bagbench.cli.outputs import Outputs, output_options
from bagbench.cli.sides import (
    base_name_option,
    new_name_option,
    tidy_label,
)
from bagbench.cli.verdicts import (
    ThresholdOptions,
    all_option,
    foreign_threshold_option,
    metric_threshold_option,
    publish_comparison,
    step_threshold_option,
    strict_option,
    threshold_option,
    threshold_options,
)


@click.command("compare")
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@threshold_options(foreign_threshold_option, threshold_option, metric_threshold_option, step_threshold_option)
@strict_option
@output_options("json", "csv", "markdown", "junit")
@all_option
@base_name_option
@new_name_option
def compare_command(
    base: Path,
    new: Path,
    thresholds: ThresholdOptions,
    strict: bool,
    outputs: Outputs,
    everything: bool,
    base_name: str,
    new_name: str,
) -> None:
    """Give verdicts from two stored runs.

    BASE and NEW are bagbench runs, pytest-benchmark JSON, operator_benchmark CSV, or folders, which stand for their
    newest run.
    """
    from bagbench.workflows.compare import compare_files

    parsed_thresholds = thresholds.parse()
    outputs.protect([base, new])
    gc.disable()  # Two large runs are millions of objects, which the collector would walk again and again.
    comparison = compare_files(base, new, parsed_thresholds)
    comparison.base.label = tidy_label(base_name) or comparison.base.label
    comparison.new.label = tidy_label(new_name) or comparison.new.label
    publish_comparison(comparison, outputs, everything, strict)
