"""A snapshot keeps only a few numbers for each case of a run, so that a year of history fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property

import numpy as np

from bagbench.judge.conditions import group_alike
from bagbench.judge.figures import COLUMNS, figures_of
from bagbench.judge.references import about_gaps
from bagbench.judge.versions import Build, parse_time
from bagbench.model.environment import Environment
from bagbench.model.metric import TIMED_METRICS
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.stats.groups import Floats


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The cases that one run measured on one kind of machine."""

    run: Run  # The run and its references have no outcomes here, and the environment is that of these cases.
    outcomes: dict[str, Outcome]  # The outcomes have no samples.
    measured: list[str]  # The ids of the cases that have a time.
    figures: Floats  # Each measured case has a row of COLUMNS.
    metric_figures: dict[str, dict[str, Floats]]  # Each timed metric has such a row for each case that measured it.
    needs_wall_time: frozenset[str]  # The ids of the CUDA cases whose device time cannot be told.
    gaps: tuple[str, ...] = ()  # Warnings about the cases that a reference has no time for.

    @cached_property
    def references(self) -> list[object]:
        return [reference.environment.identity for reference in self.run.references]

    @property
    def environment(self) -> Environment:
        return self.run.environment

    @property
    def build(self) -> str:
        return str(self.environment.torch or self.run.id)

    @cached_property
    def version(self) -> Build:
        """Return the build with its commit and the run's date, for which an undated file's own time stands in."""
        date = parse_time(self.run.started)
        path = self.run.path
        if date is None and path:
            date = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
        return Build(self.build, self.environment.torch_commit, date)

    def median(self, case_id: str) -> float:
        return float(self.figures[self.measured.index(case_id), COLUMNS.index("median")])

    def on_metric(self, name: str) -> "Snapshot":
        """Keep the cases that have a timed metric, with its figures in place of the time's."""
        rows = self.metric_figures[name]
        figures = np.array(list(rows.values())).reshape(len(rows), len(COLUMNS))
        outcomes = {case_id: self.outcomes[case_id] for case_id in rows}
        return replace(self, outcomes=outcomes, measured=list(rows), figures=figures, needs_wall_time=frozenset())

    @property
    def label(self) -> str:
        return f"{self.build} ({self.run.started[:10]})" if self.run.started else self.build


def _without_samples(outcome: Outcome) -> Outcome:
    return Outcome(
        case=outcome.case,
        status=outcome.status,
        reason=outcome.reason,
        digest=outcome.digest,
        lookups=outcome.lookups,
        bytes=outcome.bytes,
        shard=outcome.shard,
        exact=outcome.exact,
        code=outcome.code,
        is_checked=outcome.is_checked,
    )


def _metric_figures(run: Run, measured: list[Outcome], name: str) -> dict[str, Floats]:
    outcomes = [outcome.on_metric(name) for outcome in measured if outcome.has(name)]
    return {outcome.case.id: row for outcome, row in zip(outcomes, figures_of(run, outcomes, name), strict=True)}


def _snapshot(run: Run, outcomes: list[Outcome]) -> Snapshot:
    measured = [outcome for outcome in outcomes if outcome.status == "measured"]
    references = tuple(replace(reference, outcomes={}) for reference in run.references)
    return Snapshot(
        run=replace(run, outcomes={}, references=references),
        outcomes={outcome.case.id: _without_samples(outcome) for outcome in outcomes},
        measured=[outcome.case.id for outcome in measured],
        figures=figures_of(run, measured),
        metric_figures={name: _metric_figures(run, measured, name) for name in TIMED_METRICS},
        needs_wall_time=frozenset(outcome.case.id for outcome in measured if outcome.needs_wall_time),
        gaps=tuple(about_gaps(run)),
    )


def whole_snapshot(run: Run) -> Snapshot:
    return _snapshot(run, list(run.outcomes.values()))


def snapshots_of(run: Run) -> Iterator[Snapshot]:
    """Yield one snapshot, or several for a merged run whose shards ran under unlike conditions."""
    environments: dict[int | None, Environment] = {}
    for outcome in run.outcomes.values():
        if outcome.shard not in environments:
            environments[outcome.shard] = run.environment_of(outcome)

    def as_a_run(shard: int | None) -> Run:
        return replace(run, environment=environments[shard], shard_environments={})

    for shards in group_alike(environments, as_a_run):
        # A shard that asked for the GPUs describes the machine better than one that did not.
        described_by = next((shard for shard in shards if environments[shard].gpus), shards[0])
        part = replace(
            run,
            environment=environments[described_by],
            shard_environments={shard: environments[shard] for shard in shards if shard is not None},
        )
        yield _snapshot(part, [outcome for outcome in run.outcomes.values() if outcome.shard in shards])
