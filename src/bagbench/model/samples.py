"""The records that measuring yields."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bagbench.model.case import Case
from bagbench.model.metric import EXCHANGE_TIME, LOOKUP_TIME, WALL

Status = Literal["measured", "failed", "unsupported", "skipped", "pending"]
# A case that was skipped for one of these reasons was expected to run, so its evidence is missing.
GPU_IS_FULL = "the GPU ran out of memory"
GPU_IS_TAKEN = "another process has the GPU to itself"

_NOT_REACHED = "the run ended before its turn"


@dataclass(slots=True)
class Replicate:
    """A replicate is one process's samples of a case, in seconds per call and in the order taken."""

    process: int
    samples: list[float]
    yardsticks: dict[str, float] = field(default_factory=dict)
    cuda: dict[str, Any] = field(default_factory=dict)  # docs/formats.md lists the keys.
    preempted: float = 0.0  # The worker was kept from its core for this share of the time.
    unevenness: float | None = None  # Some stored runs have this key, which is kept and never read.
    metrics: dict[str, list[float]] = field(default_factory=dict)  # Each timed metric has samples of its own.
    taken_off: float = 0.0  # The share of the time that was preempted, and has been taken off the samples.
    limits: Sequence[float] = ()  # For each sample, the time of the case's least work in the turn that followed it.


@dataclass
class Outcome:
    """An outcome is all that is known of one case on one side."""

    case: Case
    status: Status = "pending"
    reason: str = _NOT_REACHED
    digest: str | None = None
    lookups: int | None = None
    bytes: int | None = None
    calls_per_sample: int = 1
    replicates: list[Replicate] = field(default_factory=list)
    shard: int | None = None  # Only a merged run tells it.
    exact: dict[str, float] = field(default_factory=dict)  # The value of each exact metric.
    code: dict[str, str] = field(default_factory=dict)  # The digest of each user's function's file.
    is_checked: bool = True  # A user's benchmark without a reference result is not.
    partner: str | None = None  # The id of its counterpart on the other side, where that differs.
    family: str | None = None  # The cases of a run that share this name were measured in alternation.
    ids_from: str | None = None  # The name of the file that its inputs came from, for people.
    why_no_limit: str = ""  # A limit was asked for, and this kept the case from having one.

    @property
    def is_foreign(self) -> bool:
        """Tell whether another tool measured it, in one process. Such a case has a name in place of axes."""
        return self.case.is_foreign

    @property
    def lacked_gpu(self) -> bool:
        return self.status == "skipped" and self.reason in (GPU_IS_FULL, GPU_IS_TAKEN)

    def has_inputs_of(self, other: "Outcome") -> bool:
        """A user's inputs have no digest. If the user has changed an axis's default, the same id means other work."""
        if self.case.is_users_own and self.case.differs_from(other.case):
            return False
        return self.digest == other.digest

    @property
    def samples(self) -> list[float]:
        return [sample for replicate in self.replicates for sample in replicate.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float | None:
        """Return half the range of the processes' medians, as a share of the median."""
        medians = [statistics.median(replicate.samples) for replicate in self.replicates]
        return (max(medians) - min(medians)) / 2 / self.median if len(medians) > 1 else None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.samples)

    @property
    def limit(self) -> float | None:
        """Return the least time that the machine needs for a call, at the speed that it had for the median sample.

        That speed changes from moment to moment, so each sample is set against its own turn of the least work. The
        result always lies among the least work's times, whatever the samples are.
        """
        multiples = [
            sample / limit
            for replicate in self.replicates
            for sample, limit in zip(replicate.samples, replicate.limits, strict=False)
        ]
        if self.why_no_limit or not multiples:
            return None
        return self.median / statistics.median(multiples)

    def _mostly(self, key: str) -> bool:
        """Tell whether most replicates have this CUDA flag, which is a bool or a share of their samples."""
        return sum(replicate.cuda.get(key, 0) for replicate in self.replicates) > len(self.replicates) / 2

    @property
    def needs_wall_time(self) -> bool:
        """CUDA events cannot tell the time of a call that waits for the device, or gives their stream no work."""
        return self.case.on_cuda and any(map(self._mostly, ("launch_gaps", "no_device_work", "other_streams")))

    def has(self, metric: str) -> bool:
        if metric in self.exact:
            return True
        return bool(self.replicates) and all(metric in replicate.metrics for replicate in self.replicates)

    def on_metric(self, metric: str) -> "Outcome":
        """Return the same outcome with a timed metric's samples in place of the times, wherever it has them."""
        replicates = [
            replace(replicate, samples=replicate.metrics.get(metric, replicate.samples))
            for replicate in self.replicates
        ]
        return replace(self, replicates=replicates)

    def on_wall_clock(self) -> "Outcome":
        return self.on_metric(WALL.name)

    def figures(self) -> dict[str, Any]:
        """Return the figures derived from the samples, under the names that files and tables use."""
        median = self.median
        figures: dict[str, Any] = {
            "spread": self.spread,
            "lookups_per_second": None if self.lookups is None else self.lookups / median,
            "gb_per_second": None if self.bytes is None else self.bytes / median / 1e9,
        }
        if on_gpu := [replicate.cuda for replicate in self.replicates if replicate.cuda]:
            figures["wall_seconds"] = statistics.median(cuda["wall"] for cuda in on_gpu)
            figures["launch_gaps"] = self._mostly("launch_gaps")
            figures["judged_on"] = "wall" if self.needs_wall_time else "device"
        for name in filter(self.has, (LOOKUP_TIME.name, EXCHANGE_TIME.name)):
            figures[name] = self.on_metric(name).median
        if limit := self.limit:
            figures["limit_seconds"] = limit
        return figures | self.exact

    def forget(self, process: int) -> None:
        """Drop the replicate of a process that ended before it could check its results."""
        self.replicates = [replicate for replicate in self.replicates if replicate.process != process]
        if not self.replicates:
            self.status = "pending"
            self.reason = _NOT_REACHED

    def give_up(self, status: Status, reason: str) -> None:
        """A case that goes wrong keeps no time, not even from earlier processes."""
        self.status = status
        self.reason = reason
        self.replicates = []
        self.exact = {}
