import sys
from pathlib import Path

import click

from bagbench.cli.groups import option_group
from bagbench.cli.outputs import Outputs, output_options, pasteable
from bagbench.cli.paths import protect_inputs
from bagbench.cli.searching import out_option, seed_option, timeout_option, wall_budget_option, with_sweep_file
from bagbench.cli.selection import words_argument
from bagbench.cli.sides import BUILD_HELP, SideOptions, index_option
from bagbench.model.settings import CHECK_BUDGET
from bagbench.render.publishing import INTERRUPTED, conclude

_side_options = option_group(
    "sides",
    SideOptions.from_flags,
    [
        click.option("--build", "--new", "new", metavar="BUILD", help=f"{BUILD_HELP} Default: this environment."),
        click.option("--base", metavar="BUILD", help="An earlier build. A fault that it shares does not count."),
        click.option("--new-set", multiple=True, metavar="AXIS=VALUE", help="The same as the word AXIS=VALUE."),
        click.option("--base-set", multiple=True, metavar="AXIS=VALUE", help="A value for the base, such as a kernel."),
        click.option(
            "--new-env", multiple=True, metavar="NAME=VALUE", help="A variable for the build that is checked."
        ),
        click.option("--base-env", multiple=True, metavar="NAME=VALUE", help="A variable for the earlier build."),
        click.option("--new-index-url", metavar="URL", help="The index for the build that is checked."),
        click.option("--base-index-url", metavar="URL", help="The index for the earlier build."),
        index_option,
    ],
)


@click.command("check")
@words_argument
@_side_options
@wall_budget_option(CHECK_BUDGET)
@seed_option
@timeout_option
@out_option
@output_options("json", "markdown")
def check_command(
    words: tuple[str, ...],
    sides: SideOptions,
    budget: float,
    seed: int,
    timeout: float,
    out: Path | None,
    outputs: Outputs,
) -> None:
    """Find where a kernel, a benchmark or a build is wrong. Nothing is timed.

    For example: bagbench check embedding_bag impl=mine.py:my_bag

    An axis that you give is held to those values, and all the others are explored.
    """
    from bagbench.formats.findings import to_json, to_sweep
    from bagbench.judge.findings import exit_status
    from bagbench.render.findings import outline
    from bagbench.workflows.check import CheckRequest, run_check

    outputs = with_sweep_file(outputs, out)
    checked = sides.new.variant()
    earlier = None
    if sides.base.build or sides.base.assignments or sides.base.overrides:
        earlier = sides.base.variant()
    request = CheckRequest(words, checked, earlier, budget, seed, timeout)
    result = run_check(request, protect_inputs)

    report = list(outline(result, checked))
    writers = {
        "json": lambda: to_json(result),
        "markdown": lambda: pasteable(report),
        "out": lambda: to_sweep(result, outputs.paths["out"].absolute().parent),
    }
    errors = outputs.write_each(writers)
    try:
        conclude(report, result.warnings, errors, exit_status(result))
    finally:
        if result.was_interrupted:
            sys.exit(INTERRUPTED)
