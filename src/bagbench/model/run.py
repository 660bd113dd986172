"""A run is the result of measuring one sweep on one build."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from bagbench.errors import InputError
from bagbench.model.environment import Environment
from bagbench.model.samples import Outcome, Status
from bagbench.model.step import ModelStep
from bagbench.model.sweep import Shard, Sweep


class NotARun(InputError):
    """The file is sound, but of some other kind."""


def now() -> str:
    return datetime.now(timezone.utc).isoformat()


@dataclass
class Run:
    outcomes: dict[str, Outcome]  # The keys are case ids.
    sweep: str = ""
    environment: Environment = field(default_factory=Environment)
    settings: dict[str, Any] = field(default_factory=dict)
    method: int | None = None  # Another tool's file has none.
    partial: bool = False
    pairing: str | None = None  # The two sides of one `ab` share it.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    started: str = field(default_factory=now)
    machine_info: dict[str, Any] = field(default_factory=dict)
    commit_info: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None
    source: str = ""  # The sweep as the user typed it.
    side: str | None = None  # In `ab`, it is "base" or "new".
    shard: Shard | None = None
    shard_environments: dict[int, Environment] = field(default_factory=dict)  # Only a merged run has them.
    label: str = ""  # Reports call its side of a comparison this.
    overrides: tuple[str, ...] = ()  # The AXIS=VALUE words that its side applied to the sweep.
    parts: tuple[Path, ...] = ()  # Shards that were merged as they were read. `path` is then their folder.
    references: "tuple[Run, ...]" = ()  # The fixed builds that took turns with it, in the same passes.
    step: ModelStep | None = None  # The model that its sweep describes.

    @classmethod
    def planned(cls, sweep: Sweep) -> "Run":
        """Return the run as if every case were measured, so that a view of it can be refused beforehand."""
        return cls({case.id: Outcome(case, "measured") for case in sweep.cases}, source=sweep.source)

    @property
    def files(self) -> list[Path]:
        """Return the files that it was read from, which no output may replace."""
        return list(self.parts or filter(None, [self.path]))

    @property
    def key(self) -> tuple[str, str]:
        """Return a key that all copies of one run share. Another tool's undated file is known only by its place."""
        return self.id, self.started or str(self.path and self.path.resolve())

    def environment_of(self, outcome: Outcome) -> Environment:
        return self.environment if outcome.shard is None else self.shard_environments[outcome.shard]

    def lacks_device_of(self, outcome: Outcome) -> bool:
        """Tell whether the case was skipped because this machine has no such GPU."""
        case = outcome.case
        gpus = self.environment_of(outcome).gpus
        return outcome.status == "skipped" and case.on_cuda and int(case["device"].partition(":")[2] or 0) >= len(gpus)

    def having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.status == status]
