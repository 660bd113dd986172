"""Defines the `place` command."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bagbench.errors import InputError
from bagbench.files import ensure_writable, refuse_overwriting
from bagbench.limits import MOST_PROCESSES
from bagbench.model import values
from bagbench.model.settings import Settings
from bagbench.suites.embeddings.axes import AXES, MOST_DEVICES
from bagbench.suites.embeddings.commands import read_counts
from bagbench.suites.embeddings.placing.rules import RULES

if TYPE_CHECKING:
    from bagbench.suites.embeddings.placing.task import Task

_PATH = click.Path(path_type=Path)
_SAMPLES_IN_A_PROCESS = 20  # A placement's time is the largest of several, so each must be steady.


def _bytes(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found or not float(found[1]):
        raise InputError(f"--device-memory '{text}' is not a size. Write one such as 7GiB or 500MB.")
    return float(found[1]) * float((1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def _names(texts: tuple[str, ...], is_dry: bool) -> list[str]:
    words = [word.strip() for text in texts for word in text.split(",")]
    names = [word if word.lower().endswith(".json") else values.one_of(*RULES, "FILE.json")(word) for word in words]
    if is_dry and "measured" in names:
        raise InputError("The placement `measured` needs measuring. Leave it out, or leave out --dry-run.")
    return list(dict.fromkeys(names)) or [rule for rule in RULES if not (is_dry and rule == "measured")]


def _load(
    text: str, devices: int, cap: float, dtype: str, dim_choices: tuple[int, ...] | None, seed: int
) -> "tuple[list[Task], list[str]]":
    """Return the tasks of a task file or a trace, and what the report must say about them."""
    from bagbench.suites.embeddings.placing.of_trace import is_trace, task_of_trace
    from bagbench.suites.embeddings.placing.task import load_tasks
    from bagbench.suites.embeddings.traces.tasks import split_number

    name, task_number = split_number(text)
    if not is_trace(Path(name)):
        if dim_choices:
            raise InputError("--dim-range is for a trace. A task's dims are in table_configs.json, so leave it out.")
        return load_tasks(text, devices, cap, dtype), []
    if task_number is not None:
        raise InputError(f"{name}: is a trace, which has no numbered tasks. Leave out :{task_number}.")
    task, origin_of_dims = task_of_trace(Path(name), devices, cap, dtype, dim_choices, seed)
    return [task], [origin_of_dims]


def _try_outputs(paths: dict[str, Path]) -> None:
    """Before the measuring, warn of each file that cannot be written, and refuse the call if none can."""
    errors = []
    for path in paths.values():
        try:
            ensure_writable(path)
        except InputError as error:
            errors.append(error)
    if errors and len(errors) == len(paths):
        raise errors[0]
    for failure in errors:
        click.echo(f"Warning: {failure} The measuring goes on, for the other files.", err=True)


@click.command("place", context_settings={"show_default": True})
@click.argument("tasks", metavar="TASKS.txt[:N]|TRACE")
@click.option(
    "--devices", type=click.IntRange(1, MOST_DEVICES), required=True, help="How many devices share the tables."
)
@click.option("--placement", multiple=True, metavar="A,B", help=f"JSON files, or of {', '.join(RULES)} (default: all).")
@click.option("--device-memory", default="7GiB", metavar="SIZE", help="The most that one device's tables may take.")
@click.option("--dtype", default="float16", help="The tables' dtype, which also decides their size.")
@click.option("--device", default="cpu", metavar="D", help="The one device on which all are timed in turn.")
@click.option("--processes", type=click.IntRange(2, MOST_PROCESSES), default=10, help="Fresh worker processes.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    help="The seed of the random placement and of a trace's dims.",
)
@click.option(
    "--dim-range",
    "dim_choices",
    metavar="A,B",
    callback=read_counts,
    help="The dims that a trace's tables draw from.  [default: 16,32]",
)
@click.option("--dry-run", is_flag=True, help="Place the tables, and measure nothing.")
@click.option("--json", type=_PATH, metavar="FILE", help="Also write every placement as JSON.")
@click.option("--markdown", type=_PATH, metavar="FILE", help="Also write the report as Markdown.")
@click.option("--html", type=_PATH, metavar="FILE", help="Also write the report as one page that works offline.")
def place_command(
    tasks: str,
    devices: int,
    placement: tuple[str, ...],
    device_memory: str,
    dtype: str,
    device: str,
    processes: int,
    seed: int,
    dim_choices: tuple[int, ...] | None,
    dry_run: bool,
    **outputs: Path | None,
) -> None:
    """Compare ways to spread tables over devices.

    Give a trace, to place all its tables, or a task file from `bagbench trace prepare`. :N chooses the file's Nth task.
    """
    from bagbench.judge.run_warnings import about_load, loads_of
    from bagbench.render.outline import to_markdown, to_terminal
    from bagbench.render.page.document import to_plain_html
    from bagbench.render.publishing import conclude, write_each
    from bagbench.suites.embeddings.placing import report
    from bagbench.suites.embeddings.placing.measuring import FailedLayer, LayerTimer
    from bagbench.suites.embeddings.placing.task import placed, those_that_fit
    from bagbench.suites.embeddings.traces.tasks import split_number

    names = _names(placement, dry_run)
    dtype = str(AXES["dtype"].read(dtype))
    device = values.device(device)
    loaded, remarks = _load(tasks, devices, _bytes(device_memory), dtype, dim_choices, seed)
    trace = loaded[0].trace
    inputs = [trace, Path(split_number(tasks)[0]), trace.with_name("table_configs.json"), *map(Path, names)]
    paths = {kind: path for kind, path in outputs.items() if path}
    for kind, path in paths.items():
        refuse_overwriting(path, [*inputs, *(other for name, other in paths.items() if name != kind)])
    if not dry_run:
        _try_outputs(paths)
    # Placing everything first refuses a task that does not fit before any is measured.
    by_task = []
    for task in loaded:
        found, left_out = (
            ([placed(task, name, seed) for name in names], []) if placement else those_that_fit(task, names, seed)
        )
        by_task.append(found)
        if left_out:
            click.echo(
                to_terminal([f"Warning: {task.name} is not placed by {', '.join(left_out)}, which found no room."]),
                err=True,
            )
    how = "Nothing was measured."
    warnings: list[str] = []
    if not dry_run:
        timer = LayerTimer(device, dtype, Settings.choose(processes, min_rounds=_SAMPLES_IN_A_PROCESS * processes))
        timer.read_trace(loaded)
        try:
            for task, placements in zip(loaded, by_task, strict=True):
                placements[:] = [timer.balanced(task) if own.name == "measured" else own for own in placements]
                timer.time(placements)
        except FailedLayer as error:
            click.echo(to_terminal([f"Error: {error}"]), err=True)
            raise SystemExit(1) from None
        warnings += about_load(loads_of(timer.outcomes))
        assert timer.environment
        how = (
            f"A time is one {dtype} training step of a device's tables, with torch {timer.environment.torch} on "
            f"{timer.environment.hardware}. The balance is the fastest device's time over the slowest's."
        )
    parts = [*report.outline(by_task, how), *remarks]
    writers = {
        "json": lambda: report.to_json(by_task),
        "markdown": lambda: to_markdown(parts),
        "html": lambda: to_plain_html(parts),
    }
    conclude(parts, warnings, write_each(paths, writers), 0)
