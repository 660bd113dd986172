"""Ends a command with its files, its report and its errors, none of which may cost the others."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bagbench.errors import explain_failure
from bagbench.files import ensure_writable, write_text
from bagbench.judge.status import ExitStatus, highest

if TYPE_CHECKING:
    from bagbench.render.outline import Part

INTERRUPTED = 130  # Shells report SIGINT as 128 + 2.

Writers = Mapping[str, Callable[[], str]]  # The keys are kinds of output, such as "json".


def write_each(paths: Mapping[str, Path], writers: Writers) -> list[Exception]:
    """Write each file and return the errors, since one file must cost neither the others nor the verdict."""
    errors = []
    for kind, path in paths.items():
        try:
            ensure_writable(path)
            write_text(path, writers[kind]())
        except Exception as error:
            errors.append(error)
    return errors


def conclude(report: "Iterable[Part]", warnings: Iterable[str], errors: Sequence[Exception], status: int) -> None:
    """Print the report, the warnings and the errors, and exit unless all is well. No error hides a regression."""
    from bagbench.render.outline import to_terminal

    try:
        click.echo(to_terminal(report))
    except OSError as error:
        errors = [error, *errors]
    for warning in warnings:
        click.echo(to_terminal([f"Warning: {warning}"]), err=True)
    statuses = [status]
    for message, error_status in map(explain_failure, errors):
        click.echo(f"Error: {message}", err=True)
        statuses.append(error_status)
    if worst := highest(map(ExitStatus, statuses)):
        sys.exit(int(worst))
