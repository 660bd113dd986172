"""What `run` and `time` share: the options for the build and the table, and the way from a request to the exit."""

import sys
from dataclasses import dataclass
from pathlib import Path

import click

from bagbench.cli.groups import Decorator, option_group
from bagbench.cli.outputs import Outputs, publish_by_axis
from bagbench.cli.sides import (
    BUILD_HELP,
    TypedSide,
    index_option,
)
from bagbench.errors import InputError
from bagbench.files import ensure_writable, refuse_overwriting
from bagbench.judge.status import ExitStatus
from bagbench.judge.thresholds import Thresholds
from bagbench.model.run import Run
from bagbench.model.settings import HELP
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.workflows.run_request import RunRequest


@dataclass(frozen=True)
class BuildOptions:
    build: str | None
    index_url: str | None
    references: tuple[str, ...] = ()
    reference_index_url: str | None = None

    @property
    def side(self) -> TypedSide:
        return TypedSide("new", self.build, self.index_url)

    def variants(self) -> tuple[Variant, list[Variant]]:
        """Return the build under test and its references. All are checked before any is installed."""
        from bagbench.engine.builds import check_build, reference_variants, variant_for

        for typed in filter(None, [self.build, *self.references]):
            check_build(typed)
        references = reference_variants(self.references, self.reference_index_url or self.index_url)
        return variant_for("current", self.build or None, self.index_url), references


def build_options(*further_options: Decorator) -> Decorator:
    """Pass `builds: BuildOptions`. Each further option is named after one of its fields."""
    build_option = click.option("--build", metavar="BUILD", help=f"{BUILD_HELP} Default: this environment.")
    return option_group("builds", BuildOptions, [build_option, index_option, *further_options])


@dataclass(frozen=True)
class TableOptions:
    axis: str | None
    everything: bool


limit_option = click.option("--limit", is_flag=True, help=HELP["limit"])
table_options = option_group(
    "table",
    TableOptions,
    [
        click.option("--by", "axis", metavar="AXIS", help=HELP["by"]),
        click.option("--all", "everything", is_flag=True, help=HELP["all"]),
    ],
)


def check_outputs(sweep: Sweep, table: TableOptions, outputs: Outputs, out: Path | None) -> None:
    """Refuse, before anything is installed or measured, a file or a table that could not be made."""
    outputs.ensure_writable()
    if out:
        ensure_writable(out)
        for path in outputs.paths.values():
            refuse_overwriting(path, [out])
    if table.axis:
        from bagbench.render.ratio_tables import require_rows

        require_rows(Run.planned(sweep), table.axis)
    elif outputs.paths:
        raise InputError(f"--{min(outputs.paths)} writes the table of --by. Add --by AXIS, or use `bagbench report`.")


def _exit_status(run: Run) -> ExitStatus:
    if run.having("failed"):
        return ExitStatus.REGRESSION
    if any(outcome.lacked_gpu for outcome in run.outcomes.values()):
        return ExitStatus.NO_ANSWER
    return ExitStatus.OK


def measure_and_show(request: RunRequest, table: TableOptions, thresholds: Thresholds, outputs: Outputs) -> None:
    from bagbench.workflows.run import require_something_measured, run_sweep

    run = run_sweep(request)

    # The tables are slow to import, so the workers start first.
    from bagbench.render.run_report import render_closing, render_run

    status = _exit_status(run)
    if table.axis:
        try:
            if run.having("measured"):
                publish_by_axis(run, table.axis, thresholds, outputs, status)
        finally:
            click.echo(render_closing(run))
    else:
        click.echo(render_run(run, table.everything, thresholds))
    require_something_measured(run, request.sweep)
    sys.exit(int(status))
