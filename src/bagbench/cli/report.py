from pathlib import Path

import click

from bagbench.cli.options import PATH
from bagbench.files import refuse_overwriting, write_text


@click.command("report")
@click.argument("path", type=PATH)
@click.option(
    "--by", "axis", required=True, metavar="AXIS", help="The axis whose values stand side by side, such as impl."
)
@click.option("--markdown", type=PATH, metavar="FILE", help="Also write the report as Markdown.")
def report_command(path: Path, axis: str, markdown: Path | None) -> None:
    """Set the values of one axis of a stored run side by side. A folder stands for its newest run."""
    from bagbench.report.outline import to_markdown, to_terminal
    from bagbench.report.side_by_side import outline
    from bagbench.results.reader import read_newest

    run = read_newest(path)
    parts = list(outline(run, axis.lower()))
    if markdown:
        refuse_overwriting(markdown, [run.path])
        write_text(markdown, to_markdown(parts))
    click.echo(to_terminal(parts))
