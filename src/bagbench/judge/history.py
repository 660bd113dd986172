"""Judges the last run of a series against each case's own past."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bagbench.judge.health import MachineChange, machine_change
from bagbench.judge.metrics import applies, timed_verdict
from bagbench.judge.notes import how_timed, joined, why_undecided
from bagbench.judge.run_warnings import about_code, about_load, about_unchecked
from bagbench.judge.series import Series
from bagbench.judge.snapshots import Snapshot
from bagbench.judge.thresholds import DEFAULT_WINDOW, Thresholds
from bagbench.judge.verdict_table import to_frame
from bagbench.judge.verdict_warnings import about_verdicts
from bagbench.judge.window import HistoryWindow
from bagbench.model.case import Case
from bagbench.model.metric import METRICS, PEAK_MEMORY, TIMED_METRICS
from bagbench.model.verdict import Kind, MetricVerdict, Reason, Verdict
from bagbench.stats.baselines import ChangePoint
from bagbench.stats.chains import Chain, chain_of, follow_chain
from bagbench.stats.groups import Bools, Floats
from bagbench.stats.intervals import ERROR_RATE, Judgement, half_width, judge
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import Estimate
from bagbench.stats.run_levels import Runs
from bagbench.stats.stored import DRIFT_PER_NOISE, LEAST_DRIFT, shift_from_turns
from bagbench.stats.trends import Trend

_TABLE_DOF = 60.0  # The noise of a case comes from all its runs and their processes, and so is well known.


class _OnOneScale(NamedTuple):
    """The matrices of a series, in which a case with references has its joined ratios in place of its times."""

    levels: Floats
    further_variance: Floats
    systematic_error: Floats


class History:
    def __init__(self, series: Series, thresholds: Thresholds, window: int = DEFAULT_WINDOW) -> None:
        self.series = series
        self.thresholds = thresholds
        self.window = window
        self.last = series.snapshots[-1]
        self._recent = HistoryWindow(series.snapshots, window)

    def rows_of(self, case_id: str) -> NDArray[np.intp]:
        """Return the runs that have the case. A trend counts only those."""
        return np.flatnonzero(~np.isnan(self.series.medians[:, self.series.column[case_id]]))

    def snapshot_at(self, case_id: str, position: int) -> Snapshot:
        return self.series.snapshots[int(self.rows_of(case_id)[position])]

    def _threshold(self, case_id: str) -> float:
        outcome = self.series.outcomes[case_id]
        threshold = self.thresholds.of(outcome.case)
        return max(threshold, self.thresholds.foreign) if outcome.is_foreign else threshold

    def _times(self, case_id: str, rows: NDArray[np.intp]) -> Runs:
        series = self.series
        cells = (rows, series.column[case_id])
        process_noise = series.process_noise[cells]
        variances = process_noise / series.processes[cells]
        # Each of two stored runs bears half of the drift between them.
        drift = (LEAST_DRIFT**2 + DRIFT_PER_NOISE**2 * process_noise.mean()) / 2
        usual_variance = float(variances.mean() + drift)
        further_variance = np.maximum(variances - variances.mean(), 0) + series.unexplained[cells]
        return Runs(series.levels[cells], usual_variance, further_variance, series.systematic_error[cells])

    def _chain(self, case_id: str) -> Chain:
        rows = self.rows_of(case_id)
        times = self._times(case_id, rows)
        if not self.series.references:
            return Chain.of_times(times)
        ratios = self.series.readings(case_id, rows)
        if not ratios.scales.any():  # No reference has a time for this case.
            return Chain.of_times(times)
        peak_memory = self.series.outcomes[case_id].exact.get(PEAK_MEMORY.name)
        return chain_of(times, ratios, shift_from_turns(peak_memory))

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
        reference = next((identity for identity in series.references if identity in self.last.references), None)
        if not reference:
            return None
        first = max(len(series.snapshots) - 1 - self.window, 0)
        change = machine_change(series.times_of(reference)[first:])
        if change is None:
            return None
        return change._replace(start=first + change.start)

    @cached_property
    def _on_one_scale(self) -> _OnOneScale:
        series = self.series
        joined_up = _OnOneScale(series.levels.copy(), series.unexplained.copy(), series.systematic_error.copy())
        for case_id, chain in self.chains.items():
            if chain.has_reference_builds:
                cells = (self.rows_of(case_id), series.column[case_id])
                runs = chain.whole
                joined_up.levels[cells] = runs.levels
                joined_up.further_variance[cells] = runs.extra
                joined_up.systematic_error[cells] = runs.systematic
        return joined_up

    @property
    def levels(self) -> Floats:
        """Return the logarithms of the times, at the machine's usual speed."""
        return self._on_one_scale.levels

    def changes(self) -> list[tuple[str, Snapshot, ChangePoint]]:
        return [
            (case_id, self.snapshot_at(case_id, change.start), change)
            for case_id, trend in self.trends.items()
            for change in trend.changes
        ]

    @cached_property
    def against_first_build(self) -> tuple[Floats, Bools]:
        """Return each build's ratio to the first that has the case, and whether it stands out from the noise."""
        series = self.series
        trends = self.trends
        noise = np.array([trends[case_id].noise if case_id in trends else np.nan for case_id in series.column])
        has_time = ~np.isnan(series.medians)
        runs = np.array([np.count_nonzero(has_time[rows], axis=0) for rows in series.builds.values()])
        levels = series.by_build(self._on_one_scale.levels)
        variances = (noise**2 + series.by_build(self._on_one_scale.further_variance)) / np.maximum(runs, 1)
        systematic_error = series.by_build(self._on_one_scale.systematic_error)

        first_builds = np.argmax(~np.isnan(levels), axis=0)
        first_cells = (first_builds, np.arange(len(series.column)))
        change = levels - levels[first_cells]
        error = np.sqrt(variances + variances[first_cells])
        drift = systematic_error - systematic_error[first_cells]
        # The error rate is shared among all the cells that can show a change.
        rate = ERROR_RATE / max(change.size - len(series.column), 1)
        return np.exp(change), np.abs(change) > half_width(error, _TABLE_DOF, drift, rate)

    def _estimate(self, case_id: str) -> Estimate:
        """A ratio to a reference has the doubt from load in its variance already, and a time does not."""
        estimate = self.trends[case_id].estimate
        if self.chains[case_id].ends_in_ratios:
            return estimate
        return estimate.with_drift(doubt_from_load(Load(0.0, 0.0), self.series.last_load(case_id)))

    def _reason(self, case_id: str, kind: Kind) -> Reason:
        if self.trends[case_id].recovering:
            return Reason.RECOVERING
        if kind is not Kind.INCONCLUSIVE:
            return Reason.MEASURED
        if self.series.last_load(case_id).is_busy:
            return Reason.BUSY
        return Reason.FOREIGN if self.series.outcomes[case_id].is_foreign else Reason.NOISY

    def _slower_since(self, case_id: str) -> str:
        cause = self.trends[case_id].cause
        first_run = self.snapshot_at(case_id, cause.start).label
        return f"creeping from about {first_run}" if cause.is_creep else first_run

    def _timed_verdict(self, case_id: str, judged: Judgement, place: int) -> Verdict:
        series = self.series
        trend = self.trends[case_id]
        column = series.column[case_id]
        baseline_rows = self.rows_of(case_id)[trend.baseline]
        kind = Kind.INCONCLUSIVE if trend.recovering else judged.verdict[place]
        reason = self._reason(case_id, kind)
        intermittent = bool(series.follows_mean[column])
        on_wall_time = case_id in series.on_wall_time
        return Verdict(
            case_id,
            kind,
            reason,
            ratio=float(judged.ratio[place]),
            low=float(judged.low[place]),
            high=float(judged.high[place]),
            threshold=self._threshold(case_id),
            base_seconds=float(np.median(series.medians[baseline_rows, column])),
            new_seconds=float(series.medians[-1, column]),
            processes=int(series.processes[-1, column]),
            note=joined(why_undecided(reason), how_timed(kind, intermittent, on_wall_time)),
            since=self._slower_since(case_id) if kind is Kind.SLOWER else "",
            baseline=self.snapshot_at(case_id, trend.baseline[-1]).build,
            intermittent=intermittent,
            on_wall_time=on_wall_time,
            by_reference=self.chains[case_id].ends_in_ratios,
            foreign=series.outcomes[case_id].is_foreign,
        )

    def _timed_verdicts(self) -> list[Verdict]:
        """Judge the cases that have a time in the last run and in an earlier one."""
        ids = [case_id for case_id in self.last.measured if case_id in self.trends]
        limits = np.array([self._threshold(case_id) for case_id in ids], dtype=np.float64)
        judged = judge([self._estimate(case_id) for case_id in ids], limits, sequential=False)
        return [self._timed_verdict(case_id, judged, place) for place, case_id in enumerate(ids)]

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

    def _timed_metric(self, name: str) -> dict[str, MetricVerdict]:
        """Follow a timed metric through the window, as the time is followed."""
        if not self.last.metric_figures[name]:
            return {}
        series = Series([snapshot.on_metric(name) for snapshot in (*self._recent.past, self.last)])
        history = History(series, Thresholds(self.thresholds.of_metric(name)), self.window)
        verdicts = history._timed_verdicts()
        return {verdict.id: timed_verdict(name, verdict, self.thresholds, verdict.baseline) for verdict in verdicts}

    @cached_property
    def _timed_metrics(self) -> dict[str, dict[str, MetricVerdict]]:
        return {name: self._timed_metric(name) for name in TIMED_METRICS}

    def _with_metrics(self, verdict: Verdict) -> Verdict:
        outcome = self.last.outcomes[verdict.id]
        metrics = {}
        for name, metric in METRICS.items():
            if not applies(metric, outcome):
                continue
            if verdict.id in self._timed_metrics.get(name, {}):
                metrics[name] = self._timed_metrics[name][verdict.id]
            elif name in outcome.exact or name in self.thresholds.metrics:
                metrics[name] = self._recent.exact_verdict(name, outcome, self.thresholds)
        return replace(verdict, metrics=metrics)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """Return a verdict for each case that the last run has or was expected to have."""
        timed = {verdict.id: self._with_slow_calls(self._with_metrics(verdict)) for verdict in self._timed_verdicts()}
        all_ids = self.last.outcomes | self._recent.expected
        untimed = [self._recent.untimed_verdict(case_id) for case_id in all_ids if case_id not in timed]
        return [*timed.values(), *untimed]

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
        yield from about_code((snapshot.outcomes for snapshot in self.series.snapshots[-2:-1]), self.last.outcomes)
        yield from about_unchecked(self.last.outcomes.values())
        yield from about_verdicts(self.verdicts, self.cases, self.thresholds)
