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
from bagbench.suites.embeddings.values import PLACEMENT_RULES

if TYPE_CHECKING:
    from bagbench.suites.embeddings.placing.task import Placement, Task

_PATH = click.Path(path_type=Path)
_SAMPLES_IN_A_PROCESS = 20  # A choice. A placement's time is the largest of several, so each must be steady.


def _read_size(text: str) -> float:
    match = re.fullmatch(r"(?P<number>\d+(?:\.\d+)?) *(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?", text.strip().lower())
    if not match or not float(match["number"]):
        raise InputError(f"--device-memory '{text}' is not a size. Write one such as 7GiB or 500MB.")
    base = 1024.0 if match["binary"] else 1000.0
    power = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}[match["prefix"]]
    return float(match["number"]) * base**power


def _read_names(texts: tuple[str, ...], is_dry: bool) -> list[str]:
    """Return the rules and files that --placement names, or else every rule that can be used."""
    if not texts:
        return [rule for rule in PLACEMENT_RULES if not (is_dry and rule == "measured")]
    read_rule = values.one_of(*PLACEMENT_RULES, "FILE.json")
    words = [word.strip() for text in texts for word in text.split(",")]
    names = [word if word.lower().endswith(".json") else read_rule(word) for word in words]
    if is_dry and "measured" in names:
        raise InputError("The placement `measured` needs measuring. Leave it out, or leave out --dry-run.")
    return list(dict.fromkeys(names))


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


def _place(task: "Task", names: list[str], seed: int, were_asked_for: bool) -> "list[Placement]":
    """A rule that finds no room is an error if the user asked for it, and otherwise a warning."""
    from bagbench.render.outline import to_terminal
    from bagbench.suites.embeddings.placing.task import placed, those_that_fit

    if were_asked_for:
        return [placed(task, name, seed) for name in names]
    placements, left_out = those_that_fit(task, names, seed)
    if left_out:
        warning = f"Warning: {task.name} is not placed by {', '.join(left_out)}, which found no room."
        click.echo(to_terminal([warning]), err=True)
    return placements


def _measure(by_task: "list[list[Placement]]", device: str, dtype: str, processes: int) -> tuple[str, list[str]]:
    """Give each placement its times. Return a sentence on what was timed, and the warnings."""
    from bagbench.judge.run_warnings import about_load, loads_of
    from bagbench.render.outline import to_terminal
    from bagbench.suites.embeddings.placing.measuring import FailedLayer, LayerTimer

    timer = LayerTimer(device, dtype, Settings.choose(processes, min_rounds=_SAMPLES_IN_A_PROCESS * processes))
    timer.read_trace([placements[0].task for placements in by_task])
    try:
        for placements in by_task:
            for number, placement in enumerate(placements):
                if placement.name == "measured":
                    placements[number] = timer.balanced(placement.task)
            timer.time(placements)
    except FailedLayer as error:
        click.echo(to_terminal([f"Error: {error}"]), err=True)
        raise SystemExit(1) from None
    assert timer.environment
    method = (
        f"A time is one {dtype} training step of a device's tables, with torch {timer.environment.torch} on "
        f"{timer.environment.hardware}. The balance is the fastest device's time over the slowest's."
    )
    return method, list(about_load(loads_of(timer.outcomes)))


@click.command("place", context_settings={"show_default": True})
@click.argument("tasks", metavar="TASKS.txt[:N]|TRACE")
@click.option(
    "--devices", type=click.IntRange(1, MOST_DEVICES), required=True, help="How many devices share the tables."
)
@click.option(
    "--placement", multiple=True, metavar="A,B", help=f"JSON files, or of {', '.join(PLACEMENT_RULES)} (default: all)."
)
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
    from bagbench.render.outline import to_markdown
    from bagbench.render.page.document import to_plain_html
    from bagbench.render.publishing import conclude, write_each
    from bagbench.suites.embeddings.placing import report
    from bagbench.suites.embeddings.traces.tasks import split_number

    names = _read_names(placement, dry_run)
    dtype = str(AXES["dtype"].read(dtype))
    device = values.device(device)
    loaded, remarks = _load(tasks, devices, _read_size(device_memory), dtype, dim_choices, seed)
    trace = loaded[0].trace
    inputs = [trace, Path(split_number(tasks)[0]), trace.with_name("table_configs.json"), *map(Path, names)]
    paths = {kind: path for kind, path in outputs.items() if path}
    for kind, path in paths.items():
        refuse_overwriting(path, [*inputs, *(other for name, other in paths.items() if name != kind)])
    if not dry_run:
        _try_outputs(paths)
    # Placing everything first refuses a task that does not fit before any is measured.
    by_task = [_place(task, names, seed, were_asked_for=bool(placement)) for task in loaded]
    method = "Nothing was measured."
    warnings: list[str] = []
    if not dry_run:
        method, warnings = _measure(by_task, device, dtype, processes)
    parts = [*report.outline(by_task, method), *remarks]
    writers = {
        "json": lambda: report.to_json(by_task),
        "markdown": lambda: to_markdown(parts),
        "html": lambda: to_plain_html(parts),
    }
    conclude(parts, warnings, write_each(paths, writers), 0)
