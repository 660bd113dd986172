"""The command line. Each command imports its machinery when it runs, so that the others start fast."""

import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from bagbench.cli.ab import ab_command
from bagbench.cli.advise import advise_command
from bagbench.cli.bisect import bisect_command
from bagbench.cli.check import check_command
from bagbench.cli.compare import compare_command
from bagbench.cli.explain import explain_command
from bagbench.cli.export import export_command
from bagbench.cli.gate import gate_command
from bagbench.cli.hunt import hunt_command
from bagbench.cli.list import list_command
from bagbench.cli.merge import merge_command
from bagbench.cli.outputs import ARGUMENTS
from bagbench.cli.paths import guard_paths
from bagbench.cli.report import report_command
from bagbench.cli.run import run_command
from bagbench.cli.selfcheck import selfcheck_command
from bagbench.cli.time import time_command
from bagbench.errors import WRONG_INPUT, explain_failure
from bagbench.files import refuse_undecodable
from bagbench.model.suite import suites
from bagbench.render.publishing import INTERRUPTED
from bagbench.render.streams import protect_streams


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)


@contextmanager
def _failing_in_one_line() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError):
        raise
    except click.UsageError as error:
        message = " ".join(error.format_message().split())
        names_the_fix = type(error) is click.BadParameter  # A subclass, such as MissingParameter, does not.
        if error.ctx and not names_the_fix:
            message += f" See `{error.ctx.command_path} --help`."
        _fail(message, WRONG_INPUT)
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except Exception as error:
        _fail(*explain_failure(error))


class _Commands(click.Group):
    """Ends any failure, in parsing or in a command, with one line and a documented status."""

    def parse_args(self, ctx: click.Context, args: Any) -> Any:
        protect_streams()
        with _failing_in_one_line():
            refuse_undecodable(args)
            ctx.meta[ARGUMENTS] = [*args]
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _failing_in_one_line():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="bagbench")
def main() -> None:
    """Benchmarks for PyTorch's embedding operators.

    \b
    Exit status:
      0  All is well.
      1  A case is slower, failed, or is no longer supported.
      2  The input or the call is wrong, or nothing could be compared.
      3  There is no answer: evidence is missing, or bagbench itself broke.

    With BAGBENCH_TRACEBACK=1, an error also prints its traceback.
    """


for command in (
    run_command,
    time_command,
    check_command,
    hunt_command,
    list_command,
    compare_command,
    ab_command,
    advise_command,
    selfcheck_command,
    report_command,
    bisect_command,
    explain_command,
    export_command,
    gate_command,
    merge_command,
    *(pkgutil.resolve_name(name) for suite in suites() for name in suite.commands),
):
    main.add_command(guard_paths(command))
