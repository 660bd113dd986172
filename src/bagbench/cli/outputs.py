"""The files that a command writes beside its terminal output, and the order in which it reports."""

import itertools
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bagbench.cli.groups import Decorator, option_group
from bagbench.cli.options import PATH
from bagbench.errors import InputError
from bagbench.files import ensure_writable, is_stream, refuse_overwriting
from bagbench.model.sweep import Sweep
from bagbench.render.publishing import Writers, conclude, write_each

if TYPE_CHECKING:
    from bagbench.judge.thresholds import Thresholds
    from bagbench.judge.verdict_set import VerdictSet
    from bagbench.model.run import Run
    from bagbench.render.outline import Part
    from bagbench.render.overview import Overview

ARGUMENTS = "bagbench.arguments"  # click's context keeps the words as typed under this key.
_HELP = {
    "json": "Also write every case as JSON.",
    "csv": "Also write every verdict as CSV.",
    "junit": "Also write every verdict as JUnit XML.",
    "markdown": "Also write the report as Markdown.",
    "html": "Also write the report as one page that works offline.",
}


def _is_run(path: Path) -> bool:
    from bagbench.formats.reader import read_run
    from bagbench.model.run import NotARun

    try:
        read_run(path)
    except InputError as error:
        return not isinstance(error, NotARun)  # A damaged run may still be worth mending.
    return True


@dataclass(frozen=True)
class Outputs:
    paths: dict[str, Path]  # The keys are kinds of output, such as "json".

    @classmethod
    def from_flags(cls, **path_by_kind: Path | None) -> "Outputs":
        paths = {kind: path for kind, path in path_by_kind.items() if path}
        files = [os.path.realpath(path) for path in paths.values() if not is_stream(path)]
        if len(set(files)) < len(files):
            raise InputError(f"Two of --{', --'.join(paths)} name the same file. Give each its own.")
        return cls(paths)

    def ensure_writable(self) -> None:
        """A command that measures calls this first, so that a wrong path costs no measuring."""
        for path in self.paths.values():
            ensure_writable(path)

    def protect(self, inputs: Iterable[Path | None]) -> None:
        """Refuse to replace an input. A folder stands for the runs in it, and not for the reports beside them."""
        from bagbench.formats.reader import candidate_files

        sources = [source for source in inputs if source]
        folders = [source for source in sources if source.is_dir()]
        files_in_folders = {os.path.realpath(file) for folder in folders for file in candidate_files(folder)}
        for path in self.paths.values():
            if os.path.realpath(path) in files_in_folders and _is_run(path):
                refuse_overwriting(path, [path])
            else:
                refuse_overwriting(path, sources)

    def write_each(self, writers: Writers) -> list[Exception]:
        return write_each(self.paths, writers)


def output_options(*kinds: str) -> Decorator:
    """Pass `outputs: Outputs`."""
    options = [click.option(f"--{kind}", type=PATH, metavar="FILE", help=_HELP[kind]) for kind in kinds]
    return option_group("outputs", Outputs.from_flags, options)


def pasteable(parts: "Iterable[Part]", is_whole: bool = False) -> str:
    """Render Markdown for a pull request, with the command that made it after the opening lines."""
    from bagbench.render.outline import COMMENT_LIMIT, CodeBlock, Heading, to_markdown

    report = list(parts)
    opening_lines = list(itertools.takewhile(lambda part: part and isinstance(part, Heading | str), report))
    command = shlex.join(["bagbench", *click.get_current_context().meta[ARGUMENTS]])
    report.insert(len(opening_lines), CodeBlock("Command", command, "sh"))
    return to_markdown(report, None if is_whole else COMMENT_LIMIT)


def point_to_check(sweep: Sweep) -> None:
    """Say, before a user's kernel is timed, that it is checked only on the sweep's cases."""
    from bagbench.render.findings import pointer_to_check

    counterparts = [case for of_variant in sweep.counterparts.values() for case in of_variant.values()]
    if line := pointer_to_check([*counterparts, *sweep.cases]):
        click.echo(line, err=True)


def verdict_writers(verdicts: "VerdictSet") -> Writers:
    from bagbench.formats.verdict_files import to_csv, to_json
    from bagbench.render.junit import to_junit

    return {
        "json": lambda: to_json(verdicts),
        "csv": lambda: to_csv(verdicts.frame),
        "junit": lambda: to_junit(verdicts),
    }


def publish_overview(
    overview: "Overview", inputs: list[Path], outputs: Outputs, status: int = 0, errors: Sequence[Exception] = ()
) -> None:
    """Write and print the overview. `status` and `errors` are those of the command so far."""
    from bagbench.render.overview import outline
    from bagbench.render.page.document import to_html

    writers = {"html": lambda: to_html(overview), "markdown": lambda: pasteable(outline(overview))}
    if overview.verdicts:
        writers |= verdict_writers(replace(overview.verdicts, warnings=overview.all_warnings))
    outputs.protect(inputs)
    errors = [*errors, *outputs.write_each(writers)]
    conclude(outline(overview, with_warnings=False), overview.all_warnings, errors, status)


def publish_by_axis(run: "Run", axis: str, thresholds: "Thresholds", outputs: Outputs, status: int = 0) -> None:
    """Write and print the table. An error ends the command, and does not hide `status`, the command's so far."""
    from bagbench.render.page.document import to_plain_html
    from bagbench.render.ratio_tables import outline
    from bagbench.render.verdict_sets import describe_side

    description = ", ".join(filter(None, [describe_side(run), run.environment.hardware]))
    parts = list(outline(run, axis, thresholds, description))
    outputs.protect(run.files)
    errors = outputs.write_each({"markdown": lambda: pasteable(parts), "html": lambda: to_plain_html(parts)})
    conclude(parts, [], errors, status if errors else 0)
