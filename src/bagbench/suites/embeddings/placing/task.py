"""A task is a set of a trace's tables, which is to be spread over some devices."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bagbench.errors import InputError
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.placing import rules
from bagbench.suites.embeddings.placing.files import read_placement
from bagbench.suites.embeddings.traces.tasks import TableConfig, read_table_configs, read_tasks, split_number
from bagbench.suites.embeddings.values import PLACEMENT_RULES
from bagbench.units import format_bytes, plural


class DoesNotFit(InputError):
    """A placement would put too much on a device."""


@dataclass(frozen=True)
class Task:
    name: str
    trace: Path
    numbers: Sequence[int]  # The tables' numbers in the trace.
    tables: Sequence[rules.TableToPlace]
    rows: Sequence[int]
    devices: int
    cap: float  # The most bytes that one device may hold.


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
        by_device = zip(*self.seconds, strict=True)
        return [statistics.geometric_mean(times) if all(times) else 0.0 for times in by_device]


def _table_and_rows(
    task_path: Path, configs: Mapping[int, TableConfig], number: int, dtype: str
) -> tuple[rules.TableToPlace, int]:
    if number not in configs:
        raise InputError(f"{task_path}: names table {number}, which the table_configs.json beside it lacks.")
    config = configs[number]
    if config.dim is None or config.rows is None or config.pooling_factor is None:
        configs_path = task_path.with_name("table_configs.json")
        raise InputError(f"{configs_path}: table {number} needs row, dim and pooling_factor. Add what it lacks.")
    size = config.rows * config.dim * ITEM_BYTES[dtype]
    return rules.TableToPlace(size, config.dim, config.pooling_factor), config.rows


def load_tasks(text: str, devices: int, cap: float, dtype: str) -> list[Task]:
    """`text` is the path of a task file, which may end in :N to choose one task."""
    name, wanted = split_number(text)
    path = Path(name)
    numbers_by_task = read_tasks(path, wanted)
    configs = read_table_configs(path.with_name("table_configs.json"))
    tasks = []
    for task_number, numbers in numbers_by_task.items():
        described = [_table_and_rows(path, configs, number, dtype) for number in numbers]
        task = Task(
            name=f"{path.name}:{task_number}",
            trace=path.with_name("data.pt"),
            numbers=numbers,
            tables=[table for table, _ in described],
            rows=[rows for _, rows in described],
            devices=devices,
            cap=cap,
        )
        tasks.append(task)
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
    if name not in PLACEMENT_RULES:
        placement = Placement(task, name, read_placement(Path(name), task.name, len(task.tables), task.devices))
        most_bytes = max(placement.device_bytes)
        if most_bytes > task.cap:
            raise _too_large(task, f"{name} puts {format_bytes(most_bytes)} on one")
        return placement
    try:
        return Placement(task, name, rules.place(name, task.tables, task.devices, task.cap, seed))
    except rules.NoRoom as error:
        raise _too_large(task, f"{name} finds no room for table {task.numbers[error.position]}") from None


def those_that_fit(task: Task, names: Sequence[str], seed: int) -> tuple[list[Placement], list[str]]:
    """Also return the rules that found no room. A task that no rule can place is refused."""
    placements = []
    errors = {}
    for name in names:
        try:
            placements.append(placed(task, name, seed))
        except DoesNotFit as error:
            errors[name] = error
    if not placements:
        raise errors["size_greedy"]
    return placements, list(errors)
