"""The guards that every command first applies to its paths."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from bagbench.files import refuse_overwriting
from bagbench.scratch import clear_leftovers

_OUTPUT_FLAGS = {"--out", "--json", "--csv", "--junit", "--markdown", "--html"}
_BUILD_PARAMETERS = {"base", "new", "build", "builds"}  # Each may be the path of an interpreter.


def _paths_of(parameters: Iterable[click.Parameter]) -> list[Path]:
    """Return the paths that the running command was given for these parameters."""
    values = click.get_current_context().params
    paths: list[Path] = []
    for parameter in parameters:
        if not isinstance(parameter.type, click.Path) and parameter.name not in _BUILD_PARAMETERS:
            continue
        value = values.get(parameter.name or "")
        if isinstance(value, tuple):
            paths += map(Path, value)
        elif value:
            paths.append(Path(value))
    return paths


def _is_output(parameter: click.Parameter) -> bool:
    return not _OUTPUT_FLAGS.isdisjoint(parameter.opts)


def protect_inputs(inputs: Iterable[Path]) -> None:
    """Refuse the running command if one of its outputs is among `inputs`."""
    sources = list(inputs)
    parameters = click.get_current_context().command.params
    for path in _paths_of(filter(_is_output, parameters)):
        refuse_overwriting(path, sources)


def guard_paths(command: click.Command) -> click.Command:
    """Before the command does anything, protect its inputs, and clear what a killed call left in its folders."""
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            guard_paths(subcommand)
    elif callback := command.callback:

        @functools.wraps(callback)
        def guarded(**arguments: Any) -> Any:
            inputs = _paths_of(parameter for parameter in command.params if not _is_output(parameter))
            protect_inputs(inputs)
            for path in inputs:
                clear_leftovers(path)
            return callback(**arguments)

        command.callback = guarded
    return command
