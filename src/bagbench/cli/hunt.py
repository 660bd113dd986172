import sys
from dataclasses import replace
from pathlib import Path

import click

from bagbench.cli.outputs import Outputs, output_options, pasteable
from bagbench.cli.paths import protect_inputs
from bagbench.cli.searching import out_option, seed_option, timeout_option, wall_budget_option, with_sweep_file
from bagbench.cli.selection import words_argument
from bagbench.cli.sides import BUILD_HELP, SideOptions, side_options
from bagbench.errors import InputError, errors_at
from bagbench.model.settings import HUNT_BUDGET
from bagbench.model.variant import Variant
from bagbench.render.publishing import INTERRUPTED, conclude
from bagbench.units import read_least_ratio


def _variants(build: str | None, sides: SideOptions) -> tuple[Variant | None, Variant]:
    """Return the base, which a hunt for cliffs lacks, and the new side. `--build` serves both."""
    if build and (sides.base.build or sides.new.build):
        raise InputError("Give --build for the cliffs of one build, or --base and --new for two, and not both.")
    compares = any(side.build or side.overrides or side.assignments for side in (sides.base, sides.new))
    if compares:
        sides.require_difference()
    if build:
        sides = SideOptions(replace(sides.base, build=build), replace(sides.new, build=build))
    return sides.variants() if compares else (None, sides.new.variant())


@click.command("hunt")
@words_argument
@click.option("--build", metavar="BUILD", help=f"The build whose cliffs to find. {BUILD_HELP} Default: this one.")
@side_options
@click.option("--threshold", metavar="N%|Nx", help="The least change to report (default: 20%, or 2x for a cliff).")
@wall_budget_option(HUNT_BUDGET)
@seed_option
@timeout_option
@out_option
@output_options("json", "markdown", "html")
def hunt_command(
    words: tuple[str, ...],
    build: str | None,
    sides: SideOptions,
    threshold: str | None,
    budget: float,
    seed: int,
    timeout: float,
    out: Path | None,
    outputs: Outputs,
) -> None:
    """Find the regression, or the cliff, that nobody typed.

    \b
    bagbench hunt --base 2.9.1 --new 2.14.1                     Where is the new build slower, faster or wrong?
    bagbench hunt embedding_bag --new-set impl=mine.py:my_bag   Where does my kernel win?
    bagbench hunt                                               Where are this build's cliffs?

    An axis that you give, as in dtype=float32,bfloat16, is held to those values, and all the others are explored.
    """
    from bagbench.formats.findings import to_json, to_sweep
    from bagbench.judge.findings import exit_status
    from bagbench.render.hunt import outline, page_parts, tracker_draft
    from bagbench.render.page.document import to_plain_html
    from bagbench.workflows.hunt import HuntRequest, run_hunt

    outputs = with_sweep_file(outputs, out)
    with errors_at("--threshold"):
        least_ratio = None if threshold is None else read_least_ratio(threshold)
    base, new = _variants(build, sides)
    result = run_hunt(HuntRequest(words, new, base, budget, seed, least_ratio, timeout), protect_inputs)

    status = exit_status(result)
    writers = {
        "json": lambda: to_json(result),
        "markdown": lambda: pasteable(tracker_draft(result), is_whole=True),
        "html": lambda: to_plain_html(list(page_parts(result)), status),
        "out": lambda: to_sweep(result, outputs.paths["out"].absolute().parent),
    }
    errors = outputs.write_each(writers)
    try:
        conclude(outline(result), result.warnings, errors, status)
    finally:
        if result.was_interrupted:
            sys.exit(INTERRUPTED)
