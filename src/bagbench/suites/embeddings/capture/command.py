"""Defines the `capture` command."""

import sys
from pathlib import Path

import click

from bagbench.errors import InputError
from bagbench.files import refuse_overwriting


def _check_module(name: str, out: Path) -> None:
    parts = name.split(".")
    if not all(parts) or Path(name).name != name or (name.endswith(".py") and Path(name).is_file()):
        raise InputError(f"'{name}' is not a module's name. Write one such as shop.train, or leave out -m for a file.")
    location = Path(*parts)
    refuse_overwriting(out, [location.with_suffix(".py"), location / "__main__.py", location / "__init__.py"])


@click.command("capture", context_settings={"allow_interspersed_args": False})
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="The sweep to write.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="Stop the script after this many steps.")
@click.option("--trace", is_flag=True, help="Also store ids that were seen, and replay them. They may be private.")
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is a module's name, as under `python -m`.")
@click.argument("script", type=click.Path(readable=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def capture_command(
    out: Path, steps: int | None, trace: bool, is_module: bool, script: Path, arguments: tuple[str, ...]
) -> None:
    """Run a Python script or module, and write the sweep of its own embedding calls.

    The options come before SCRIPT, which gets all that follows it. The exit status is the script's, or 2 if it ended
    well and made no such call.
    """
    from bagbench.suites.embeddings.capture.api import capture_script

    if is_module:
        _check_module(str(script), out)
    elif not script.exists() or script.is_dir():
        raise InputError(f"{script}: is not a file. Check the path, or put -m before the name of a module.")
    sys.exit(capture_script(script, arguments, out, steps, trace, is_module))
