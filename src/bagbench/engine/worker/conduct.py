"""Watches what a user's kernel does to its process: to the global settings, the clocks, and other threads."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter, process_time, thread_time
from typing import NamedTuple

import torch

from bagbench.engine.worker import clocks, core_time
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.operator import BrokenRule

# All three are choices. "Elsewhere" is any thread or process but the calling thread.
_LEAST_SECONDS_ELSEWHERE = 20e-6  # Reading the clocks alone looks like a few microseconds of work elsewhere.
_LARGEST_SHARE_ELSEWHERE = 0.15  # The share of its CPU time that a case with one thread may spend elsewhere.
_CORES_SLACK = 1.25  # The calls may keep this many times the case's cores busy.

_TIMING_CODE = (time, clocks, clocks.CpuClock, clocks.CudaClock, core_time, core_time.CoreWatch)


def _timing_functions() -> Iterator[tuple[str, object]]:
    for owner in _TIMING_CODE:
        for name, value in vars(owner).items():
            if callable(value):
                yield f"{owner.__name__}.{name}", (value, getattr(value, "__code__", None))
    yield "torch.cuda.Event.elapsed_time", getattr(torch.cuda.Event, "elapsed_time", None)


class ClockSeal:
    """A record of the functions by which a worker times. Make it before any code of a user's is imported."""

    def __init__(self) -> None:
        self._functions = dict(_timing_functions())

    def require_unbroken(self) -> None:
        for name, function in _timing_functions():
            if function != self._functions.get(name, function):  # A name that was added later times nothing.
                raise BrokenRule(f"it replaces {name}, so no time of it can be trusted. Leave the clocks alone")


def require_same_settings(before: ProcessState) -> None:
    if changed := before.differences(ProcessState.current()):
        raise BrokenRule(
            f"it changes global state that its caller relies on ({'; '.join(changed)}). "
            "Restore each setting before the call returns"
        )


def _child_seconds() -> float:
    """Return the CPU time of this process's live children. Only Linux tells."""
    seconds = 0.0
    for listing in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):  # A thread or a child has ended.
            for child in listing.read_text().split():
                for statistics in Path(f"/proc/{child}/task").glob("*/schedstat"):
                    seconds += int(statistics.read_text().split()[0]) / 1e9
    return seconds


class CpuUse(NamedTuple):
    """Seconds since some moment."""

    elapsed: float
    in_this_thread: float
    in_all: float  # All the threads of this process, and its children.

    @classmethod
    def now(cls) -> "CpuUse":
        in_children = _child_seconds()
        return cls(perf_counter(), thread_time(), process_time() + in_children)

    def since(self, start: "CpuUse") -> "CpuUse":
        return CpuUse(*(after - before for after, before in zip(self, start, strict=True)))

    def describe_overuse(self, threads: int) -> str | None:
        """Say how the calls used more threads than the case has, if they did."""
        elsewhere = self.in_all - self.in_this_thread
        if elsewhere < _LEAST_SECONDS_ELSEWHERE:
            return None
        if threads == 1 and elsewhere > _LARGEST_SHARE_ELSEWHERE * self.in_all:
            return f"it does {elsewhere / self.in_all:.0%} of its work in other threads or processes"
        if self.in_all > _CORES_SLACK * threads * self.elapsed:
            return f"it keeps {self.in_all / self.elapsed:.1f} cores busy"
        return None
