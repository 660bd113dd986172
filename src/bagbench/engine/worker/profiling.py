"""Runs calls under torch.profiler. Nothing here is ever a timed sample."""

import json
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from bagbench.engine.protocol import Profile
from bagbench.engine.worker.functions import ProfileTotals, by_function
from bagbench.model.operator import Call

_REGION = "bagbench"
_UNPROFILED_READINGS = 9  # A choice: as many as a case on the CPU gets, with one in each turn.
# The engine and its nodes are not operators, and their own time counts as outside.
_AUTOGRAD = re.compile(r"autograd::engine::.*|torch::autograd::.*|\w+Backward\d+")


def _profiler(gpus: Sequence[str], **options: Any) -> torch.profiler.profile:
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if gpus else [ProfilerActivity.CPU]
    return torch.profiler.profile(activities=activities, **options)


def _run(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def synchronize(gpus: Sequence[str]) -> None:
    for gpu in gpus:
        torch.cuda.synchronize(gpu)


def _without_annotations(events: Sequence[Any]) -> list[Any]:
    """A region such as an optimizer's step is repeated on the device, around its kernels, under the host's name."""
    on_host = {event.name for event in events if event.device_type.name == "CPU"}
    return [event for event in events if event.device_type.name == "CPU" or event.name not in on_host]


def kernel_seconds(calls: Sequence[Call], gpus: Sequence[str]) -> float:
    """Return the time that one call's kernels and copies take on the device, without the gaps between them."""
    with _profiler(gpus) as profiler:
        _run(calls)
        synchronize(gpus)
    kernels = (event for event in _without_annotations(profiler.events()) if event.device_type.name == "CUDA")
    return float(sum(event.time_range.elapsed_us() for event in kernels)) / 1e6 / len(calls)


def self_times(warm_up: Sequence[Call], calls: Sequence[Call], gpus: Sequence[str]) -> dict[str, Any]:
    """Return the seconds and calls of each operator and kernel, per call of the case, and the host's time in all."""
    with _profiler(gpus) as profiler:
        _run(warm_up)
        synchronize(gpus)
        with torch.profiler.record_function(_REGION):
            _run(calls)
        synchronize(gpus)
    events = profiler.events()
    region = next(event for event in events if event.name == _REGION and event.device_type.name == "CPU").time_range
    operators = ProfileTotals(len(calls))
    kernels = ProfileTotals(len(calls))
    for event in _without_annotations(events):
        start = event.time_range.start
        if start < region.start or event.name == _REGION or _AUTOGRAD.fullmatch(event.name):
            continue
        if event.device_type.name != "CPU":
            kernels.add(event.name, event.time_range.elapsed_us() / 1e6, 1)
        elif start <= region.end:
            operators.add(event.name, event.self_cpu_time_total / 1e6, 1)
    return {
        "profiled": region.elapsed_us() / 1e6 / len(calls),
        "operator": operators.by_name,
        "kernel": kernels.by_name,
    }


@dataclass
class CaseProfiler:
    next_calls: Callable[[int], Sequence[Call]]
    wall: Callable[[Sequence[Call]], float]
    gpus: Sequence[str]
    _before_gpu_profiler: float | None = None

    def _unprofiled_seconds(self, request: Profile) -> float:
        """On a GPU this is measured only once, since CUPTI stays attached and slows launches (pytorch#144455)."""
        self.wall(self.next_calls(request.calls))
        if not self.gpus:
            return self.wall(self.next_calls(request.function_calls))
        if self._before_gpu_profiler is None:
            readings = [self.wall(self.next_calls(request.function_calls)) for _ in range(_UNPROFILED_READINGS)]
            self._before_gpu_profiler = statistics.median(readings)
        return self._before_gpu_profiler

    def profile(self, request: Profile) -> dict[str, Any]:
        """The calls run without the profilers and then with them, so that their cost is known."""
        plain = self._unprofiled_seconds(request)
        functions = by_function(partial(self.next_calls, request.function_calls), partial(synchronize, self.gpus))
        operators = self_times(self.next_calls(request.calls), self.next_calls(request.calls), self.gpus)
        return {"plain": plain, **functions, **operators}


def write_trace(calls: Sequence[Call], gpus: Sequence[str], path: str) -> float:
    """Write a Chrome trace with shapes and memory, and return the bytes that one call allocates."""
    with _profiler(gpus, profile_memory=True, record_shapes=True) as profiler:
        _run(calls)
        synchronize(gpus)
    profiler.export_chrome_trace(path)
    events = json.loads(Path(path).read_text(encoding="utf-8", errors="replace"), strict=False)["traceEvents"]
    sizes = [event["args"]["Bytes"] for event in events if event.get("name") == "[memory]"]
    return float(sum(size for size in sizes if size > 0) / len(calls))
