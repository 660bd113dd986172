"""Resolves cases whose ids come from a file. A digest of what was read identifies them, never the path."""

import atexit
import hashlib
import json
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bagbench.errors import InputError
from bagbench.files import expand_home
from bagbench.model.axis import Axis
from bagbench.model.case import Case
from bagbench.model.input_files import Sources
from bagbench.model.parameters import Point
from bagbench.scratch import scratch_folder
from bagbench.suites.embeddings.axes import DECIDED_BY_A_TRACE
from bagbench.suites.embeddings.placing.files import read_placement
from bagbench.suites.embeddings.traces.tasks import read_table_configs, read_task, split_number
from bagbench.suites.embeddings.traces.trace import Trace, open_trace


@cache
def _replay_folder() -> Path:
    """Return the folder that holds the chosen tables, so that no worker has to unpack the whole trace."""
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    folder = until_exit.enter_context(scratch_folder(Path(tempfile.gettempdir())))
    folder.chmod(0o700)  # Other users share the temporary directory, and a trace may be private.
    return folder


def _short_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def _largest_id_without_a_row(rows: int | tuple[int, ...], tables: list[dict[str, Any]]) -> int | None:
    """`rows` is one number for all the tables, or one for each."""
    row_counts = rows if isinstance(rows, tuple) else [rows] * len(tables)
    too_large = [
        table["largest"] for table, count in zip(tables, row_counts, strict=False) if table["largest"] >= count
    ]
    return max(too_large, default=None)


def _check_replay(axes: Mapping[str, Axis], point: Point) -> None:
    """Refuse the keys of a sweep that do not go with a trace."""
    for key in DECIDED_BY_A_TRACE:
        if key in point:
            raise InputError(f"'{key}' does not go with a trace, which decides it. Remove it.")
    if "pooled" in axes and not point.get("pooled"):
        raise InputError(f"{point['op']} looks up a table only with pooled = true. Set that, or remove the trace.")
    if "task" in point and "trace_tables" in point:
        raise InputError("'task' and 'trace_tables' both choose tables. Keep one.")


def _table_numbers(chosen: int | Sequence[int] | None, trace: Trace) -> Sequence[int]:
    if chosen is None:
        return range(trace.tables)
    if isinstance(chosen, int):
        return [chosen]
    return chosen


