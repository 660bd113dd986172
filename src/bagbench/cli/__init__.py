"""The command line. Each command imports its machinery when it runs, so that the others start fast."""

import sys
from typing import Any

import click

from bagbench.cli.ab import ab_command
from bagbench.cli.bisect import bisect_command
from bagbench.cli.compare import compare_command
from bagbench.cli.explain import explain_command
from bagbench.cli.export import export_command
from bagbench.cli.gate import gate_command
from bagbench.cli.list import list_command
from bagbench.cli.merge import merge_command
from bagbench.cli.report import report_command
from bagbench.cli.run import run_command
from bagbench.cli.selfcheck import selfcheck_command
from bagbench.cli.trace import trace_command
from bagbench.errors import InputError

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="bagbench")
def main() -> None:
    """Benchmarks for PyTorch's embedding operators.

    Exit status: 0 all is well; 1 a case is slower, or failed; 2 the input or the call is wrong.
    """


for command in (
    run_command,
    list_command,
    compare_command,
    ab_command,
    selfcheck_command,
    report_command,
    bisect_command,
    explain_command,
    export_command,
    gate_command,
    merge_command,
    trace_command,
):
    main.add_command(command)
