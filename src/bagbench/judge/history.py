"""Judges the last run of a series against each case's own past."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bagbench.judge.health import MachineChange, machine_change
from bagbench.judge.metrics import applies, exact_verdict, timed_verdict
from bagbench.judge.notes import how_timed, joined, why_undecided
from bagbench.judge.run_warnings import about_code, about_load, about_unchecked
from bagbench.judge.series import Series
from bagbench.judge.snapshots import COLUMNS, Snapshot
from bagbench.judge.thresholds import DEFAULT_WINDOW, Thresholds
from bagbench.judge.untimed import untimed_verdict
from bagbench.judge.verdict_table import to_frame
from bagbench.judge.verdict_warnings import about_verdicts
from bagbench.model.case import Case
from bagbench.model.metric import METRICS, PEAK_MEMORY, TIMED_METRICS
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind, MetricVerdict, Reason, Verdict
from bagbench.stats.baselines import ChangePoint
from bagbench.stats.chains import Chain, chain_of, follow_chain
from bagbench.stats.groups import Floats
from bagbench.stats.intervals import ERROR_RATE, half_width, judge
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import Estimate
from bagbench.stats.run_levels import Runs
from bagbench.stats.stored import DRIFT_PER_NOISE, LEAST_DRIFT, shift_from_turns
from bagbench.stats.trends import Trend

_TABLE_DOF = 60.0  # The noise of a case comes from all its runs and their processes, and so is well known.


def _median_in(snapshot: Snapshot, case_id: str) -> float:
    return float(snapshot.figures[snapshot.measured.index(case_id), COLUMNS.index("median")])


def _last_to_measure(snapshots: list[Snapshot], case_id: str) -> Snapshot | None:
    having = (shot for shot in reversed(snapshots) if case_id in shot.outcomes)
    return next((shot for shot in having if shot.outcomes[case_id].status == "measured"), None)


class History:
    def __init__(self, series: Series, thresholds: Thresholds, window: int = DEFAULT_WINDOW) -> None:
        self.series = series
        self.thresholds = thresholds
        self.window = window
        self.last = series.snapshots[-1]

    def rows_of(self, case_id: str) -> NDArray[np.intp]:
        """Return the runs that have the case. A trend counts only those."""
        return np.flatnonzero(~np.isnan(self.series.medians[:, self.series.column[case_id]]))

    def snapshot_at(self, case_id: str, position: int) -> Snapshot:
        return self.series.snapshots[int(self.rows_of(case_id)[position])]

    def _threshold(self, case_id: str) -> float:
        outcome = self.series.outcomes[case_id]
        return max(self.thresholds.of(outcome.case), self.thresholds.foreign if outcome.is_foreign else 0)

    def _chain(self, case_id: str) -> Chain:
        series = self.series
        at = (self.rows_of(case_id), self.series.column[case_id])
        errors = series.process_noise[at] / series.processes[at]
        # Each of two stored runs bears half of the drift between them.
        expected = errors.mean() + (LEAST_DRIFT**2 + DRIFT_PER_NOISE**2 * series.process_noise[at].mean()) / 2
        extra = np.maximum(errors - errors.mean(), 0) + series.unexplained[at]
        times = Runs(series.levels[at], float(expected), extra, series.systematic_error[at])
        if not (series.references and (readings := series.readings(case_id, at[0])).scales.any()):
            return Chain.of_times(times)
        return chain_of(times, readings, shift_from_turns(series.outcomes[case_id].exact.get(PEAK_MEMORY.name)))

    @cached_property
    def chains(self) -> dict[str, Chain]:
        return {case_id: self._chain(case_id) for case_id in self.series.column if len(self.rows_of(case_id)) > 1}

    @cached_property
    def trends(self) -> dict[str, Trend]:
        return {
            case_id: follow_chain(chain, math.log1p(self._threshold(case_id)), len(self.series.column), self.window)
            for case_id, chain in self.chains.items()
        }

    @cached_property
    def machine_change(self) -> MachineChange | None:
        """The last run's oldest reference has the longest past."""
        series = self.series
        first = max(len(self.series.snapshots) - 1 - self.window, 0)
        reference = next((own for own in series.references if own in self.last.references), None)
        found = machine_change(series.times_of(reference)[first:]) if reference else None
        return found and found._replace(start=first + found.start)

    @cached_property
    def _on_one_scale(self) -> Floats:
        """Return the levels, the further variances and the systematic errors, each with a row for each run."""
        series = self.series
        figures = np.array([series.levels, series.unexplained, series.systematic_error])
        for case_id, chain in self.chains.items():
            if chain.has_reference_builds:
                own = chain.whole
                figures[:, self.rows_of(case_id), series.column[case_id]] = own.levels, own.extra, own.systematic
        return figures

    @property
    def levels(self) -> Floats:
        """Return the logarithms of the times, at the machine's usual speed."""
        return np.asarray(self._on_one_scale[0])

    def changes(self) -> list[tuple[str, Snapshot, ChangePoint]]:
        return [
            (case_id, self.snapshot_at(case_id, change.start), change)
            for case_id, trend in self.trends.items()
            for change in trend.changes
        ]

    @cached_property
    def against_first_build(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Return each build's ratio to the first that has the case, and whether it stands out from the noise."""
        series = self.series
        noise = np.array([self.trends[i].noise if i in self.trends else np.nan for i in series.column])
        runs = series.by_build(1.0 * ~np.isnan(series.medians)) * [[len(rows)] for rows in series.builds.values()]
        levels, further, systematic_error = map(series.by_build, self._on_one_scale)
        variances = (noise**2 + further) / np.maximum(runs, 1)
        first = np.argmax(~np.isnan(levels), axis=0), np.arange(len(noise))
        change = levels - levels[first]
        rate = ERROR_RATE / max(change.size - len(noise), 1)  # It is shared among all the cells that can show a change.
        drift = systematic_error - systematic_error[first]
        width = half_width(np.sqrt(variances + variances[first]), _TABLE_DOF, drift, rate)
        return np.exp(change), np.abs(change) > width

    def _estimate(self, case_id: str) -> Estimate:
        """A ratio to a reference has the doubt from load in its variance already, and a time does not."""
        estimate = self.trends[case_id].estimate
        if self.chains[case_id].ends_in_ratios:
            return estimate
        return estimate.with_drift(doubt_from_load(Load(0.0, 0.0), self.series.last_load(case_id)))

    def _timed(self, ids: list[str]) -> Iterator[Verdict]:
        limits = np.array([self._threshold(case_id) for case_id in ids], dtype=np.float64)
        judged = judge([self._estimate(case_id) for case_id in ids], limits, sequential=False)
        for number, case_id in enumerate(ids):
            trend = self.trends[case_id]
            column = self.series.column[case_id]
            rows = self.rows_of(case_id)
            foreign = self.series.outcomes[case_id].is_foreign
            kind = judged.verdict[number]
            reason = Reason.MEASURED
            if trend.recovering:
                kind = Kind.INCONCLUSIVE
                reason = Reason.RECOVERING
            elif kind is Kind.INCONCLUSIVE and self.series.last_load(case_id).is_busy:
                reason = Reason.BUSY
            elif kind is Kind.INCONCLUSIVE:
                reason = Reason.FOREIGN if foreign else Reason.NOISY
            start = self.snapshot_at(case_id, trend.cause.start).label
            intermittent = bool(self.series.follows_mean[column])
            on_wall_time = case_id in self.series.on_wall_time
            yield Verdict(
                case_id,
                kind,
                reason,
                ratio=float(judged.ratio[number]),
                low=float(judged.low[number]),
                high=float(judged.high[number]),
                threshold=float(limits[number]),
                base_seconds=float(np.median(self.series.medians[rows[trend.baseline], column])),
                new_seconds=float(self.series.medians[-1, column]),
                processes=int(self.series.processes[-1, column]),
                note=joined(why_undecided(reason), how_timed(kind, intermittent, on_wall_time)),
                since=f"{'creeping from about ' * trend.cause.is_creep}{start}" * (kind is Kind.SLOWER),
                baseline=self.snapshot_at(case_id, trend.baseline[-1]).build,
                intermittent=intermittent,
                on_wall_time=on_wall_time,
                by_reference=self.chains[case_id].ends_in_ratios,
                foreign=foreign,
            )

    def _with_slow_calls(self, verdict: Verdict) -> Verdict:
        """One night cannot show that slow calls have come, but a mean that rose is not shown to be the same."""
        rise = math.exp(self.series.hidden_rise[self.series.column[verdict.id]])
        assert verdict.ratio and verdict.high and verdict.new_seconds and verdict.threshold
        if rise == 1 or verdict.kind is Kind.SLOWER or verdict.ratio * rise <= 1 + verdict.threshold:
            return verdict
        return replace(
            verdict,
            kind=Kind.INCONCLUSIVE,
            reason=Reason.NOISY,
            ratio=verdict.ratio * rise,
            high=verdict.high * rise**2,  # The rise may be as far too small as it may be too large.
            new_seconds=verdict.new_seconds * rise,
            intermittent=True,
            note=joined(why_undecided(Reason.NOISY), how_timed(Kind.INCONCLUSIVE, True, verdict.on_wall_time)),
        )

    @cached_property
    def _expected(self) -> dict[str, Outcome]:
        """Return the cases of the last whole run of this sweep, and of the runs after it. A folder may mix sweeps."""
        expected: dict[str, Outcome] = {}
        last = self.last.run
        for shot in reversed(self.series.snapshots[-1 - self.window : -1]):
            is_same_part = shot.run.shard == last.shard
            # A merged run that lacks shards may follow nights that were kept shard by shard.
            if shot.run.sweep == last.sweep and (is_same_part or (last.partial and last.shard is None)):
                expected = shot.outcomes | expected
                if is_same_part and not shot.run.partial:
                    break
        return expected

    def _untimed(self, case_id: str) -> Verdict:
        """The base is the last run in the window that measured the case, so a lost case counts on later nights too."""
        earlier = list(self.series.snapshots[:-1])
        new = self.last.outcomes.get(case_id)
        ran = _last_to_measure(earlier[-self.window :], case_id)
        base = ran.outcomes[case_id] if ran else self._expected.get(case_id)
        if base is None and new and new.status != "measured":
            base = new  # It has no past, but a case that did not run is not an added one.
        verdict = untimed_verdict(base, new, new_is_partial=self.last.run.partial)
        if new and verdict.kind is Kind.FAILED:
            verdict = replace(verdict, note=new.reason)
            ran = _last_to_measure(earlier, case_id)
        if ran and verdict.reason is Reason.INPUTS_DIFFER:
            before, after = (_median_in(shot, case_id) for shot in (ran, self.last))
            verdict = replace(verdict, base_seconds=before, new_seconds=after)
        return replace(verdict, baseline=ran.build) if ran else verdict

    def _timed_metric(self, name: str) -> dict[str, MetricVerdict]:
        """Follow a timed metric through the window, as the time is followed."""
        if not self.last.metric_figures[name]:
            return {}
        series = Series([shot.on_metric(name) for shot in self.series.snapshots[-1 - self.window :]])
        own = History(series, Thresholds(self.thresholds.of_metric(name)), self.window)
        judged = own._timed([case_id for case_id in own.last.measured if case_id in own.trends])
        return {verdict.id: timed_verdict(name, verdict, self.thresholds, verdict.baseline) for verdict in judged}

    def _exact_metric(self, name: str, now: Outcome) -> MetricVerdict:
        """An exact metric's baseline is its lowest value in the window, so a rise does not pass by lasting.

        As for a time, the baseline's build is the last one at that level.
        """
        past: list[tuple[str, float]] = []
        for snapshot in self.series.snapshots[-1 - self.window : -1]:
            outcome = snapshot.outcomes.get(now.case.id)
            if outcome and name in outcome.exact and now.has_inputs_of(outcome):
                past.append((snapshot.build, outcome.exact[name]))
        if not past:
            return exact_verdict(name, None, now.exact.get(name), self.thresholds, baseline="")
        lowest = min(value for _, value in past)
        top_of_level = lowest * (1 + self.thresholds.of_metric(name))
        builds_at_level = [build for build, value in past if value <= top_of_level]
        return exact_verdict(name, lowest, now.exact.get(name), self.thresholds, builds_at_level[-1])

    def _with_metrics(self, verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
        timed = {name: self._timed_metric(name) for name in TIMED_METRICS}
        for verdict in verdicts:
            now = self.last.outcomes[verdict.id]
            metrics = {}
            for name in (name for name, metric in METRICS.items() if applies(metric, now)):
                if found := timed.get(name, {}).get(verdict.id):
                    metrics[name] = found
                elif name in now.exact or name in self.thresholds.metrics:
                    metrics[name] = self._exact_metric(name, now)
            yield replace(verdict, metrics=metrics)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """Return a verdict for each case that the last run has or was expected to have."""
        judged = self._timed([i for i in self.last.measured if i in self.trends])
        timed = {verdict.id: self._with_slow_calls(verdict) for verdict in self._with_metrics(judged)}
        return [*timed.values(), *(self._untimed(i) for i in self.last.outcomes | self._expected if i not in timed)]

    @cached_property
    def cases(self) -> dict[str, Case]:
        return {verdict.id: self.series.outcomes[verdict.id].case for verdict in self.verdicts}

    @cached_property
    def frame(self) -> pd.DataFrame:
        return to_frame(self.verdicts, self.cases)

    def warnings(self) -> Iterator[str]:
        run = self.last.run
        if run.partial:
            yield "The last run is partial: it was stopped before its end, or lacks shards."
        if run.shard and run.shard.count > 1:
            yield f"The last run is only shard {run.shard.index}/{run.shard.count}. Join them with `bagbench merge`."
        yield from about_load([self.series.last_load(case_id) for case_id in self.last.measured], " in the last run")
        yield from self.last.gaps
        yield from about_code((shot.outcomes for shot in self.series.snapshots[-2:-1]), self.last.outcomes)
        yield from about_unchecked(self.last.outcomes.values())
        yield from about_verdicts(self.verdicts, self.cases, self.thresholds)
