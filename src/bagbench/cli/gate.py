import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from bagbench.cli.options import PATH, budget_option, out_dir_option
from bagbench.cli.outputs import Outputs, output_options, publish_overview
from bagbench.cli.sides import optional_side_options
from bagbench.cli.verdicts import (
    metric_threshold_option,
    read_thresholds,
    strict_option,
    threshold_option,
    window_option,
)
from bagbench.errors import InputError
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.sweeps.files import find_sweep, load_sweep


@click.command("gate")
@click.argument("path", metavar="RUN", type=PATH)
@click.option("--history", type=PATH, required=True, metavar="DIR", help="The folder of earlier runs.")
@click.option("--keep", is_flag=True, help="Add RUN to that folder, under a name of its own.")
@click.option("--stable", type=PATH, metavar="RUN", help="Also compare with this run of the stable build.")
@click.option("--against-reference", is_flag=True, help="Take the reference in RUN as that run of the stable build.")
@click.option("--accepted", type=PATH, metavar="FILE", help="Known changes, which do not fail.")
@threshold_option
@metric_threshold_option
@strict_option
@window_option
@output_options("html", "markdown", "junit", "json")
@optional_side_options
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
    threshold: tuple[str, ...],
    metric_threshold: tuple[str, ...],
    sweep_name: str | None,
    strict: bool,
    window: int,
    outputs: Outputs,
    build_sides: Callable[[], tuple[Variant, Variant]] | None,
    budget: float | None,
    out_dir: Path,
) -> None:
    """Judge tonight's run against each case's baseline in its history.

    With --base and --new, suspects are measured again side by side, and pass only if that shows them to be sound.
    """
    from bagbench.engine.inspection import WorkerInspector
    from bagbench.formats.accepted import read_accepted
    from bagbench.formats.reader import read_newest
    from bagbench.formats.writer import default_name, write_run
    from bagbench.workflows.gate import Confirmation, run_gate
    from bagbench.workflows.report import RunArchive

    thresholds = read_thresholds(threshold, metric_threshold)
    known = read_accepted(accepted) if accepted else []
    tonight = read_newest(path)
    stable_run = read_newest(stable) if stable else None
    for run in filter(None, (tonight, stable_run)):
        if run.method is None or not run.outcomes:
            raise InputError(f"{run.path}: is not a run of bagbench's. For other tools' files, use `bagbench compare`.")
    if against_reference and stable:
        raise InputError("--stable and --against-reference both name the stable build. Give one of them.")
    if against_reference and not tonight.references:
        raise InputError(f"{path}: has no reference. Measure with --reference, or leave out --against-reference.")
    stable_run = tonight.references[-1] if against_reference else stable_run
    if not history.is_dir() and (history.exists() or not keep):
        raise InputError(f"{history}: is not a folder. Check the path; --keep starts a new history.")
    kept = history / default_name(tonight)
    inputs = [path, history, stable, kept]
    with suppress(InputError):  # The run may have been made from a sweep that is not at hand.
        inputs.append(find_sweep(tonight.source or tonight.sweep, Path.cwd()))
    if sweep_name:
        inputs += load_sweep(sweep_name).files
    outputs.protect(inputs)
    gc.disable()  # A history is millions of objects and has no cycles.
    archive = RunArchive()
    errors = []
    archive.add_folder(history)
    if keep and tonight.key not in archive.runs:
        try:
            write_run(tonight, kept)
        except InputError as error:
            errors.append(error)

    def named_sweep() -> Sweep:
        assert build_sides and sweep_name
        with WorkerInspector(lambda: build_sides()[1]) as inspector:
            return load_sweep(sweep_name, inspector=inspector)

    confirmation = (
        Confirmation(build_sides, budget, out_dir, named_sweep if sweep_name else None) if build_sides else None
    )
    overview = run_gate(tonight, archive, stable_run, known, confirmation, thresholds, window, strict)
    assert overview.verdicts
    publish_overview(overview, archive.files, outputs, overview.verdicts.exit_status, errors)
