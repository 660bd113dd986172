"""Draws AutoShard's tasks and table configurations, and reads them back."""

import re
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.json_text import parse_json
from bagbench.limits import MOST_TASKS
from bagbench.suites.embeddings.traces.reuse import BINS
from bagbench.suites.embeddings.traces.trace import MOST_TABLES

TableNumbers = list[int]

LARGEST_FILE = 32 * 10**6  # A choice: a task file or a table_configs.json may have this many bytes.

_USUAL_TASK_SIZE = 80  # AutoShard's tasks have this many tables by default.
_REMEDY = "`bagbench trace prepare` writes one."


class TableConfig(NamedTuple):
    dim: int | None  # NeuroShard's files have no dim.
    shares: list[float]  # Each bin has this share of the distinct ids.
    rows: int | None = None
    pooling_factor: float | None = None


@dataclass(frozen=True)
class TaskOptions:
    seed: int = 0
    dims: tuple[int, ...] = (16, 32)
    sizes: tuple[int, ...] | None = None  # The upper end is excluded. None is the usual size, or all of a smaller pool.
    train: int = 1
    test: int = 1
    test_as_train: bool = False
    transfer: bool = False
    transfer_ratio: float = 1.0

    def __post_init__(self) -> None:
        if self.sizes is not None and (len(self.sizes) != 2 or self.sizes[0] >= self.sizes[1]):
            raise InputError(
                "--T-range takes LOW,HIGH with the upper end excluded, as in 80,81 for tasks of 80 tables."
            )
        if self.test_as_train and (self.train, self.test) != (1, 1):
            raise InputError("--test-as-train needs --num-train 1 and --num-test 1.")
        if not 0 <= self.transfer_ratio <= 1:
            raise InputError("--transfer-ratio must be from 0 to 1.")


def draw_tasks(tables: int, options: TaskOptions) -> tuple[list[int], list[TableNumbers], list[TableNumbers]]:
    """Draw each table's dim, the training tasks and the test tasks, in the same order as AutoShard."""
    random = np.random.RandomState(options.seed)
    dims = random.choice(options.dims, size=tables).tolist()
    train_pool = list(range(tables))
    test_pool = train_pool
    if options.transfer:
        half = tables // 2
        ratio = options.transfer_ratio
        train_pool = list(range(half))
        # The share `ratio` of the test pool is tables that training never saw.
        test_pool = [*range(int(half * (1 - ratio))), *range(half, half + int((tables - half) * ratio))]

    def draw(pool: list[int]) -> TableNumbers:
        if not pool:
            raise InputError("--transfer leaves no table for a task. Give a trace of more tables, or leave it out.")
        default_size = min(_USUAL_TASK_SIZE, len(pool))
        low, high = options.sizes or (default_size, default_size + 1)
        size = random.randint(low, high)
        if size > len(pool):
            raise InputError(f"A task of {size} tables is larger than the pool of {len(pool)} tables. Lower --T-range.")
        return list(map(int, random.choice(pool, size=size, replace=False)))

    train = [draw(train_pool) for _ in range(options.train)]
    test = train if options.test_as_train else [draw(test_pool) for _ in range(options.test)]
    return dims, train, test


def split_number(text: str) -> tuple[str, int | None]:
    """Split `path:3` into the path and the number."""
    path, _, number = text.rpartition(":")
    if path and number.isdecimal() and len(number) < 19:  # More digits might not fit in an int64.
        return path, int(number)
    return text, None


def read_tasks(path: Path, wanted: int | None) -> dict[int, TableNumbers]:
    """Read the task with the number `wanted`, or all. Blank lines do not count, nor do a spreadsheet's empty rows."""
    text = read_text(path, LARGEST_FILE)
    tasks = {}
    count = 0
    line_number = 1
    previous_start = 0
    note = None
    # A task is a line that holds more than separators.
    for count, match in enumerate(re.finditer(r'[^,;"\s].*', text), 1):
        if wanted is None and count > MOST_TASKS:
            raise InputError(
                f"{path}: has over {MOST_TASKS:,} tasks, which is the limit. Name one, as in {path.name}:1."
            )
        line_number += text.count("\n", previous_start, match.start())
        previous_start = match.start()
        if wanted not in (None, count):
            continue
        label = f"{path}: task {count}"
        if line_number != count:
            label += f" (line {line_number})"
            note = note or f"Note: {path}:{count} is task {count}, on line {line_number}. Blank lines do not count."
        tasks[count] = _task(label, match[0])
        if wanted == count:
            break
    if not tasks:
        raise InputError(f"{path}: has no task {1 if wanted is None else wanted}. It has {count}, counted from 1.")
    if note:
        print(note, file=sys.stderr)
    return tasks


def read_task(path: Path, number: int) -> TableNumbers:
    return read_tasks(path, number)[number]


def _task(label: str, text: str) -> TableNumbers:
    words = [word[0] for word in islice(re.finditer(r'[^,;"\s]+', text), MOST_TABLES + 1)]
    if len(words) > MOST_TABLES:
        raise InputError(
            f"{label} is too large: the limit is {MOST_TABLES:,} tables. Put each task on a line of its own."
        )
    if not all(re.fullmatch(r"\d{1,9}", word) for word in words):
        raise InputError(f"{label} is not table numbers joined by commas.")
    return list(map(int, words))


def _whole_number(table: dict[str, Any], key: str, least: int) -> int:
    value = float(table[key])
    if isinstance(table[key], bool) or not value.is_integer() or value < least:
        raise ValueError(f"its {key} is {table[key]}, not a whole number from {least}")
    return int(value)


def _table_config(table: dict[str, Any]) -> TableConfig:
    shares = [float(table[f"bin_{number}"]) for number in range(BINS)]
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError("its bins are not all from 0 to 1")
    return TableConfig(
        dim=None if table.get("dim") is None else _whole_number(table, "dim", 1),
        shares=shares,
        rows=None if table.get("row") is None else _whole_number(table, "row", 1),
        pooling_factor=None if table.get("pooling_factor") is None else float(table["pooling_factor"]),
    )


def read_table_configs(path: Path) -> dict[int, TableConfig]:
    """Read the tables in the order of their numbers. A number is the table's `index`, or its place if none has one."""
    document = parse_json(path, read_text(path, LARGEST_FILE), _REMEDY)
    tables = document.get("tables") if isinstance(document, dict) else document
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: is not a table_configs.json, which holds a list of tables. {_REMEDY}")
    is_indexed = any("index" in table for table in tables)
    configs: dict[int, TableConfig] = {}
    for place, table in enumerate(tables):
        try:
            number = _whole_number(table, "index", 0) if is_indexed else place
            if number in configs:
                raise ValueError(f"an earlier entry has the index {number} too")
            configs[number] = _table_config(table)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path}: entry {place + 1} is not a valid table ({cause}). {_REMEDY}") from None
    return dict(sorted(configs.items()))
