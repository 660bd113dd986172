from pathlib import Path
from typing import TYPE_CHECKING

import click

from bagbench.cli.options import (
    budget_option,
    out_dir_option,
    settings_options,
    shard_option,
    sweep_options,
    words_argument,
)
from bagbench.cli.outputs import point_to_check
from bagbench.cli.sides import side_options
from bagbench.cli.verdicts import reports_verdicts
from bagbench.judge.thresholds import Thresholds
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

if TYPE_CHECKING:
    from bagbench.judge.comparison import Comparison


@click.command("ab")
@words_argument
@sweep_options
@shard_option
@reports_verdicts
@side_options
@budget_option
@out_dir_option
@settings_options
def ab_command(
    sweep: Sweep,
    sides: tuple[Variant, Variant],
    settings: Settings,
    thresholds: Thresholds,
    budget: float | None,
    out_dir: Path,
) -> "Comparison":
    """Measure two variants side by side, and give verdicts.

    They may differ in the build (--base, --new), in a variable (--base-env, --new-env), or in any axis, as in
    --base-set impl=eager --new-set impl=mine.py:my_bag.
    """
    from bagbench.workflows.ab import measure_pair

    point_to_check(sweep)
    return measure_pair(sweep, sides, settings, thresholds, budget, out_dir)
