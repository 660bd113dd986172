"""Describes the build and the GPUs, as the worker sees them."""

import hashlib
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

_AMD_DRIVER = Path("/sys/module/amdgpu/version")  # The parent asks NVIDIA's driver itself.


def _libraries() -> str:
    """Reading gigabytes of libraries would take seconds, and a change of code nearly always changes a size."""
    files = sorted(file for file in Path(torch.__file__).with_name("lib").glob("*torch*") if file.is_file())
    return hashlib.sha256(repr([(file.name, file.stat().st_size) for file in files]).encode()).hexdigest()[:12]


def build() -> dict[str, Any]:
    return {
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "torch_config": torch.__config__.show(),
        "torch_libraries": _libraries(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "driver": _AMD_DRIVER.read_text().strip() if torch.version.hip and _AMD_DRIVER.exists() else None,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "python_build": sys.version,
        "executable": sys.executable,
    }


def gpus() -> list[dict[str, Any]]:
    if not torch.cuda.is_available():
        return []
    properties = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        {
            "name": gpu.name,
            "capability": f"{gpu.major}.{gpu.minor}",
            "memory": gpu.total_memory,
            "uuid": str(getattr(gpu, "uuid", "")),
        }
        for gpu in properties
    ]


def free_gpu_memory(devices: list[str]) -> int:
    """Return the free bytes of all the devices, as if each had as little as the fullest."""
    return len(devices) * min((torch.cuda.mem_get_info(device)[0] for device in devices if device != "cpu"), default=0)
