"""A verdict is what is concluded about one case."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

# Noise alone seldom moves a case this far: it is the threshold for files that have no noise estimate at all.
LARGE_SLOWDOWN = 1.5


class Kind(Enum):
    """The values are the words that reports and files use, in the order in which reports count them."""

    SLOWER = "slower"
    FAILED = "failed"
    ACCEPTED = "accepted"
    FASTER = "faster"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    ADDED = "added"
    REMOVED = "removed"
    UNSUPPORTED = "unsupported"


class Reason(Enum):
    """A reason says why a case has its kind of verdict. An accepted case keeps its reason. Files store the values."""

    MEASURED = "measured"  # The times decided it.

    NOISY = "noisy"  # The stored runs are too noisy to decide it.
    TOO_FEW_PAIRS = "too_few_pairs"  # The time for measuring it side by side ran out.
    BUSY = "busy"  # Other programs took a notable share of its time.
    NEAR_THRESHOLD = "near_threshold"  # The interval is narrow, and holds the threshold.
    ONE_PROCESS = "one_process"  # A side has a single process, so the noise is unknown.
    FOREIGN = "foreign"  # Another tool timed it, so the noise is unknown.
    RECOVERING = "recovering"  # The case was slower lately, but not in the last run.
    INPUTS_DIFFER = "inputs_differ"  # Both sides have a time, but for different work.
    CONFIRMATION_BROKE = "confirmation_broke"  # The gate could not measure this undecided suspect again.

    FAILS = "fails"  # The case crashed, hung or gave a wrong result in the new run.
    NOW_UNSUPPORTED = "now_unsupported"  # The base measured it, and the new build says that it lacks the feature.
    NOW_SKIPPED = "now_skipped"  # The base measured it, and the new run's machine could not.
    NOT_REACHED = "not_reached"  # The new run ended before its turn, or lacks its shard.
    BASE_NOT_REACHED = "base_not_reached"  # The new run measured it, but the base ended early or lacks its shard.
    NO_PAST_HERE = "no_past_here"  # The case's shard ran under other conditions than in the history.
    NEVER_RAN = "never_ran"  # Neither side has a time for it.
    ONLY_IN_BASE = "only_in_base"  # The new run did not select it.
    ONLY_IN_NEW = "only_in_new"  # The base did not select it, or could not run it.


class MetricKind(Enum):
    WORSE = "worse"
    BETTER = "better"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class MetricVerdict:
    """The verdict on one metric of a case. A value is None for a side that did not measure it."""

    kind: MetricKind
    ratio: float | None = None  # The new value over the base value.
    base: float | None = None
    new: float | None = None
    low: float | None = None  # With `high`, it bounds the ratio's confidence interval. An exact metric has none.
    high: float | None = None
    threshold: float | None = None
    enforced: bool = False  # --metric-threshold names it, so it counts towards the exit status.
    accepted_by: str = ""
    baseline: str = ""  # The base value is that of this build.


@dataclass(frozen=True, slots=True)
class Verdict:
    """A figure is None where the evidence does not give it."""

    id: str
    kind: Kind
    reason: Reason
    ratio: float | None = None  # The new time over the base time.
    low: float | None = None  # With `high`, it bounds the ratio's confidence interval.
    high: float | None = None
    threshold: float | None = None  # The smallest change that matters, as a share.
    base_seconds: float | None = None
    new_seconds: float | None = None
    processes: int | None = None
    note: str = ""  # A note is for people, and nothing may depend on its wording.
    since: str = ""  # In a history, the slowdown began in this run.
    baseline: str = ""  # The build that it was set against, or the last that ran a case which no longer runs.
    accepted_by: str = ""  # The place of the entry that accepted it.
    intermittent: bool = False  # Only some calls changed, so the ratio and the times follow the mean.
    on_wall_time: bool = False  # Device time cannot judge this CUDA case.
    by_reference: bool = False  # The ratio comes from each side's ratio to a reference build.
    foreign: bool = False  # Another tool timed it, so bagbench cannot measure it again.
    metrics: Mapping[str, MetricVerdict] = field(default_factory=dict)  # Only a case that was compared has any.

    @property
    def ran(self) -> bool:
        """Tell whether either side tried it."""
        return self.reason is not Reason.NEVER_RAN

    @property
    def apparent_ratio(self) -> float | None:
        """Return the ratio, or what the two times suggest where they could not be compared fairly."""
        if self.ratio is None and self.base_seconds and self.new_seconds:
            return self.new_seconds / self.base_seconds
        return self.ratio
