"""The files that a command can write beside its terminal output."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bagbench.cli.options import PATH, Command, with_options
from bagbench.errors import InputError
from bagbench.files import ensure_writable, is_stream, refuse_overwriting, write_text

if TYPE_CHECKING:
    from bagbench.report.overview import Overview
    from bagbench.report.verdict_set import VerdictSet

Writers = Mapping[str, Callable[[], str]]

_HELP = {
    "json": "Also write every case as JSON.",
    "csv": "Also write every verdict as CSV.",
    "junit": "Also write every verdict as JUnit XML.",
    "markdown": "Also write the report as Markdown.",
    "html": "Also write the report as one page that works offline.",
}


@dataclass(frozen=True)
class Outputs:
    paths: dict[str, Path]  # by kind

    def write(self, writers: Writers, inputs: Iterable[Path | None] = ()) -> None:
        sources = list(inputs)
        for path in self.paths.values():
            refuse_overwriting(path, sources)
        for kind, path in self.paths.items():
            write_text(path, writers[kind]())


def output_options(*kinds: str) -> Callable[[Command], Command]:
    """Passes `outputs`, which are known to be writable."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            paths = {kind: path for kind in kinds if (path := given.pop(kind))}
            files = [path.resolve() for path in paths.values() if not is_stream(path)]
            if len(set(files)) < len(files):
                raise InputError(f"Two of --{', --'.join(paths)} name the same file. Give each its own.")
            for path in paths.values():
                ensure_writable(path)
            return command(outputs=Outputs(paths), **given)

        return with_options(
            wrapper, [click.option(f"--{kind}", type=PATH, metavar="FILE", help=_HELP[kind]) for kind in kinds]
        )

    return decorate


def echo_warnings(warnings: Iterable[str]) -> None:
    from bagbench.report.outline import to_terminal

    for warning in warnings:
        click.echo(to_terminal([f"Warning: {warning}"]), err=True)


def verdict_writers(verdicts: "VerdictSet") -> Writers:
    from bagbench.report.junit import to_junit
    from bagbench.report.verdict_files import to_csv, to_json

    return {
        "json": lambda: to_json(verdicts),
        "csv": lambda: to_csv(verdicts.frame),
        "junit": lambda: to_junit(verdicts),
    }


def publish_overview(overview: "Overview", inputs: list[Path], outputs: Outputs) -> None:
    from dataclasses import replace

    from bagbench.report.outline import COMMENT_LIMIT, to_markdown, to_terminal
    from bagbench.report.overview import outline
    from bagbench.report.page import to_html

    writers = {"html": lambda: to_html(overview), "markdown": lambda: to_markdown(outline(overview), COMMENT_LIMIT)}
    if overview.verdicts:
        writers |= verdict_writers(replace(overview.verdicts, warnings=overview.all_warnings))
    outputs.write(writers, inputs)
    click.echo(to_terminal(outline(overview, with_warnings=False)))
    echo_warnings(overview.all_warnings)
