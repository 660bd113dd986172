"""An environment describes the machine and the build that a run was measured on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from bagbench.units import plural

_PLAIN_KINDS: dict[object, tuple[type, ...]] = {str | None: (str,), int | None: (int,), float | None: (int, float)}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str = ""
    memory: int = 0  # The unit is bytes.
    uuid: str = ""


@dataclass(frozen=True)
class CopyBandwidth:
    """How fast one device copies memory with this many threads, counting bytes read and written."""

    device: str
    threads: int
    gb_per_second: float | None  # None means that the buffers did not fit.
    cache_bytes: int


@dataclass(frozen=True)
class Environment:
    """A field is None or empty where the file that it came from does not tell."""

    cpu: str | None = None
    cores: int | None = None
    cpu_quota: float | None = None  # A container allows this many cores' worth of time.
    memory: int | None = None  # The unit is bytes.
    system: str | None = None
    host: str | None = None
    gpus: tuple[Gpu, ...] = ()  # A run without CUDA cases lists none.
    driver: str | None = None
    gpu_states: tuple[Any, ...] = ()  # Each GPU's clocks, temperature and throttling are read once a pass.
    copy_bandwidth: tuple[CopyBandwidth, ...] = ()
    torch: str | None = None
    torch_commit: str | None = None
    torch_config: str | None = None
    torch_libraries: str | None = None  # A digest of their names and sizes, to tell builds of one commit apart.
    cpu_capability: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    numpy: str | None = None
    python: str | None = None
    python_build: str | None = None
    executable: str | None = None
    build: str | None = None  # The build as the user typed it.
    variables: Mapping[str, str] = field(default_factory=dict)  # Only those that affect speed are recorded.
    unknown: Mapping[str, Any] = field(default_factory=dict)  # A later release's keys are kept when a run is copied.

    @property
    def processor(self) -> str | None:
        if self.cpu and self.cores:
            return f"{self.cpu}, {plural(self.cores, 'core')}"
        return self.cpu

    @property
    def gpu_models(self) -> str | None:
        return ", ".join(self.gpu_names) or None

    @property
    def hardware(self) -> str | None:
        """Describe it for display.

        Compare machines with `has_hardware_of`, since a run may not have asked for the GPUs.
        """
        return ", ".join([self.processor, *self.gpu_names]) if self.processor else None

    def has_hardware_of(self, other: "Environment") -> bool:
        """A run without CUDA cases lists no GPUs, and so fits a run of the same processor with any."""
        same_gpus = not self.gpus or not other.gpus or self.gpu_models == other.gpu_models
        return self.processor == other.processor and same_gpus

    @property
    def identity(self) -> tuple[str | None, ...]:
        """Say what the build is, wherever it lies. Python's patch releases come unasked, and leave it the same."""
        python = ".".join(str(self.python).split(".")[:2])
        return self.torch, self.torch_commit, self.torch_libraries, self.cuda, self.rocm, python

    @property
    def gpu_names(self) -> list[str]:
        return list(dict.fromkeys(gpu.name for gpu in self.gpus))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Environment":
        """Read a stored environment. Raise TypeError or AttributeError if a value is of the wrong kind."""
        kinds = {member.name: member.type for member in fields(cls) if member.name != "unknown"}
        known = {name: value for name, value in stored.items() if name in kinds and value is not None}
        for name, value in known.items():
            kind = _PLAIN_KINDS.get(kinds[name])
            if kind and not isinstance(value, kind):
                raise TypeError(f"its environment's {name} is {value!r}")
        nested: dict[str, Any] = {
            "gpus": tuple(_record(Gpu, gpu) for gpu in known.get("gpus", ())),
            "copy_bandwidth": tuple(_record(CopyBandwidth, copy) for copy in known.get("copy_bandwidth", ())),
            "gpu_states": tuple(known.get("gpu_states", ())),
            "variables": {name: str(value) for name, value in known.get("variables", {}).items()},
            "unknown": {name: value for name, value in stored.items() if name not in kinds},
        }
        return cls(**known | nested)

    def to_json(self) -> dict[str, Any]:
        stored = asdict(self)
        return {**stored.pop("unknown"), **stored}


def _record(kind: type[Gpu] | type[CopyBandwidth], stored: Mapping[str, Any]) -> Any:
    return kind(**{member.name: stored[member.name] for member in fields(kind) if member.name in stored})
