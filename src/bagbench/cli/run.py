from contextlib import ExitStack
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
from bagbench.cli.options import PATH, Seconds, settings_options
from bagbench.cli.outputs import Outputs, output_options
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.verdicts import (
    ThresholdOptions,
    threshold_option,
    threshold_options,
)
from bagbench.errors import InputError
from bagbench.limits import LONGEST_MAX_TIME, MOST_PROCESSES, MOST_ROUNDS
from bagbench.model.settings import HELP
from bagbench.workflows.run_request import RESULTS_FOLDER, ChosenSettings, RunRequest


@click.command("run")
@selection_options(with_shard=True)
@table_options
@threshold_options(threshold_option)
@click.option("--out", type=PATH, metavar="FILE", help=HELP["out"])
@output_options("html", "markdown")
@build_options(
    click.option("--reference", "references", metavar="BUILD", multiple=True, help=HELP["reference"]),
    click.option("--reference-index-url", metavar="URL", help=HELP["reference_index_url"]),
)
@settings_options(
    limit_option,
    click.option("--processes", type=click.IntRange(1, MOST_PROCESSES), help=HELP["processes"]),
    click.option(
        "--max-time", type=Seconds(LONGEST_MAX_TIME), help="How long each case is timed (default: 8 ms a process)."
    ),
    click.option(
        "--min-rounds", type=click.IntRange(1, MOST_ROUNDS), help="Fewest samples of a case (default: 3 a process)."
    ),
)
def run_command(
    selection: SelectionOptions,
    table: TableOptions,
    thresholds: ThresholdOptions,
    out: Path | None,
    outputs: Outputs,
    builds: BuildOptions,
    settings: ChosenSettings,
) -> None:
    """Measure a sweep, store the run, and say what each choice costs."""
    from bagbench.engine.torchrun import is_under_torchrun, joined

    sweep = selection.load(builds.side)
    parsed_thresholds = thresholds.parse(sweep)
    with ExitStack() as stack:
        if is_under_torchrun():
            if builds.build or builds.references:
                raise InputError(
                    "Under torchrun, every rank runs torchrun's own build. Leave out --build and --reference."
                )
            sweep = stack.enter_context(joined(sweep, settings.completed(sweep).allocator))
        check_outputs(sweep, table, outputs, out)
        variant, references = builds.variants()
        request = RunRequest(sweep, settings, variant, references, out=out, folder=RESULTS_FOLDER)
        measure_and_show(request, table, parsed_thresholds, outputs)
