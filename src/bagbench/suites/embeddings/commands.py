"""Defines the `trace` commands."""

import json
from pathlib import Path
from typing import Any

import click

from bagbench.files import refuse_overwriting
from bagbench.limits import MOST_TASKS
from bagbench.units import plural

_PATH = click.Path(path_type=Path)


def read_counts(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) for word in words):
        raise click.BadParameter(f"'{text}' is not whole numbers above zero, joined by commas.")
    return tuple(map(int, words))


@click.group("trace")
def trace_command() -> None:
    """Work with traces in the format of Meta's dlrm_datasets."""


@trace_command.command("prepare", context_settings={"show_default": True})
@click.option("--data", type=_PATH, required=True, metavar="FILE", help="A .pt or .pt.gz trace.")
@click.option("--out-dir", type=_PATH, required=True, metavar="DIR", help="Where the four files go.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--dim-range", "dims", default="16,32", callback=read_counts, help="The dims to choose from.")
@click.option(
    "--T-range",
    "sizes",
    callback=read_counts,
    help="Tables in a task; the upper end is excluded.  [default: 80,81, or all of a smaller pool]",
)
@click.option("--num-train", "train", type=click.IntRange(0, MOST_TASKS), default=1)
@click.option("--num-test", "test", type=click.IntRange(0, MOST_TASKS), default=1)
@click.option("--test-as-train", is_flag=True, help="The test task repeats the training task.")
@click.option("--transfer", is_flag=True, help="Train on the first half of the tables, and test on others.")
@click.option("--transfer-ratio", type=float, default=1.0, help="How much of the test pool is unseen.")
def prepare_command(data: Path, out_dir: Path, **options: Any) -> None:
    """Write AutoShard's data.pt, table_configs.json, train.txt and test.txt."""
    from bagbench.suites.embeddings.traces.preparing import prepare_trace
    from bagbench.suites.embeddings.traces.tasks import TaskOptions

    table_count = prepare_trace(data, out_dir, TaskOptions(**options))
    click.echo(f"Prepared {plural(table_count, 'table')} in {out_dir}")


@trace_command.command("stats")
@click.argument("file", type=_PATH)
@click.option("--json", "json_path", type=_PATH, metavar="FILE", help="Also write the figures as JSON.")
def stats_command(file: Path, json_path: Path | None) -> None:
    """Show each table's rows, mean bag length and reuse histograms."""
    from bagbench.render.publishing import conclude, write_each
    from bagbench.suites.embeddings.traces.preparing import trace_stats
    from bagbench.suites.embeddings.traces.summary import outline

    if json_path:
        refuse_overwriting(json_path, [file])
    tables = trace_stats(file)
    paths = {"json": json_path} if json_path else {}
    errors = write_each(paths, {"json": lambda: json.dumps({"format": 1, "tables": tables}) + "\n"})
    conclude(outline(tables), [], errors, 0)
