"""What `compare` and `ab` share: the options for verdicts, and their output."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bagbench.analysis.thresholds import FOREIGN_THRESHOLD, Thresholds, parse_options
from bagbench.cli.options import PATH, Command, with_options
from bagbench.files import ensure_writable, refuse_overwriting, write_text

if TYPE_CHECKING:
    from bagbench.analysis.comparison import Comparison

threshold_option = click.option(
    "--threshold",
    multiple=True,
    metavar="[EXPR=]N%",
    help="The smallest change that matters (default 5%). With a -k expression, only for those cases. May be repeated.",
)


def _publish(comparison: "Comparison", files: dict[str, Path], everything: bool) -> None:
    from bagbench.report import verdict_files
    from bagbench.report.outline import to_markdown, to_terminal
    from bagbench.report.verdicts import ROWS_SHOWN, outline

    most = None if everything else ROWS_SHOWN
    writers: dict[str, Callable[[], str]] = {
        "json": lambda: verdict_files.to_json(comparison),
        "csv": lambda: verdict_files.to_csv(comparison.frame),
        "markdown": lambda: to_markdown(outline(comparison, most)),
    }
    for kind, path in files.items():
        refuse_overwriting(path, [comparison.base.path, comparison.new.path])
        write_text(path, writers[kind]())
    click.echo(to_terminal(outline(comparison, most, with_warnings=False)))
    for warning in comparison.warnings:
        click.echo(to_terminal([f"Warning: {warning}"]), err=True)


def reports_verdicts(command: Callable[..., "Comparison"]) -> Command:
    """Passes `thresholds` to a command that returns a comparison, then reports that and exits with its status."""

    @functools.wraps(command)
    def wrapper(threshold: tuple[str, ...], everything: bool, **others: Any) -> None:
        files = {kind: path for kind in ("json", "csv", "markdown") if (path := others.pop(kind))}
        thresholds = Thresholds(parse_options(threshold), others.pop("foreign_threshold", FOREIGN_THRESHOLD))
        for path in files.values():
            ensure_writable(path)
        comparison = command(thresholds=thresholds, **others)
        _publish(comparison, files, everything)
        sys.exit(comparison.exit_status)

    return with_options(
        wrapper,
        [
            threshold_option,
            click.option("--json", type=PATH, metavar="FILE", help="Also write every verdict as JSON."),
            click.option("--csv", type=PATH, metavar="FILE", help="Also write every verdict as CSV."),
            click.option("--markdown", type=PATH, metavar="FILE", help="Also write the report as Markdown."),
            click.option("--all", "everything", is_flag=True, help="List every case, not only the largest changes."),
        ],
    )
