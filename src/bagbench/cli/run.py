import functools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from bagbench.cli.options import (
    PATH,
    Command,
    Seconds,
    settings_options,
    shard_option,
    sweep_options,
    with_options,
    words_argument,
)
from bagbench.cli.outputs import Outputs, output_options, publish_by_axis
from bagbench.cli.sides import BUILD_HELP, index_option
from bagbench.cli.verdicts import read_thresholds, threshold_option
from bagbench.errors import InputError
from bagbench.files import ensure_writable, refuse_overwriting
from bagbench.judge.status import ExitStatus
from bagbench.judge.thresholds import Thresholds
from bagbench.limits import LONGEST_MAX_TIME, MOST_PROCESSES, MOST_ROUNDS
from bagbench.model.run import Run
from bagbench.model.settings import HELP, Settings
from bagbench.model.sweep import Sweep


@dataclass(frozen=True)
class RunView:
    """A view says how a run is to be shown."""

    axis: str | None
    everything: bool
    thresholds: Thresholds


def view_options(command: Command) -> Command:
    """Pass `view`."""

    @functools.wraps(command)
    def wrapper(axis: str | None, everything: bool, threshold: tuple[str, ...], **given: Any) -> Any:
        return command(view=RunView(axis, everything, read_thresholds(threshold, sweep=given["sweep"])), **given)

    by = click.option("--by", "axis", metavar="AXIS", help=HELP["by"])
    return with_options(
        wrapper, [by, click.option("--all", "everything", is_flag=True, help=HELP["all"]), threshold_option]
    )


def build_options(command: Command) -> Command:
    build = click.option("--build", metavar="BUILD", help=f"{BUILD_HELP} Default: this environment.")
    return with_options(command, [build, index_option])


def measure_and_show(
    sweep: Sweep,
    settings: Settings,
    view: RunView,
    outputs: Outputs,
    out: Path | None,
    folder: Path | None,
    build: str | None,
    index_url: str | None,
    references: Sequence[str] = (),
    reference_index_url: str | None = None,
) -> None:
    """The run is stored in `out`, or else in `folder`, if either is given."""
    from bagbench.engine.builds import check_build, reference_variants, variant_for
    from bagbench.workflows.run import require_something_measured, run_sweep

    if out:
        ensure_writable(out)
        for path in outputs.paths.values():
            refuse_overwriting(path, [out])
    if view.axis:
        from bagbench.render.ratio_tables import require_rows

        require_rows(Run.planned(sweep), view.axis)
    elif outputs.paths:
        raise InputError(f"--{min(outputs.paths)} writes the table of --by. Add --by AXIS, or use `bagbench report`.")
    for typed in filter(None, [build, *references]):
        check_build(typed)
    fixed = reference_variants(references, reference_index_url or index_url)
    variant = variant_for("current", build, index_url) if build else None
    is_free = click.get_current_context().params["processes"] is None
    run = run_sweep(sweep, settings, out, folder, variant, fixed, may_add_passes=is_free)

    from bagbench.render.run_report import render_closing, render_run

    status = ExitStatus.OK
    if run.having("failed"):
        status = ExitStatus.REGRESSION
    elif any(outcome.lacked_gpu for outcome in run.outcomes.values()):
        status = ExitStatus.NO_ANSWER
    try:
        if view.axis and run.having("measured"):
            publish_by_axis(run, view.axis, view.thresholds, outputs, status)
    finally:
        click.echo(render_closing(run) if view.axis else render_run(run, view.everything, view.thresholds))
    require_something_measured(run, sweep)
    raise SystemExit(int(status))


@click.command("run")
@words_argument
@sweep_options
@shard_option
@view_options
@click.option("--out", type=PATH, metavar="FILE", help=HELP["out"])
@output_options("html", "markdown")
@build_options
@click.option("--reference", "references", metavar="BUILD", multiple=True, help=HELP["reference"])
@click.option("--reference-index-url", metavar="URL", help=HELP["reference_index_url"])
@click.option("--processes", type=click.IntRange(1, MOST_PROCESSES), help=HELP["processes"])
@click.option(
    "--max-time", type=Seconds(LONGEST_MAX_TIME), help="How long each case is timed (default: 8 ms a process)."
)
@click.option(
    "--min-rounds", type=click.IntRange(1, MOST_ROUNDS), help="Fewest samples of a case (default: 3 a process)."
)
@settings_options
def run_command(
    sweep: Sweep,
    view: RunView,
    out: Path | None,
    outputs: Outputs,
    build: str | None,
    index_url: str | None,
    references: tuple[str, ...],
    reference_index_url: str | None,
    settings: Settings,
) -> None:
    """Measure a sweep, store the run, and say what each choice costs."""
    from bagbench.engine.torchrun import is_under_torchrun, joined

    if is_under_torchrun() and (build or references):
        raise InputError("Under torchrun, every rank runs torchrun's own build. Leave out --build and --reference.")
    with joined(sweep, settings.allocator) if is_under_torchrun() else nullcontext(sweep) as own:
        measure_and_show(
            own, settings, view, outputs, out, Path("results"), build, index_url, references, reference_index_url
        )
