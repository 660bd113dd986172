"""Turns a history's files into snapshots, on several cores if they are large."""

import copyreg
import gc
import multiprocessing
import pickle
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from pathlib import Path

from bagbench.engine.host import ranked_cores
from bagbench.errors import InputError
from bagbench.formats.reader import read_run
from bagbench.judge.snapshots import Snapshot, snapshots_of
from bagbench.model.case import Case
from bagbench.model.run import Run

_BYTES_FOR_A_PROCESS = 50 * 10**6  # Reading this much takes about as long as starting another interpreter.
_MOST_PROCESSES = 6  # A choice, since each holds about 200 MB.

KeyedSnapshots = tuple[tuple[str, str], list[Snapshot]]  # A run's `key`, which tells copies of it, and its snapshots.


def snapshots_by_key(run: Run) -> KeyedSnapshots:
    try:
        return run.key, list(snapshots_of(run))
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        raise InputError(f"{run.path}: is a damaged run ({error}). Copy it again, or repeat the run.") from None


def _read(file: Path) -> KeyedSnapshots | InputError:
    try:
        return snapshots_by_key(read_run(file))
    except InputError as error:
        return error


@lru_cache(maxsize=2**14)
def _shared_case(parameters: bytes, case_id: str) -> Case:
    return Case.stored(pickle.loads(parameters), case_id)


def _start_process() -> None:
    """A case goes back as its values, and the parent's `_shared_case` makes one copy for all runs."""
    copyreg.pickle(Case, lambda case: (_shared_case, (pickle.dumps(case.to_dict()), case.id)))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business.
    gc.freeze()
    gc.set_threshold(10**6)  # A run is many objects and no cycles.


def read_snapshots(files: Sequence[Path]) -> Iterator[KeyedSnapshots | InputError]:
    """Yield each file's snapshots in order, or the reason why it has none."""
    size = sum(file.stat().st_size for file in files)
    processes = min(size // _BYTES_FOR_A_PROCESS, len(files), _MOST_PROCESSES)
    if processes >= 2:  # Ranking the cores takes time, which a small archive is spared.
        processes = min(processes, len(ranked_cores()))
    if processes < 2:
        yield from map(_read, files)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), initializer=_start_process) as pool:
        yield from pool.map(_read, files)
