"""A stopping rule is told the measurements so far, and answers what the next pass takes, if there is one."""

import statistics
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bagbench.engine.schedule import Quota
from bagbench.model.settings import Settings


class Cost(NamedTuple):
    """A cost holds the seconds that a group took in its latest pass."""

    charged: float = 0.0  # Building, warming up and the turns took this long.
    turns: float = 0.0
    one_turn: float = 0.0  # In one turn, every subject takes a sample.
    checks: float = 0.0

    @property
    def setup(self) -> float:
        return self.charged - self.turns


@dataclass(frozen=True)
class Measurements:
    """What the engine has seen so far. The samples themselves are in the runs, which fill up as it works."""

    passes: int  # The passes that have ended.
    live_ids: Sequence[str]
    costs: Mapping[str, Cost]  # The keys are the ids of groups.
    startup_seconds: float  # Fresh workers have cost a pass this much, on average.

    def seconds_to_hold(self, ids: Collection[str], with_checks: bool = True) -> float:
        """Estimate how long these groups take. One that has not been held yet is taken to be like the others."""
        known = {
            group_id: cost.charged + cost.checks if with_checks else cost.charged
            for group_id, cost in self.costs.items()
        }
        usual = statistics.fmean(known.values()) if known else 0.0
        return sum(known.get(group_id, usual) for group_id in ids)

    def seconds_for_pass(self, ids: Collection[str]) -> float:
        """Estimate a later pass over these groups. Only the first has the long checks."""
        return self.startup_seconds + self.seconds_to_hold(ids, with_checks=self.passes > 1)


class Progress(NamedTuple):
    activity: str
    seconds_left: float
    bound: str = "about"  # The words that come before the time.


class StoppingRule(Protocol):
    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        """Give a quota to each group of the next pass. Without any, the measuring ends."""
        ...

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        """Report how things stand while the `pending` groups of this pass are still to come."""
        ...


@dataclass(frozen=True)
class FixedPasses:
    """Measure every live case for as long, and in as many processes, as the settings say."""

    settings: Settings
    activity: str = ""

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        if seen.passes >= self.settings.processes:
            return {}
        return dict.fromkeys(seen.live_ids, Quota.of_process(self.settings, seen.passes))

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        later_passes = self.settings.processes - seen.passes - 1
        seconds = seen.seconds_to_hold(pending) + later_passes * seen.seconds_for_pass(seen.live_ids)
        return Progress(f"{self.activity}, process {seen.passes + 1} of {self.settings.processes}", seconds)


@dataclass(frozen=True)
class UntilDeadline:
    """Measure every live case in as many passes as end before the deadline, and at least `fewest_passes`."""

    deadline: float  # The deadline is a reading of time.monotonic().
    fewest_passes: int
    quota: Quota
    activity: str = ""

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        end = time.monotonic() + seen.seconds_for_pass(seen.live_ids)
        if seen.passes >= self.fewest_passes and end >= self.deadline:
            return {}
        return dict.fromkeys(seen.live_ids, self.quota)

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        return Progress(self.activity, self.deadline - time.monotonic())
