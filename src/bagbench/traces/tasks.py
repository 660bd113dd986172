"""DreamShard's tasks and table configurations: drawing them, and reading them back."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.traces.reuse import BINS

Task = list[int]


@dataclass(frozen=True)
class TaskOptions:
    seed: int = 0
    dims: tuple[int, ...] = (16, 32)
    sizes: tuple[int, ...] = (80, 81)  # the upper end is excluded
    train: int = 1
    test: int = 1
    test_as_train: bool = False
    transfer: bool = False
    transfer_ratio: float = 1.0

    def __post_init__(self) -> None:
        if len(self.sizes) != 2 or self.sizes[0] >= self.sizes[1]:
            raise InputError(
                "--T-range takes LOW,HIGH with the upper end excluded, as in 80,81 for tasks of 80 tables."
            )
        if self.test_as_train and (self.train, self.test) != (1, 1):
            raise InputError("--test-as-train needs --num-train 1 and --num-test 1.")
        if not 0 <= self.transfer_ratio <= 1:
            raise InputError("--transfer-ratio must be from 0 to 1.")


def draw_tasks(tables: int, options: TaskOptions) -> tuple[list[int], list[Task], list[Task]]:
    """Each table's dim, the training tasks and the test tasks. The order of the draws is DreamShard's."""
    random = np.random.RandomState(options.seed)
    dims = random.choice(options.dims, size=tables).tolist()
    train_pool = test_pool = list(range(tables))
    if options.transfer:
        half, ratio = tables // 2, options.transfer_ratio
        train_pool = list(range(half))
        test_pool = [*range(int(half * (1 - ratio))), *range(half, half + int((tables - half) * ratio))]

    def draw(pool: list[int]) -> Task:
        size = random.randint(*options.sizes)
        if size > len(pool):
            raise InputError(f"A task of {size} tables is larger than the pool of {len(pool)} tables. Lower --T-range.")
        return list(map(int, random.choice(pool, size=size, replace=False)))

    train = [draw(train_pool) for _ in range(options.train)]
    return dims, train, train if options.test_as_train else [draw(test_pool) for _ in range(options.test)]


def read_task(path: Path, line: int) -> Task:
    """Blank lines do not count."""
    lines = [text for text in read_text(path).split("\n") if text.strip()]
    if not 1 <= line <= len(lines):
        raise InputError(f"{path}: has no task {line}. It has {len(lines)}, counted from 1.")
    words = re.findall(r'[^,;"\s]+', lines[line - 1])
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(f"{path}: task {line} is not table numbers joined by commas.")
    return list(map(int, words))


def read_table_configs(path: Path) -> list[dict[str, Any]]:
    """Each table's `dim`, and its 17 `shares` of distinct ids."""
    text = read_text(path)
    try:
        tables = [
            {"dim": int(table["dim"]), "shares": [float(table[f"bin_{number}"]) for number in range(BINS)]}
            for table in json.loads(text)["tables"]
        ]
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(
            f"{path}: is not a whole table_configs.json ({error!r}). `bagbench trace prepare` writes one."
        ) from None
    for number, table in enumerate(tables):
        if table["dim"] < 1 or not all(0 <= share <= 1 for share in table["shares"]):  # type: ignore[operator,attr-defined]
            raise InputError(f"{path}: table {number} needs a dim above 0, and bins from 0 to 1.")
    return tables
