"""What `bagbench run`, pytest and `bagbench.run` ask for. `workflows/run.py` carries it out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

RESULTS_FOLDER = Path("results")


@dataclass(frozen=True)
class ChosenSettings:
    """The fields of `Settings` as the user chose them. None leaves a setting to the sweep or to its default."""

    processes: int | None = None
    max_time: float | None = None
    min_rounds: int | None = None
    min_time: float | None = None
    timeout: float | None = None
    allocator: str | None = None
    pin: bool = Settings.pin
    limit: bool = Settings.limit

    def completed(self, sweep: Sweep | None = None) -> Settings:
        chosen = asdict(self)
        if self.allocator is None and sweep and sweep.step and sweep.step.seconds:
            chosen["allocator"] = "steady"  # A step's own time includes page faults, so its tables' times must too.
        return Settings.choose(sweep.processes if sweep else None, **chosen)


@dataclass(frozen=True)
class RunRequest:
    sweep: Sweep
    settings: ChosenSettings = field(default_factory=ChosenSettings)
    variant: Variant = field(default_factory=Variant)
    references: Sequence[Variant] = ()
    out: Path | None = None  # The file for the run.
    folder: Path | None = None  # Without `out`, the run gets a new name here. Without either, it is not stored.
