"""Decides whether a case fits this machine, before anything is allocated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bagbench.engine import gpu
from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.environment import Gpu
from bagbench.model.operator import Footprint
from bagbench.model.sweep import Sweep
from bagbench.units import format_bytes, plural

_USABLE_SHARE = 0.9  # A footprint is only an estimate, so some memory is kept spare.
_CONTEXT_BYTES = 600 * 10**6  # A choice, for what CUDA itself takes on a GPU in each process.
_HEAP_COPIES = {"retain": 2, "steady": 1, "system": 1}  # A heap that never shrinks has holes.


@dataclass(frozen=True)
class GpuRoom:
    free_bytes: Mapping[tuple[str, ...], float] = field(default_factory=dict)  # The keys are sets of devices.
    has_one_context: bool = False  # A GPU admits only one process at a time.


def has_device(device: str, gpus: Sequence[object]) -> bool:
    return device == "cpu" or int(device.partition(":")[2] or 0) < len(gpus)


def missing_devices(sweep: Sweep, cases: Sequence[Case], gpus: Sequence[object], build: str) -> set[str]:
    """Return the absent devices that the sweep can do without. Raise InputError if it needs one."""
    used = {case["device"] for case in cases}
    missing = {device for device in used if not has_device(device, gpus)}
    if needed := (missing if missing == used else missing & sweep.required_devices):
        raise InputError(
            f"Sweep '{sweep.name}' requires {', '.join(sorted(needed))}, but {build} sees {plural(len(gpus), 'GPU')}. "
            "Check the driver, CUDA_VISIBLE_DEVICES and that this is a CUDA build, or choose CPU cases."
        )
    return missing


def why_too_few_cores(threads: int, cores: int, quota: float | None, variables: Mapping[str, str]) -> str | None:
    """Under each of these limits a case would run, and give the time of fewer threads than its id says."""
    limit = variables.get("OMP_THREAD_LIMIT", "").strip()
    if threads > cores:
        return f"needs {threads} cores, and has {cores}"
    if limit.isdecimal() and 0 < int(limit) < threads:
        return f"needs {threads} threads, and OMP_THREAD_LIMIT is {limit}"
    if quota and threads > max(quota, 1):
        return f"needs {threads} cores, and the container's CPU quota is {quota:g}"
    return None


def exclusive_gpus(cases: Sequence[Case], gpus: Sequence[Gpu]) -> list[str]:
    """List the devices of these cases that are in exclusive-process mode."""
    devices = sorted({device for case in cases if case.on_cuda for device in case.devices})
    return [device for device in devices if gpu.state_of(gpu.named_by(device, gpus)).get("exclusive")]


def left_beside_contexts(gpu_free: float, case: Case, workers: int) -> int:
    """Return the free bytes once all the workers have started CUDA. `gpu_free` was read when only one had."""
    return max(int(gpu_free) - (workers - 1) * len(case.devices) * _CONTEXT_BYTES, 0)


def why_too_large(case: Case, footprint: Footprint, free: int, gpu_free: int, sides: int, allocator: str) -> str | None:
    """Return why the case does not fit in memory, if it does not. All sides hold it at the same time."""
    if case.on_cuda:
        needs = [
            ("GPU memory", footprint.resident + footprint.per_call, gpu_free),
            ("memory", footprint.host, free),
        ]
    else:
        heap = footprint.resident + _HEAP_COPIES[allocator] * footprint.per_call + footprint.host
        needs = [("memory", heap, free)]
    for kind, need, available in needs:
        if need * sides > _USABLE_SHARE * available:
            shared = f" for {plural(sides, 'side')}" if sides > 1 else ""
            return f"needs {format_bytes(need * sides)} of {kind}{shared}, and {format_bytes(available)} is free"
    return None
