"""A comparison joins two runs on their cases and judges them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bagbench.judge import notes, references, run_warnings
from bagbench.judge.changes import Change, measure_changes, on_new_ids
from bagbench.judge.estimating import are_paired, yardsticks_by_shard
from bagbench.judge.health import MachineChange, machine_change
from bagbench.judge.metrics import judge_metrics
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.untimed import comparable_ids, untimed_verdict
from bagbench.judge.verdict_table import to_frame
from bagbench.judge.verdict_warnings import about_verdicts
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.verdict import Kind, MetricVerdict, Reason, Verdict
from bagbench.units import plural


@dataclass(frozen=True)
class Comparison:
    base: Run
    new: Run
    thresholds: Thresholds

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", on_new_ids(self.base, self.new))

    @property
    def is_of_variants(self) -> bool:
        """Tell whether the sides were measured as a pair, with their own values of some axes."""
        return self.paired and bool(self.base.overrides or self.new.overrides)

    @property
    def paired(self) -> bool:
        return are_paired(self.base, self.new)

    @property
    def foreign(self) -> bool:
        """Tell whether a whole run is another tool's. A run of ours can hold single cases that are."""
        return self.base.method is None or self.new.method is None

    @property
    def shares_a_yardstick(self) -> bool:
        return bool(yardsticks_by_shard(self.base, self.new)[None, None])

    @cached_property
    def cases(self) -> dict[str, Case]:
        """An id leaves out the axes that stand at their defaults, so it joins runs with and without an axis."""
        outcomes = self.new.outcomes | self.base.outcomes | self.new.outcomes  # The new run's order and cases win.
        return {case_id: outcome.case for case_id, outcome in outcomes.items()}

    @cached_property
    def _changes(self) -> dict[str, Change]:
        return measure_changes(self.base, self.new, comparable_ids(self.base, self.new), self.thresholds)

    @cached_property
    def _metrics(self) -> Mapping[str, dict[str, MetricVerdict]]:
        return judge_metrics(self.base, self.new, list(self._changes), self.thresholds)

    def _reason(self, change: Change) -> Reason:
        if change.kind is not Kind.INCONCLUSIVE:
            return Reason.MEASURED
        if change.foreign:
            return Reason.FOREIGN
        if change.was_busy:
            return Reason.BUSY
        if change.low is None or change.high is None:
            return Reason.TOO_FEW_PAIRS if self.paired else Reason.ONE_PROCESS
        if change.high < change.low * (1 + change.threshold):
            return Reason.NEAR_THRESHOLD
        return Reason.TOO_FEW_PAIRS if self.paired else Reason.NOISY

    def _timed(self, case_id: str) -> Verdict:
        change = self._changes[case_id]
        kind = change.kind
        reason = self._reason(change)
        return Verdict(
            case_id,
            kind,
            reason,
            ratio=change.ratio,
            low=change.low,
            high=change.high,
            threshold=change.threshold,
            base_seconds=change.base_seconds,
            new_seconds=change.new_seconds,
            processes=change.processes,
            note=notes.joined(
                notes.why_undecided(reason), notes.how_timed(kind, change.intermittent, change.on_wall_time)
            ),
            baseline=self.base.environment.torch or "",
            intermittent=change.intermittent,
            on_wall_time=change.on_wall_time,
            by_reference=change.reference_seconds is not None,
            foreign=change.foreign,
            metrics=self._metrics.get(case_id, {}),
        )

    def _untimed(self, case_id: str) -> Verdict:
        base = self.base.outcomes.get(case_id)
        new = self.new.outcomes.get(case_id)
        verdict = untimed_verdict(
            base,
            new,
            base_is_partial=self.base.partial,
            new_is_partial=self.new.partial,
            of_variants=self.is_of_variants,
        )
        if base and base.status == "measured":
            verdict = replace(verdict, baseline=self.base.environment.torch or "")
        if base and new and verdict.reason is Reason.INPUTS_DIFFER:
            verdict = replace(verdict, base_seconds=base.median, new_seconds=new.median)
        return verdict

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """Return a verdict for each case in either run."""
        return [self._timed(case_id) if case_id in self._changes else self._untimed(case_id) for case_id in self.cases]

    @cached_property
    def frame(self) -> pd.DataFrame:
        return to_frame(self.verdicts, self.cases)

    @property
    def compared(self) -> pd.DataFrame:
        return self.frame[self.frame["ratio"].notna()]

    @cached_property
    def machine_change(self) -> MachineChange | None:
        seconds = [change.reference_seconds for change in self._changes.values() if change.reference_seconds]
        return machine_change(np.log(seconds).T) if seconds else None

    def undecided(self) -> list[Case]:
        """Return the cases that more pairs could still decide or size."""
        return [self.cases[case_id] for case_id, change in self._changes.items() if not change.settled]

    def _on_unlike_hardware(self) -> Iterator[str]:
        """Two merged runs can list the same machines, and still have swapped them."""
        if not (self.base.shard_environments or self.new.shard_environments):
            return
        moved = 0
        for case_id in self._changes:
            before = self.base.environment_of(self.base.outcomes[case_id])
            after = self.new.environment_of(self.new.outcomes[case_id])
            if not before.has_hardware_of(after):
                moved += 1
        if moved:
            yield f"{plural(moved, 'case')} ran on other hardware than in the base run."

    def _about_load(self) -> Iterator[str]:
        base = run_warnings.loads_of(self.base.outcomes.values())
        new = run_warnings.loads_of(self.new.outcomes.values())
        if self.paired:
            yield from run_warnings.about_load(base + new)
        else:
            yield from run_warnings.about_load(base, " in the base run")
            yield from run_warnings.about_load(new, " in the new run")

    def _about_coverage(self) -> Iterator[str]:
        shard = self.new.shard
        if shard and shard.count > 1 and shard != self.base.shard:
            yield f"The new run is only shard {shard.index}/{shard.count}. Give the folder of all its shards."
        if self.base.outcomes.keys().isdisjoint(self.new.outcomes):
            yield "The runs have no measured case in common. Give two runs of one sweep, made by one tool."
        elif not self._changes:
            yield "The runs have no measured case in common."

    @cached_property
    def warnings(self) -> list[str]:
        return [
            *run_warnings.about_runs(self.base, self.new, self.paired, self.thresholds),
            *self._about_load(),
            *references.about_unshared(self.base, self.new),
            *references.about_gaps(self.new),
            *self._on_unlike_hardware(),
            *run_warnings.about_code([] if self.is_of_variants else [self.base.outcomes], self.new.outcomes),
            *run_warnings.about_unchecked([*self.base.outcomes.values(), *self.new.outcomes.values()]),
            *about_verdicts(self.verdicts, self.cases, self.thresholds, self.is_of_variants),
            *self._about_coverage(),
        ]
