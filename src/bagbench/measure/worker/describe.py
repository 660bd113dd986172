"""The build and the GPUs, as the worker sees them."""

import platform
import subprocess
import sys
from typing import Any

import numpy as np
import torch

_SMI_FIELDS = {
    "uuid": "uuid",
    "driver": "driver_version",
    "sm_mhz": "clocks.sm",
    "memory_mhz": "clocks.mem",
    "max_sm_mhz": "clocks.max.sm",
    "temperature_c": "temperature.gpu",
    "power_limit_w": "power.limit",
}


def build() -> dict[str, Any]:
    return {
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "torch_config": torch.__config__.show(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cuda": torch.version.cuda,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "python_build": sys.version,
        "executable": sys.executable,
    }


def gpus() -> list[dict[str, Any]]:
    if not torch.cuda.is_available():
        return []
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        {
            "name": gpu.name,
            "capability": f"{gpu.major}.{gpu.minor}",
            "memory": gpu.total_memory,
            "uuid": str(getattr(gpu, "uuid", "")),
        }
        for gpu in found
    ]


def free_gpu_memory(devices: list[str]) -> int:
    """As if every device had as little as the fullest."""
    return len(devices) * min((torch.cuda.mem_get_info(device)[0] for device in devices if device != "cpu"), default=0)


def gpu_state() -> list[dict[str, str]]:
    """Driver and clocks of each GPU in the machine, or nothing where nvidia-smi does not answer."""
    command = ["nvidia-smi", f"--query-gpu={','.join(_SMI_FIELDS.values())}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [dict(zip(_SMI_FIELDS, map(str.strip, line.split(",")), strict=False)) for line in lines if line.strip()]
