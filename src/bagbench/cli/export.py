from pathlib import Path

import click

from bagbench.cli.options import PATH
from bagbench.cli.outputs import Outputs
from bagbench.errors import InputError
from bagbench.files import ensure_writable, write_text
from bagbench.units import plural


@click.command("export")
@click.argument("path", metavar="RUN", type=PATH)
@click.option(
    "--format", "kind", type=click.Choice(["csv", "operator-benchmark", "hud"], case_sensitive=False), default="csv"
)
@click.option("--out", type=PATH, required=True, metavar="FILE")
def export_command(path: Path, kind: str, out: Path) -> None:
    """Write a run as tidy CSV, operator_benchmark's CSV, or PyTorch's HUD records. A folder stands for its newest."""
    from bagbench.formats.exports import EXPORTS
    from bagbench.formats.reader import read_newest
    from bagbench.render.progress import warn

    run = read_newest(path)
    Outputs({kind: out}).protect([path, *run.files])
    ensure_writable(out)
    left_out = 0 if kind == "csv" else len(run.outcomes) - len(run.having("measured"))
    if not run.outcomes:
        raise InputError(f"{run.path}: holds no benchmark. Repeat the run.")
    if left_out and left_out == len(run.outcomes):
        raise InputError(f"{run.path}: has no measured case. --format csv lists the reasons.")
    write_text(out, EXPORTS[kind](run))
    if run.partial:
        warn(["The run is partial: it was stopped before its end."])
    if left_out:
        warn([f"{plural(left_out, 'case')} without a time left out; --format csv keeps them."])
    if kind == "operator-benchmark" and run.method is not None:
        warn(["operator_benchmark times other work under these names. Compare this file only with other exports."])
