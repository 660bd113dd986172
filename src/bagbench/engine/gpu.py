"""Reads the state of NVIDIA GPUs from the driver's management library, which starts no CUDA context."""

import contextlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import pynvml

from bagbench.model.environment import Gpu

# NVML's bits for a lowered clock, without those for an idle GPU and for clocks that the owner has set.
_THROTTLING = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_THROTTLING_CALLS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
_TEMPERATURE_CALLS = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")


@cache
def _count() -> int:
    """Count the machine's GPUs, of which there are none without a driver."""
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return 0


@cache
def _handles() -> dict[str, Any]:
    """Return the GPUs by their UUIDs, without those that this process may not read."""
    handles = {}
    for index in range(_count()):
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            handles[pynvml.nvmlDeviceGetUUID(handle)] = handle
    return handles


def _uuid_of(gpu: Gpu) -> str | None:
    """CUDA numbers GPUs in its own way, so only a UUID finds one among several. torch 2.4 reports no UUID."""
    known = list(_handles())
    if len(known) == 1 and (_count() == 1 or not gpu.uuid):
        return known[0]
    return next((uuid for uuid in known if gpu.uuid and uuid.endswith(gpu.uuid)), None)


def _call_newest(names: Sequence[str], *arguments: object) -> Any:
    """Call the first function that both the binding and the driver have. CUDA 14 drops the older names."""
    for name in names:
        if function := getattr(pynvml, name, None):
            with contextlib.suppress(pynvml.NVMLError_FunctionNotFound):
                return function(*arguments)
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def state_of(gpu: Gpu) -> dict[str, Any]:
    """Return whatever the driver tells of this GPU just now."""
    if (uuid := _uuid_of(gpu)) is None:
        return {}
    handle = _handles()[uuid]

    def throttled_by() -> list[str]:
        reasons = _call_newest(_THROTTLING_CALLS, handle)
        return sorted({name for bit, name in _THROTTLING.items() if reasons & bit})

    readings = {
        "driver": pynvml.nvmlSystemGetDriverVersion,
        "sm_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
        "memory_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
        "max_sm_mhz": lambda: pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_SM),
        "temperature_c": lambda: _call_newest(_TEMPERATURE_CALLS, handle, pynvml.NVML_TEMPERATURE_GPU),
        "power_limit_w": lambda: pynvml.nvmlDeviceGetPowerManagementLimit(handle) / 1000,
        "exclusive": lambda: pynvml.nvmlDeviceGetComputeMode(handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        "throttled_by": throttled_by,
    }
    state: dict[str, Any] = {"uuid": uuid}
    for name, read in readings.items():
        with contextlib.suppress(pynvml.NVMLError):  # Many GPUs lack one reading or another.
            state[name] = read()
    return state


def named_by(device: str, gpus: Sequence[Gpu]) -> Gpu:
    """Return the GPU that a device such as "cuda:1" stands for."""
    return gpus[int(device.partition(":")[2] or 0)]
