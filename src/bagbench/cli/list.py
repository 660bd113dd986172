import click

from bagbench.cases.sweep import Sweep
from bagbench.cli.options import sweep_options
from bagbench.units import plural


@click.command("list")
@sweep_options
def list_command(sweep: Sweep) -> None:
    """Print a sweep's case ids, one a line. Measures nothing."""
    click.echo("\n".join(case.id for case in sweep.cases))
    click.echo("\n".join([plural(len(sweep.cases), "case"), *sweep.dropped_notes()]), err=True)
