"""Finds how much of a sample's time the worker was kept from its core. Only Linux tells.

A thread that never slept either ran or was kept from running, by other programs or by the hypervisor, so its CPU time
is its own time. A thread that slept owns its sleep too, so only its waits in the scheduler's queue are taken off.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

if sys.platform == "linux":
    import resource

    def _sleeps() -> int:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

else:

    def _sleeps() -> int:
        return 0


class Spent(NamedTuple):
    elapsed: float
    of_calls: float  # The calls themselves took at most this long.
    cpu: float  # All threads together ran for this long.
    waited: float  # The watched threads together waited for a core for this long.


class CoreWatch:
    """A watch reads each thread's `schedstat`, which holds its nanoseconds of running and of waiting for a core.

    Reading can itself end a time slice. The elapsed time is read first and last, so that it holds every wait.
    """

    def __init__(self, all_threads: bool) -> None:
        main = str(os.getpid())
        others = [task.name for task in Path("/proc/self/task").glob("*") if all_threads and task.name != main]
        self._files: list[int] = []
        for thread in [main, *others]:
            with suppress(OSError):
                self._files.append(os.open(f"/proc/self/task/{thread}/schedstat", os.O_RDONLY))
        # A sandbox that has no scheduler of its own reports zeros, and its CPU clock ticks too coarsely.
        if self._files and os.pread(self._files[0], 64, 0).startswith(b"0 "):
            self.close()

    def _waits(self) -> list[float]:
        waits = [0.0] * len(self._files)
        for place, file in enumerate(self._files):
            with suppress(OSError):  # The thread has ended.
                waits[place] = int(os.pread(file, 64, 0).split()[1]) / 1e9
        return waits

    def start(self) -> None:
        self._began = perf_counter()
        self._waits_before = self._waits()
        self._sleeps_before = _sleeps()
        self._cpu_before = process_time()

    def stop(self) -> Spent:
        cpu = process_time() - self._cpu_before
        has_slept = _sleeps() != self._sleeps_before
        waits = [max(now - before, 0.0) for now, before in zip(self._waits(), self._waits_before, strict=True)]
        elapsed = perf_counter() - self._began
        if not waits:
            return Spent(elapsed, elapsed, elapsed, 0.0)
        # The CPU time is that of all threads, so the timed code cannot hide its work in a thread of its own.
        of_calls = max(elapsed - waits[0], cpu) if has_slept else cpu
        return Spent(elapsed, of_calls, cpu, sum(waits))

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())
