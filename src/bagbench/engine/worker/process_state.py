"""The settings that belong to a whole process, and that one case must not pass on to another."""

import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _set_determinism(flags: tuple[bool, bool]) -> None:
    is_enabled, warn_only = flags
    torch.use_deterministic_algorithms(is_enabled, warn_only=warn_only)


def _flushes_denormals() -> bool:
    """torch cannot be asked, but the processor's flag applies to Python's floats too."""
    return sys.float_info.min / 2 == 0


def _matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # From 2.9, torch has no answer once a backend's own precision was set.
        return None


_RESTORABLE = {
    "number of threads": _Setting(torch.get_num_threads, torch.set_num_threads),
    "deterministic algorithms": _Setting(_determinism, _set_determinism),
    "filling of uninitialized memory": _attribute(torch.utils.deterministic, "fill_uninitialized_memory"),
    "gradient mode": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly detection": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "default dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "oneDNN": _attribute(torch.backends.mkldnn, "enabled"),
    "cuDNN": _attribute(torch.backends.cudnn, "enabled"),
    "cuDNN's benchmark mode": _attribute(torch.backends.cudnn, "benchmark"),
    "cuDNN's deterministic mode": _attribute(torch.backends.cudnn, "deterministic"),
}
# Setting these back is not enough: threads inherit them, or they live in a context that only its owner can leave.
_LASTING: dict[str, Callable[[], Any]] = {
    "flushing of denormals": _flushes_denormals,
    "float32 matmul precision": _matmul_precision,
    "inference mode": torch.is_inference_mode_enabled,
    "autocast": lambda: (torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")),
    "default device, or a function mode": torch._C._len_torch_function_stack,
    "dispatch mode": torch._C._len_torch_dispatch_stack,
    "garbage collector": gc.isenabled,
    "Python's profile or trace function": lambda: (sys.getprofile(), sys.gettrace()),
}


@dataclass(frozen=True)
class ProcessState:
    restorable: dict[str, Any]
    lasting: dict[str, Any]

    @classmethod
    def current(cls) -> "ProcessState":
        restorable = {name: setting.read() for name, setting in _RESTORABLE.items()}
        lasting = {name: read() for name, read in _LASTING.items()}
        return cls(restorable, lasting)

    def restore(self) -> None:
        for name, setting in _RESTORABLE.items():
            # Only what differs is written, since setting determinism imports the compiler, which takes a second.
            if setting.read() != self.restorable[name]:
                setting.write(self.restorable[name])

    def with_determinism_of_now(self) -> "ProcessState":
        """A case may have an axis for determinism, and set it while it is built."""
        return ProcessState(self.restorable | {"deterministic algorithms": _determinism()}, self.lasting)

    def differences(self, later: "ProcessState") -> list[str]:
        before = self.restorable | self.lasting
        after = later.restorable | later.lasting
        return [f"{name}: {value} became {after[name]}" for name, value in before.items() if after[name] != value]

    def is_restorable(self) -> bool:
        """Tell whether the process can still return to this state."""
        return ProcessState.current().lasting == self.lasting
