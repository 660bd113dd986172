import click

from bagbench.cli.selection import SelectionOptions, selection_options
from bagbench.cli.sides import (
    TypedSide,
)
from bagbench.units import plural


@click.command("list")
@selection_options(with_shard=True)
def list_command(selection: SelectionOptions) -> None:
    """Print a sweep's case ids, one a line. Measures nothing."""
    from bagbench.render.progress import warn

    sweep = selection.load(TypedSide("new"))
    warn(sweep.warnings())
    click.echo("\n".join(case.id for case in sweep.cases))
    click.echo("\n".join([plural(len(sweep.cases), "case"), *sweep.dropped_notes()]), err=True)
