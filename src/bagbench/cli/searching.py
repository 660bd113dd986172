"""The options that `check` and `hunt` share."""

from pathlib import Path

import click

from bagbench.cli.groups import Decorator
from bagbench.cli.options import PATH, Seconds
from bagbench.cli.outputs import Outputs
from bagbench.limits import LONGEST_BUDGET
from bagbench.model.settings import Settings

seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, help="The seed for the random cases (default: 0)."
)
timeout_option = click.option(
    "--case-timeout",
    "timeout",
    type=Seconds(),
    default=Settings.timeout,
    help=f"A case may compile for ten times this long (default: {Settings.timeout:.0f}s).",
)
out_option = click.option("--out", type=PATH, metavar="SWEEP.toml", help="Also write the findings' cases as a sweep.")


def wall_budget_option(seconds: float) -> Decorator:
    help_text = f"Wall time, apart from compiling (default: {seconds:.0f}s)."
    return click.option("--budget", type=Seconds(LONGEST_BUDGET), default=seconds, help=help_text)


def with_sweep_file(outputs: Outputs, out: Path | None) -> Outputs:
    """Add --out to the outputs, and refuse any that cannot be written, before the search takes its time."""
    all_outputs = Outputs.from_flags(**outputs.paths, out=out)
    all_outputs.ensure_writable()
    return all_outputs
