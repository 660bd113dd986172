import click
from click.core import ParameterSource

from bagbench.cli.measuring import BuildOptions, build_options
from bagbench.cli.outputs import Outputs, output_options, pasteable
from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.errors import InputError
from bagbench.judge.status import ExitStatus
from bagbench.limits import MOST_PROCESSES
from bagbench.model.settings import ALLOCATORS, Settings
from bagbench.render.publishing import conclude

# All three are choices.
_PROCESSES = 2  # The fewest that show a process's luck. Advice is about large savings, and should come quickly.
_SAMPLES_IN_A_PROCESS = 6
_ROWS_SHOWN = 12


@click.command("advise")
@selection_options()
@output_options("json", "markdown")
@click.option("--all", "everything", is_flag=True, help="List every change that saves time, not only the best.")
@build_options()
@click.option(
    "--processes",
    type=click.IntRange(2, MOST_PROCESSES),
    default=_PROCESSES,
    show_default=True,
    help="Fresh worker processes that sample each change. More of them show smaller savings.",
)
@click.option(
    "--allocator",
    type=click.Choice(ALLOCATORS),
    default="steady",
    help="steady (default): time the page faults that every untuned program pays, which are those of blocks from "
    "32 MiB. retain: time none. system: leave glibc be.",
)
def advise_command(
    selection: SelectionOptions,
    outputs: Outputs,
    everything: bool,
    builds: BuildOptions,
    processes: int,
    allocator: str,
) -> None:
    """Try changes to each table of a sweep, and rank them by the time that they save in a step.

    Give a sweep from `bagbench capture`, or any other, or words such as: embedding rows=1e6 phase=step optimizer=adam
    """
    from bagbench.formats.advice import to_json
    from bagbench.render.advice import outline
    from bagbench.workflows.advise import advise

    if not selection.words and click.get_current_context().get_parameter_source("sweep") is ParameterSource.DEFAULT:
        raise InputError("There are no tables to advise on. Give --sweep FILE, or words such as: embedding phase=step")
    sweep = selection.load(builds.side)
    outputs.ensure_writable()
    variant, _ = builds.variants()
    rounds = _SAMPLES_IN_A_PROCESS * processes
    advice = advise(sweep, variant, Settings.choose(None, processes=processes, min_rounds=rounds, allocator=allocator))

    most = None if everything else _ROWS_SHOWN
    errors = outputs.write_each(
        {"json": lambda: to_json(advice), "markdown": lambda: pasteable(outline(advice, most), everything)}
    )
    status = ExitStatus.OK if advice.tried else ExitStatus.NO_ANSWER
    if advice.failed:
        status = ExitStatus.REGRESSION
    conclude(outline(advice, most, with_warnings=False), advice.warnings, errors, status)
