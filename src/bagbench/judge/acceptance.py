"""Decides which verdicts the entries of accepted.toml cover."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bagbench.judge import notes
from bagbench.judge.rises import Rise, rise_in_metric, rise_in_time
from bagbench.judge.versions import Build, Order, compare_builds, sort_by_build
from bagbench.model.case import Case
from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, MetricVerdict, Reason, Verdict
from bagbench.units import format_bytes, format_share


@dataclass(frozen=True)
class Acceptance:
    place: str  # The file and line of the entry.
    reason: str
    cases: Callable[[str], bool] | None = None
    where: Callable[[Case], bool] | None = None
    up_to: float | None = None
    build: str | None = None  # The first build that has the change.
    failing: bool = False
    metric: str | None = None  # `up_to` then applies to this metric, and not to the time.
    up_to_bytes: float | None = None  # A size can bound a rise from zero, which no share can.

    def selects(self, case: Case) -> bool:
        return (not self.cases or self.cases(case.id)) and (not self.where or self.where(case))

    def allows(self, rise: Rise | None) -> bool:
        """A rise is accepted until it is clearly larger than the entry allows, or looks much larger."""
        if rise is None:
            return False
        if self.up_to_bytes is not None:
            return rise.amount <= self.up_to_bytes
        if self.up_to is None:
            return False
        largest_ratio = 1 + self.up_to
        return rise.least_ratio <= largest_ratio and rise.ratio < LARGE_SLOWDOWN * largest_ratio


@dataclass(frozen=True)
class AcceptedChanges:
    entries: Sequence[Acceptance]
    cases: Mapping[str, Case]
    tested: Build
    known: Sequence[Build] = ()  # The dates of these stored runs' builds put source builds in order.

    @cached_property
    def _first_runs(self) -> dict[str, Build]:
        """Return each build as its first run recorded it, by name."""
        in_order = sort_by_build([*self.known, self.tested], lambda build: build)
        return {build.name: build for build in reversed(in_order)}

    def _build(self, name: str) -> Build:
        return self._first_runs.get(name, Build(name))

    def _has_arrived(self, entry: Acceptance) -> bool:
        """A change that a later build brings cannot explain what this one does."""
        return not entry.build or compare_builds(self._build(entry.build), self.tested) in (Order.EARLIER, Order.SAME)

    def _has_lapsed(self, entry: Acceptance, baseline: str) -> bool:
        """Once the baseline itself holds the change, whatever is worse than the baseline is a new regression."""
        if not (entry.build and baseline):
            return False
        return compare_builds(self._build(baseline), self._build(entry.build)) is not Order.EARLIER

    def _in_force(self, case_id: str, metric: str | None, baselines: Sequence[str]) -> Iterator[Acceptance]:
        """Yield the entries that apply to one metric of a case, or to its time if `metric` is None."""
        for entry in self.entries:
            if entry.metric != metric or not entry.selects(self.cases[case_id]):
                continue
            if self._has_arrived(entry) and not any(self._has_lapsed(entry, baseline) for baseline in baselines):
                yield entry

    def _apply_to_time(self, verdict: Verdict, earlier: Sequence[Verdict]) -> Verdict:
        baselines = [judged.baseline for judged in (verdict, *earlier)]
        is_failing = verdict.kind is Kind.FAILED or verdict.reason is Reason.NOW_UNSUPPORTED
        for entry in self._in_force(verdict.id, None, baselines):
            accepts = entry.failing if is_failing else entry.allows(rise_in_time(verdict))
            if accepts:
                timing = notes.how_timed(Kind.ACCEPTED, verdict.intermittent, verdict.on_wall_time)
                note = notes.joined(entry.reason, timing)
                return replace(verdict, kind=Kind.ACCEPTED, note=note, accepted_by=entry.place)
        return verdict

    def _apply_to_metric(self, name: str, verdict: Verdict, earlier: Sequence[Verdict]) -> MetricVerdict:
        baselines = [judged.metrics[name].baseline for judged in (verdict, *earlier) if name in judged.metrics]
        metric_verdict = verdict.metrics[name]
        for entry in self._in_force(verdict.id, name, baselines):
            if entry.allows(rise_in_metric(metric_verdict)):
                return replace(metric_verdict, accepted_by=entry.place)
        return metric_verdict

    def apply(self, verdict: Verdict, *earlier: Verdict) -> Verdict:
        """An entry must also be in force for the `earlier` verdicts on the case, whose baselines may be later."""
        metrics = {name: self._apply_to_metric(name, verdict, earlier) for name in verdict.metrics}
        return replace(self._apply_to_time(verdict, earlier), metrics=metrics)

    def _why_unused(self, entry: Acceptance, verdicts: Sequence[Verdict]) -> str:
        if not self._has_arrived(entry):
            return f": its build, {entry.build}, is not known to be {self.tested.name} or an earlier one"
        selected = [verdict for verdict in verdicts if entry.selects(self.cases[verdict.id])]
        judged: Sequence[Verdict | MetricVerdict] = selected
        if entry.metric:
            judged = [verdict.metrics[entry.metric] for verdict in selected if entry.metric in verdict.metrics]
        if judged and all(self._has_lapsed(entry, verdict.baseline) for verdict in judged):
            return f": it has lapsed, since the baseline does not precede its build, {entry.build}"
        if entry.up_to_bytes is not None:
            return f" (it allows {format_bytes(entry.up_to_bytes)} more)"
        if any(isinstance(verdict, MetricVerdict) and verdict.base == 0 and verdict.new for verdict in judged):
            return ': a rise from zero has no percentage, so give a size, such as up_to = "64 kB"'
        return f" (it allows {format_share(entry.up_to)})" if entry.up_to else ""

    def unused(self, verdicts: Sequence[Verdict]) -> Iterator[str]:
        """Yield a warning for each entry that accepted none of these verdicts."""
        used = {verdict.accepted_by for verdict in verdicts}
        used |= {metric.accepted_by for verdict in verdicts for metric in verdict.metrics.values()}
        for entry in self.entries:
            if entry.place not in used:
                yield f"{entry.place} accepted nothing in this run{self._why_unused(entry, verdicts)}."
