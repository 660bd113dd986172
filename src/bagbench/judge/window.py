"""Judges what needs no statistics in a history: the cases that have no ratio, and the exact metrics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from bagbench.judge.metrics import exact_verdict
from bagbench.judge.snapshots import Snapshot
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.untimed import untimed_verdict
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind, MetricVerdict, Reason, Verdict


def _last_to_measure(snapshots: Sequence[Snapshot], case_id: str) -> Snapshot | None:
    for snapshot in reversed(snapshots):
        outcome = snapshot.outcomes.get(case_id)
        if outcome and outcome.status == "measured":
            return snapshot
    return None


class HistoryWindow:
    """The last run of a series, and the `size` runs before it."""

    def __init__(self, snapshots: Sequence[Snapshot], size: int) -> None:
        self.last = snapshots[-1]
        self.past = snapshots[-1 - size : -1]
        self._whole_past = snapshots[:-1]

    @cached_property
    def expected(self) -> dict[str, Outcome]:
        """Return the cases of the last whole run of this sweep, and of the runs after it. A folder may mix sweeps."""
        last = self.last.run
        # A merged run that lacks shards may follow nights that were kept shard by shard.
        may_lack_shards = last.partial and last.shard is None
        expected: dict[str, Outcome] = {}
        for snapshot in reversed(self.past):
            if snapshot.run.sweep != last.sweep:
                continue
            is_same_shard = snapshot.run.shard == last.shard
            if is_same_shard or may_lack_shards:
                expected = snapshot.outcomes | expected
            if is_same_shard and not snapshot.run.partial:
                break
        return expected

    def untimed_verdict(self, case_id: str) -> Verdict:
        """The base is the last run in the window that measured the case, so a lost case counts on later nights too."""
        new = self.last.outcomes.get(case_id)
        measured_in = _last_to_measure(self.past, case_id)
        base = measured_in.outcomes[case_id] if measured_in else self.expected.get(case_id)
        if base is None and new and new.status != "measured":
            base = new  # A case that did not run is not an added one, even without a past.
        verdict = untimed_verdict(base, new, new_is_partial=self.last.run.partial)
        if new and verdict.kind is Kind.FAILED:
            verdict = replace(verdict, note=new.reason)
            measured_in = _last_to_measure(self._whole_past, case_id)
        if measured_in is None:
            return verdict
        if verdict.reason is Reason.INPUTS_DIFFER:
            verdict = replace(verdict, base_seconds=measured_in.median(case_id), new_seconds=self.last.median(case_id))
        return replace(verdict, baseline=measured_in.build)

    def exact_verdict(self, name: str, new: Outcome, thresholds: Thresholds) -> MetricVerdict:
        """An exact metric's baseline is its lowest value in the window, so a rise does not pass by lasting.

        As for a time, the baseline's build is the last one at that level.
        """
        past: list[tuple[str, float]] = []
        for snapshot in self.past:
            outcome = snapshot.outcomes.get(new.case.id)
            if outcome and name in outcome.exact and new.has_inputs_of(outcome):
                past.append((snapshot.build, outcome.exact[name]))
        if not past:
            return exact_verdict(name, None, new.exact.get(name), thresholds, baseline="")
        lowest = min(value for _, value in past)
        top_of_level = lowest * (1 + thresholds.of_metric(name))
        builds_at_level = [build for build, value in past if value <= top_of_level]
        return exact_verdict(name, lowest, new.exact.get(name), thresholds, builds_at_level[-1])
