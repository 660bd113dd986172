from pathlib import Path

import click

from bagbench.cli.options import budget_option, out_dir_option, settings_options
from bagbench.cli.outputs import Outputs, output_options, pasteable
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.sides import (
    TypedSide,
    index_option,
)
from bagbench.cli.verdicts import (
    ThresholdOptions,
    threshold_option,
    threshold_options,
)
from bagbench.errors import InputError
from bagbench.render.publishing import conclude
from bagbench.workflows.run_request import ChosenSettings

_case_option = click.option(
    "--case",
    "words",
    metavar='"OP AXIS=VALUE..."',
    callback=lambda context, option, text: (text or "").split(),
    help="These cases, in place of a sweep.",
)


@click.command("bisect")
@click.argument("builds", metavar="X1 X2...", nargs=-1, required=True)
@selection_options(words=_case_option)
@threshold_options(threshold_option)
@output_options("json", "markdown")
@index_option
@budget_option
@out_dir_option
@click.option("--restart", is_flag=True, help="Do not resume an interrupted search.")
@settings_options()
def bisect_command(
    builds: tuple[str, ...],
    selection: SelectionOptions,
    thresholds: ThresholdOptions,
    outputs: Outputs,
    index_url: str | None,
    budget: float | None,
    out_dir: Path,
    restart: bool,
    settings: ChosenSettings,
) -> None:
    """Find each case's first slower build. Each build is an interpreter, an environment or a version; oldest first."""
    from bagbench.render.bisection import outline, to_json
    from bagbench.workflows.bisect import Search

    sweep = selection.load(TypedSide("new", builds[-1], index_url))
    outputs.ensure_writable()
    if len(builds) < 2:
        raise InputError("One build cannot be bisected. Give two or more, oldest first.")
    search = Search(builds, sweep, settings.completed(sweep), thresholds.parse(sweep), budget, index_url)
    bisection = search.run(out_dir, restart)
    writers = {"json": lambda: to_json(bisection), "markdown": lambda: pasteable(outline(bisection))}
    errors = outputs.write_each(writers)
    if not errors:  # After an error the journal stays, so that the next call can write without measuring again.
        bisection.journal.unlink(missing_ok=True)
    conclude(outline(bisection, with_warnings=False), bisection.warnings, errors, bisection.exit_status)
