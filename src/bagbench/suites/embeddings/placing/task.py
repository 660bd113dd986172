"""A task is a set of a trace's tables, which is to be spread over some devices."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bagbench.errors import InputError
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.placing import rules
from bagbench.suites.embeddings.placing.files import read_placement
from bagbench.suites.embeddings.traces.tasks import read_table_configs, read_tasks, split_number
from bagbench.units import format_bytes, plural


class DoesNotFit(InputError):
    """A placement would put too much on a device."""


@dataclass(frozen=True)
class Task:
    name: str
    trace: Path
    numbers: Sequence[int]  # These are the tables' numbers in the trace.
    tables: Sequence[rules.TableToPlace]
    rows: Sequence[int]
    devices: int
    cap: float


@dataclass
class Placement:
    task: Task
    name: str
    device_of: list[int]
    # Each process has a row, with a time for each device. A dry run leaves it empty.
    seconds: list[list[float]] = field(default_factory=list)

    @property
    def device_bytes(self) -> list[float]:
        return rules.loads([table.size for table in self.task.tables], self.device_of, self.task.devices)

    @property
    def device_seconds(self) -> list[float]:
        """In a geometric mean over the processes, a machine's speed in each of them scales all devices alike."""
        return [statistics.geometric_mean(own) if all(own) else 0.0 for own in zip(*self.seconds, strict=True)]


def load_tasks(text: str, devices: int, cap: float, dtype: str) -> list[Task]:
    name, wanted = split_number(text)
    path = Path(name)
    tasks = []
    tables_by_task = read_tasks(path, wanted)
    configs = read_table_configs(file := path.with_name("table_configs.json"))
    for number, numbers in tables_by_task.items():
        tables = []
        row_counts = []
        for own in numbers:
            if own not in configs:
                raise InputError(f"{path}: names table {own}, which the table_configs.json beside it lacks.")
            dim, _, rows, pooling_factor = configs[own]
            if dim is None or rows is None or pooling_factor is None:
                raise InputError(f"{file}: table {own} needs row, dim and pooling_factor. Add what it lacks.")
            tables.append(rules.TableToPlace(rows * dim * ITEM_BYTES[dtype], dim, pooling_factor))
            row_counts.append(rows)
        tasks.append(
            Task(f"{path.name}:{number}", path.with_name("data.pt"), numbers, tables, row_counts, devices, cap)
        )
    return tasks


def _too_large(task: Task, cause: str) -> DoesNotFit:
    sizes = [table.size for table in task.tables]
    return DoesNotFit(
        f"{task.name} does not fit {plural(task.devices, 'device')} of {format_bytes(task.cap)}: {cause}. "
        f"Its tables take {format_bytes(sum(sizes))}, and the largest {format_bytes(max(sizes))}. "
        "Raise --devices or --device-memory, or try another --placement."
    )


def placed(task: Task, name: str, seed: int) -> Placement:
    """`name` is a rule or a file. The rule `measured` needs a task whose tables have their seconds."""
    if name not in rules.RULES:
        found = Placement(task, name, read_placement(Path(name), task.name, len(task.tables), task.devices))
        if (most := max(found.device_bytes)) > task.cap:
            raise _too_large(task, f"{name} puts {format_bytes(most)} on one")
        return found
    try:
        return Placement(task, name, rules.place(name, task.tables, task.devices, task.cap, seed))
    except rules.NoRoom as error:
        raise _too_large(task, f"{name} finds no room for table {task.numbers[error.args[0]]}") from None


def those_that_fit(task: Task, names: Sequence[str], seed: int) -> tuple[list[Placement], list[str]]:
    """Also return the rules that found no room. A task that no rule can place is refused."""
    found = []
    errors = {}
    for name in names:
        try:
            found.append(placed(task, name, seed))
        except DoesNotFit as error:
            errors[name] = error
    if not found:
        raise errors["size_greedy"]
    return found, list(errors)
