"""Does the work of `trace prepare` and `trace stats`."""

import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.errors import InputError
from bagbench.files import ensure_writable, refuse_overwriting
from bagbench.render.progress import ProgressBar
from bagbench.scratch import scratch_folder
from bagbench.suites.embeddings.traces.reuse import Reuse, measure_reuse
from bagbench.suites.embeddings.traces.saving import ListsOfTensors
from bagbench.suites.embeddings.traces.tasks import TaskOptions, draw_tasks
from bagbench.suites.embeddings.traces.trace import Trace, TraceTable, open_trace

_OUTPUTS = ("data.pt", "table_configs.json", "train.txt", "test.txt")
# Both constants are choices.
_MOST_WAITING_BYTES = 2**28  # Reading stops while the ids that are not yet counted take more memory.
_COUNTING_THREADS = 2  # More threads would hold more tables in memory at once.


def _describe(number: int, table: TraceTable) -> dict[str, Any]:
    lookups = len(table.ids)
    bags = len(table.offsets) - 1
    reuse = measure_reuse(table.ids, table.rows)
    return {
        "index": number,
        "rows": table.rows,
        "lookups": lookups,
        "distinct": int(reuse.distinct.sum()),
        "mean_bag_length": lookups / max(bags, 1),
        "distinct_shares": Reuse.shares(reuse.distinct),
        "lookup_shares": Reuse.shares(reuse.lookups),
    }


def _survey(trace: Trace, bar: ProgressBar, keep: Callable[[TraceTable], None]) -> Iterator[dict[str, Any]]:
    """Yield each table's statistics. Other threads count one table while this one reads and keeps the next."""
    waiting: deque[tuple[Future[dict[str, Any]], int]] = deque()
    done = 0
    with ThreadPoolExecutor(_COUNTING_THREADS) as pool:
        for number in range(trace.tables):
            table = trace.table(number)
            keep(table)
            waiting.append((pool.submit(_describe, number, table), table.ids.nbytes))
            done += len(table.ids)
            del table
            while len(waiting) > _COUNTING_THREADS or sum(size for _, size in waiting) > _MOST_WAITING_BYTES:
                oldest, _ = waiting.popleft()
                yield oldest.result()
            bar.advance(f"counting {trace.tables:,} tables", done / max(trace.lookups, 1))
        yield from (future.result() for future, _ in waiting)


def trace_stats(path: Path) -> list[dict[str, Any]]:
    with ProgressBar(quiet_seconds=0) as bar, open_trace(path, bar.advance) as trace:
        return list(_survey(trace, bar, keep=lambda _: None))


def _table_config(stats: dict[str, Any], dim: int) -> dict[str, Any]:
    bins = {f"bin_{number}": share for number, share in enumerate(stats["distinct_shares"])}
    return {
        "index": stats["index"],
        "row": stats["rows"],
        "dim": dim,
        "pooling_factor": int(stats["mean_bag_length"]),
        **bins,
    }


def _write_outputs(data: Path, folder: Path, options: TaskOptions) -> int:
    with ProgressBar(quiet_seconds=0) as bar, open_trace(data, bar.advance, folder) as trace:
        dims, train, test = draw_tasks(trace.tables, options)
        with ListsOfTensors(folder / "data.pt") as saved:

            def keep(table: TraceTable) -> None:
                saved.append("lS_offsets", table.offsets)
                saved.append("lS_indices", table.ids)

            configs = [_table_config(stats, dims[stats["index"]]) for stats in _survey(trace, bar, keep)]
    (folder / "table_configs.json").write_text(json.dumps({"tables": configs}))
    for name, tasks in (("train.txt", train), ("test.txt", test)):
        (folder / name).write_text("".join(",".join(map(str, task)) + "\n" for task in tasks), newline="")
    return len(configs)


def prepare_trace(data: Path, out_dir: Path, options: TaskOptions) -> int:
    """Write the files, all together or not at all, and return the number of tables."""
    created = [folder for folder in (out_dir, *out_dir.parents) if not folder.exists()]
    try:
        for name in _OUTPUTS:
            refuse_overwriting(out_dir / name, [data])
            ensure_writable(out_dir / name)
        with terminate_as_interrupt(), scratch_folder(out_dir) as scratch:
            tables = _write_outputs(data, scratch, options)
            for name in _OUTPUTS:
                (scratch / name).replace(out_dir / name)
        return tables
    except OSError as error:
        raise InputError(
            f"{out_dir}: cannot be written ({error.strerror}). Free some disk, or choose another."
        ) from None
    finally:
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()  # Only a folder that is still empty goes.
