"""Makes one task of all the tables of a trace, for a user who has no task file."""

from contextlib import suppress
from pathlib import Path

from bagbench.render.progress import ProgressBar
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.placing import rules
from bagbench.suites.embeddings.placing.task import Task
from bagbench.suites.embeddings.traces.tasks import TaskOptions, draw_tasks, read_table_configs
from bagbench.suites.embeddings.traces.trace import open_trace

_TRACE_STARTS = (b"\x1f\x8b", b"PK\x03\x04", b"\x80")  # A gzip, and torch's two serialisations, start like this.
_TRACE_ENDINGS = (".pt", ".pt.gz")


def is_trace(path: Path) -> bool:
    """The name counts too, so that a trace which is damaged, or only a Git LFS pointer, is refused as a trace."""
    if path.name.lower().endswith(_TRACE_ENDINGS):
        return True
    with suppress(OSError):
        if path.is_file():  # Reading from a pipe would take the start of a task file away.
            with path.open("rb") as file:
                return file.read(4).startswith(_TRACE_STARTS)
    return False


def _prepared_dims(trace: Path, table_count: int) -> list[int] | None:
    """Return the dims that lie beside a prepared data.pt, if every table has one."""
    configs_path = trace.with_name("table_configs.json")
    if trace.name != "data.pt" or not configs_path.exists():
        return None
    configs = read_table_configs(configs_path)
    dims = [config.dim for number, config in configs.items() if number < table_count and config.dim]
    return dims if len(dims) == table_count else None


def _choose_dims(trace: Path, table_count: int, choices: tuple[int, ...] | None, seed: int) -> tuple[list[int], str]:
    if choices is None and (dims := _prepared_dims(trace, table_count)):
        return dims, f"The dims are those of the table_configs.json beside {trace.name}."
    options = TaskOptions(seed, choices or TaskOptions.dims, train=0, test=0)
    dims, _, _ = draw_tasks(table_count, options)
    if len(options.dims) == 1:
        return dims, f"Every table has the dim {options.dims[0]}, from --dim-range."
    return dims, (
        f"A trace holds no dims, so each table's was drawn from {', '.join(map(str, options.dims))} with the seed "
        f"{seed}, as `trace prepare` would draw it. --dim-range gives other dims."
    )


def task_of_trace(
    path: Path, devices: int, cap: float, dtype: str, dim_choices: tuple[int, ...] | None, seed: int
) -> tuple[Task, str]:
    """Return the task, and a sentence that says where its dims came from."""
    tables = []
    row_counts = []
    with ProgressBar(quiet_seconds=0) as bar, open_trace(path, bar.advance) as trace:
        dims, origin_of_dims = _choose_dims(path, trace.tables, dim_choices, seed)
        for number, dim in enumerate(dims):
            table = trace.table(number)
            pooling_factor = len(table.ids) // trace.batch
            tables.append(rules.TableToPlace(table.rows * dim * ITEM_BYTES[dtype], dim, pooling_factor))
            row_counts.append(table.rows)
    task = Task(
        name=path.name, trace=path, numbers=range(len(tables)), tables=tables, rows=row_counts, devices=devices, cap=cap
    )
    return task, origin_of_dims
