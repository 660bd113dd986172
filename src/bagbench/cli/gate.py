import gc
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from bagbench.cli.options import PATH, budget_option, out_dir_option
from bagbench.cli.outputs import Outputs, output_options, publish_overview
from bagbench.cli.sides import (
    SideOptions,
    side_build_options,
)
from bagbench.cli.verdicts import (
    ThresholdOptions,
    metric_threshold_option,
    step_threshold_option,
    strict_option,
    threshold_option,
    threshold_options,
    window_option,
)
from bagbench.errors import InputError
from bagbench.model.run import Run
from bagbench.model.sweep import Sweep
from bagbench.sweeps.files import find_sweep, load_sweep


def _read_runs(path: Path, stable: Path | None, against_reference: bool) -> tuple[Run, Run | None]:
    """Return tonight's run, and the run of the stable build if there is one."""
    from bagbench.formats.reader import read_newest

    tonight = read_newest(path)
    stable_run = read_newest(stable) if stable else None
    for run in filter(None, (tonight, stable_run)):
        if run.method is None or not run.outcomes:
            raise InputError(f"{run.path}: is not a run of bagbench's. For other tools' files, use `bagbench compare`.")
    if not against_reference:
        return tonight, stable_run
    if stable:
        raise InputError("--stable and --against-reference both name the stable build. Give one of them.")
    if not tonight.references:
        raise InputError(f"{path}: has no reference. Measure with --reference, or leave out --against-reference.")
    return tonight, tonight.references[-1]  # On the night of an upgrade, the newer reference comes last.


def _sweep_files(tonight: Run, sweep_name: str | None) -> list[Path]:
    files = []
    with suppress(InputError):  # The run may have been made from a sweep that is not at hand.
        files.append(find_sweep(tonight.source or tonight.sweep, Path.cwd()))
    if sweep_name:
        files += load_sweep(sweep_name).files
    return files


def _load_with_users_code(sweep_name: str, sides: SideOptions) -> Sweep:
    from bagbench.engine.inspection import WorkerInspector

    with WorkerInspector(sides.new.variant) as inspector:
        return load_sweep(sweep_name, inspector=inspector)


@click.command("gate")
@click.argument("path", metavar="RUN", type=PATH)
@click.option("--history", type=PATH, required=True, metavar="DIR", help="The folder of earlier runs.")
@click.option("--keep", is_flag=True, help="Add RUN to that folder, under a name of its own.")
@click.option("--stable", type=PATH, metavar="RUN", help="Also compare with this run of the stable build.")
@click.option("--against-reference", is_flag=True, help="Take the reference in RUN as that run of the stable build.")
@click.option("--accepted", type=PATH, metavar="FILE", help="Known changes, which do not fail.")
@threshold_options(threshold_option, metric_threshold_option, step_threshold_option)
@strict_option
@window_option
@output_options("html", "markdown", "junit", "json")
@side_build_options
@click.option(
    "--sweep", "sweep_name", metavar="S", help="The sweep that was measured. It lets suspects run your own code again."
)
@budget_option
@out_dir_option
def gate_command(
    path: Path,
    history: Path,
    keep: bool,
    stable: Path | None,
    against_reference: bool,
    accepted: Path | None,
    thresholds: ThresholdOptions,
    strict: bool,
    window: int,
    outputs: Outputs,
    sides: SideOptions,
    sweep_name: str | None,
    budget: float | None,
    out_dir: Path,
) -> None:
    """Judge tonight's run against each case's baseline in its history.

    With --base and --new, suspects are measured again side by side, and pass only if that shows them to be sound.
    """
    from bagbench.formats.accepted import read_accepted
    from bagbench.formats.writer import default_name, write_run
    from bagbench.workflows.gate import Confirmation, run_gate
    from bagbench.workflows.report import RunArchive

    confirms = sides.base.build is not None or sides.new.build is not None
    if confirms and (missing_builds := sides.missing_builds()):
        raise InputError(f"--{missing_builds[0]} is missing. Give both --base and --new, or neither.")
    sides.check()
    parsed_thresholds = thresholds.parse()
    accepted_changes = read_accepted(accepted) if accepted else []
    tonight, stable_run = _read_runs(path, stable, against_reference)
    starts_history = keep and not history.exists()
    if not history.is_dir() and not starts_history:
        raise InputError(f"{history}: is not a folder. Check the path; --keep starts a new history.")
    path_in_history = history / default_name(tonight)
    outputs.protect([path, history, stable, path_in_history, *_sweep_files(tonight, sweep_name)])

    gc.disable()  # A history is millions of objects and has no cycles.
    archive = RunArchive()
    archive.add_folder(history)
    errors = []
    if keep and tonight.key not in archive.runs:
        try:
            write_run(tonight, path_in_history)
        except InputError as error:
            errors.append(error)

    confirmation = None
    if confirms:
        load_named_sweep = partial(_load_with_users_code, sweep_name, sides) if sweep_name else None
        confirmation = Confirmation(sides.variants, budget, out_dir, load_named_sweep)
    overview = run_gate(tonight, archive, stable_run, accepted_changes, confirmation, parsed_thresholds, window, strict)
    assert overview.verdicts
    publish_overview(overview, archive.files, outputs, overview.verdicts.exit_status, errors)