class TraceSources(Sources):
    """Reads each trace and each file of histograms only once."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._trace = cache(self._open)
        self._table = cache(self._extract)
        self._configs = cache(read_table_configs)
        self._task_tables = cache(read_task)

    def _path(self, text: str) -> Path:
        path = self.folder / expand_home(text)
        self.files.add(path)
        return path

    def _open(self, path: Path) -> Trace:
        return self.enter_context(open_trace(path))

    def _extract(self, path: Path, number: int, bags: int) -> dict[str, Any]:
        """Set a table's first bags aside in a file that is named by their digest, and describe them."""
        table = self._trace(path).table(number)
        ids = table.ids[: table.offsets[bags]].astype("<i8")
        lengths = np.diff(table.offsets[: bags + 1]).astype("<i8")
        hasher = hashlib.sha256(lengths.data)
        hasher.update(ids.data)
        try:
            file = _replay_folder() / f"{hasher.hexdigest()}.npz"
            np.savez(file, ids=ids, lengths=lengths)
        except OSError as error:
            raise InputError(
                f"{path}: table {number} cannot be set aside ({error.strerror}). Point TMPDIR at a larger disk."
            ) from None
        return {
            "file": str(file),
            "lookups": len(ids),
            "rows": table.rows,
            "largest": int(ids.max(initial=0)),
            "source": path.name,
            "number": number,
        }

    def _task(self, text: str, point: dict[str, Any]) -> tuple[int, ...]:
        """Return the task's tables. The trace and the dims default to the files beside it."""
        name, task_number = split_number(text)
        path = self._path(name)
        numbers = self._task_tables(path, 1 if task_number is None else task_number)
        trace_path = path.with_name("data.pt")
        configs_path = path.with_name("table_configs.json")
        self.files |= {trace_path, configs_path}
        point.setdefault("trace", str(trace_path.absolute()))
        if "dim" not in point:
            configs = self._configs(configs_path)
            if lacking := set(numbers) - configs.keys():
                raise InputError(f"{path}: names table {max(lacking)}, which the table_configs.json beside it lacks.")
            point["dim"] = tuple(configs[number].dim for number in numbers)
            if None in point["dim"]:
                raise InputError(
                    f"{configs_path}: gives no dim for a table of the task. Set one in the sweep, as in dim = 64."
                )
        return tuple(numbers)

    def _replay(self, axes: Mapping[str, Axis], point: Point) -> tuple[Point, Any]:
        _check_replay(axes, point)
        chosen = self._task(point.pop("task"), point) if "task" in point else point.pop("trace_tables", None)
        if "trace" not in point:
            raise InputError("'trace_tables' needs a trace. Add trace = \"FILE\".")
        path = self._path(point.pop("trace"))
        trace = self._trace(path)
        numbers = _table_numbers(chosen, trace)
        if len(numbers) > 1 and "tables" not in axes:
            raise InputError(f'{point["op"]} takes one table. Choose it with trace_tables = 3, or use op = "dlrm".')
        bags = point.get("bags", trace.batch)
        if bags > trace.batch:
            raise InputError(f"bags = {bags:,} is more than the trace's batch of {trace.batch:,}.")
        tables = [self._table(path, number, bags) for number in numbers]
        if not any(table["lookups"] for table in tables):
            raise InputError(f"{path}: the chosen tables have no ids. `bagbench trace stats` shows which have.")
        table_digests = [Path(table["file"]).stem for table in tables]
        point["distribution"] = f"trace:{_short_digest(table_digests)}"
        if "rows" not in point:
            point["rows"] = tuple(table["rows"] for table in tables)
        elif (largest := _largest_id_without_a_row(point["rows"], tables)) is not None:
            raise InputError(
                f"'rows' does not go with a trace whose ids reach {largest:,}. "
                "Raise or remove it; max_rows caps the rows."
            )
        if "lookups" in axes:
            point["lookups"] = tables[0]["lookups"]
        else:
            point["bags"] = bags
            point["bag_size"] = tuple(math.ceil(table["lookups"] / bags) for table in tables)
        return point, tables

    def _imitate(self, point: Point) -> tuple[Point, Any]:
        name, number = split_number(point["distribution"].removeprefix("reuse:"))
        configs = self._configs(self._path(name))
        chosen = [table for index, table in configs.items() if number in (None, index)]
        histograms = [table.shares for table in chosen if any(table.shares)]
        if not histograms:
            of_table = "" if number is None else f" for table {number}"
            raise InputError(f"{self._path(name)}: has no reuse histogram{of_table}.")
        table_count = Case(point).get("tables", 1)
        used = [histograms[table % len(histograms)] for table in range(table_count)]
        data = [{"shares": shares, "source": Path(name).name, "number": number} for shares in used]
        return {**point, "distribution": f"reuse:{_short_digest(used)}"}, data

    def resolve(self, axes: Mapping[str, Axis], point: Point) -> tuple[Point, Any]:
        name, task_number = split_number(point.get("task", ""))
        point, data = self._resolve_ids(axes, point)
        if str(point.get("placement")).lower().endswith(".json") and point.get("ranks", 1) > 1:
            task = f"{Path(name).name}:{task_number or 1}" if name else None
            rank_of = read_placement(self._path(point["placement"]), task, Case(point)["tables"], point["ranks"])
            point["placement"] = tuple(rank_of)
        return point, data

    def _resolve_ids(self, axes: Mapping[str, Axis], point: Point) -> tuple[Point, Any]:
        if point.keys() & {"trace", "trace_tables", "task"}:
            return self._replay(axes, point)
        is_file = re.match(r"reuse:(?![0-9a-f]{12}$)", point.get("distribution", ""))  # A digest is resolved already.
        if is_file:
            return self._imitate(point)
        return point, None
