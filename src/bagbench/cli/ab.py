from pathlib import Path

import click

from bagbench.cli.options import budget_option, out_dir_option, settings_options
from bagbench.cli.outputs import Outputs, output_options, point_to_check
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.sides import (
    SideOptions,
    side_options,
)
from bagbench.cli.verdicts import (
    ThresholdOptions,
    all_option,
    metric_threshold_option,
    publish_comparison,
    step_threshold_option,
    strict_option,
    threshold_option,
    threshold_options,
)
from bagbench.workflows.run_request import ChosenSettings


@click.command("ab")
@selection_options(with_shard=True)
@threshold_options(threshold_option, metric_threshold_option, step_threshold_option)
@strict_option
@output_options("json", "csv", "markdown", "junit")
@all_option
@side_options
@budget_option
@out_dir_option
@settings_options()
def ab_command(
    selection: SelectionOptions,
    thresholds: ThresholdOptions,
    strict: bool,
    outputs: Outputs,
    everything: bool,
    sides: SideOptions,
    budget: float | None,
    out_dir: Path,
    settings: ChosenSettings,
) -> None:
    """Measure two variants side by side, and give verdicts.

    They may differ in the build (--base, --new), in a variable (--base-env, --new-env), or in any axis, as in
    --base-set impl=eager --new-set impl=mine.py:my_bag.
    """
    from bagbench.workflows.ab import measure_pair

    sweep = selection.load(sides.new, sides.base.overrides)
    outputs.ensure_writable()
    parsed_thresholds = thresholds.parse(sweep)
    sides.require_difference()
    variants = sides.variants()
    point_to_check(sweep)
    comparison = measure_pair(sweep, variants, settings.completed(sweep), parsed_thresholds, budget, out_dir)
    publish_comparison(comparison, outputs, everything, strict)
