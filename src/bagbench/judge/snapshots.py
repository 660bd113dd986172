"""A snapshot keeps only a few numbers for each case of a run, so that a year of history fits in memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from bagbench.judge.conditions import group_alike
from bagbench.judge.references import about_gaps, counterpart
from bagbench.judge.run_warnings import YARDSTICKS_MADE_OF
from bagbench.judge.versions import Build, parse_time
from bagbench.limits import MOST_REFERENCES
from bagbench.model.environment import Environment
from bagbench.model.metric import TIMED_METRICS
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.stats import groups, turns
from bagbench.stats.groups import Floats
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import combine
from bagbench.stats.stored import BLIND_DRIFT
from bagbench.stats.uneven_runs import UNEVEN_RATIO

# `time` and the yardsticks are means of logarithms over the processes. xx, xy and yy are the sums of squares of the
# processes' yardstick (x) and time (y) about those means. `excess` is the logarithm of how far the processes' means lie
# above their medians, and `uneven` counts the processes in which that is far.
# The last two are the means of the replicates' shares of those names.
_OWN = (
    *("median", "time", *YARDSTICKS_MADE_OF, "processes", "xx", "xy", "yy"),
    *("excess", "excess_variance", "uneven", "preempted", "taken_off"),
)
# Each reference adds the logarithm of the ratio to it, the variance of that, and the logarithm of its own time.
OF_A_REFERENCE = ("ratio", "ratio_variance", "reference_time")
COLUMNS = (*_OWN, *(f"{name}_{number}" for number in range(MOST_REFERENCES) for name in OF_A_REFERENCE))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A snapshot holds the cases that one run measured on one kind of machine."""

    run: Run  # Neither it nor its references have outcomes, and its environment is that of these cases.
    outcomes: dict[str, Outcome]  # They have no samples.
    measured: list[str]
    figures: Floats  # Each measured case has a row, in the order of COLUMNS.
    metric_figures: dict[str, dict[str, Floats]]  # Each timed metric has such a row for each case that measured it.
    needs_wall_time: frozenset[str]  # The device time of these CUDA cases cannot be told.
    gaps: tuple[str, ...] = ()  # These warnings tell what its references lack.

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

    def on_metric(self, name: str) -> "Snapshot":
        """Keep the cases that have a timed metric, with its figures in place of the time's."""
        rows = self.metric_figures[name]
        figures = np.array(list(rows.values())).reshape(len(rows), len(COLUMNS))
        outcomes = {case_id: self.outcomes[case_id] for case_id in rows}
        return replace(self, outcomes=outcomes, measured=list(rows), figures=figures, needs_wall_time=frozenset())

    @property
    def label(self) -> str:
        return f"{self.build} ({self.run.started[:10]})" if self.run.started else self.build


def _excess(ratios: Floats, processes: NDArray[np.int64]) -> list[Floats]:
    """Compute `excess`, `excess_variance` and `uneven`, from each process's ratio of its mean to its median."""
    sums, squares, uneven = np.add.reduceat(
        [ratios, ratios**2, ratios > UNEVEN_RATIO], np.cumsum(processes) - processes, axis=1
    )
    mean = sums / processes
    return [np.log(mean), np.maximum(squares / processes / mean**2 - 1, 0) / np.maximum(processes - 1, 1), uneven]


def _own_figures(outcomes: list[Outcome]) -> Floats:
    replicates = [replicate for outcome in outcomes for replicate in outcome.replicates]
    processes = np.array([len(outcome.replicates) for outcome in outcomes])
    rounds = np.array([len(replicate.samples) for replicate in replicates])
    samples = np.fromiter(chain.from_iterable(replicate.samples for replicate in replicates), np.float64)
    starts = np.cumsum(processes) - processes
    yardsticks = (
        np.array([replicate.yardsticks.get(name, 1.0) for replicate in replicates]) for name in YARDSTICKS_MADE_OF
    )
    medians = groups.medians(samples, rounds)
    logs = np.log([medians, *yardsticks])
    means = np.add.reduceat(logs, starts, axis=1) / processes
    centred = logs - np.repeat(means, processes, axis=1)
    x = centred[1:].mean(axis=0)
    y = centred[0]
    squares = np.add.reduceat([x * x, x * y, y * y], starts, axis=1)
    ratios = np.add.reduceat(samples, np.cumsum(rounds) - rounds) / rounds / medians
    preempted = np.array([replicate.preempted for replicate in replicates])
    taken_off = np.array([replicate.taken_off for replicate in replicates])
    # Waits that are still in the samples are a neighbour's doing.
    running = 1 - preempted + taken_off
    excess = _excess(np.maximum(ratios * running, np.minimum(ratios, 1)), processes)
    loads = np.add.reduceat([preempted, taken_off], starts, axis=1) / processes
    median = groups.medians(samples, np.add.reduceat(rounds, starts))
    return np.vstack([median, means, processes, squares, *excess, loads]).T


def _ratios(reference: Run, outcomes: list[Outcome], metric: str | None) -> Floats:
    """Return a row of OF_A_REFERENCE for each case, which is NaN if the case took no turns with this reference."""
    pairs = {}
    doubts = []
    for place, outcome in enumerate(outcomes):
        if not (other := counterpart(reference, outcome)):
            continue
        replicates = (other.on_metric(metric) if metric else other).replicates
        if samples := turns.turn_by_turn(replicates, outcome.replicates):
            pairs[place] = samples
            doubts.append(doubt_from_load(Load.of(replicates), Load.of(outcome.replicates)))
    figures = np.full((len(outcomes), len(OF_A_REFERENCE)), np.nan)
    if pairs:
        of_reference, of_build = turns.flattened(list(pairs.values()))
        ratios = combine(turns.typical_ratios(of_reference, of_build))
        times = of_reference.mean_by_case(np.log(of_reference.seconds))
        errors = np.where(ratios.processes < FEWEST_PAIRS, BLIND_DRIFT, ratios.error)
        figures[list(pairs)] = np.column_stack([ratios.change, errors**2 + np.square(doubts), times])
    return figures


def _figures(run: Run, outcomes: list[Outcome], metric: str | None = None) -> Floats:
    figures = np.full((len(outcomes), len(COLUMNS)), np.nan)
    if outcomes:
        known = np.hstack([_own_figures(outcomes), *(_ratios(own, outcomes, metric) for own in run.references)])
        figures[:, : known.shape[1]] = known
    return figures


def _bare(outcome: Outcome) -> Outcome:
    kept = outcome.case, outcome.status, outcome.reason, outcome.digest, outcome.lookups, outcome.bytes
    return Outcome(*kept, shard=outcome.shard, exact=outcome.exact, code=outcome.code, is_checked=outcome.is_checked)


def _metric_figures(run: Run, measured: list[Outcome], name: str) -> dict[str, Floats]:
    having = [outcome.on_metric(name) for outcome in measured if outcome.has(name)]
    return {outcome.case.id: row for outcome, row in zip(having, _figures(run, having, name), strict=True)}


def _snapshot(run: Run, outcomes: list[Outcome]) -> Snapshot:
    measured = [outcome for outcome in outcomes if outcome.status == "measured"]
    return Snapshot(
        replace(run, outcomes={}, references=tuple(replace(own, outcomes={}) for own in run.references)),
        {outcome.case.id: _bare(outcome) for outcome in outcomes},
        [outcome.case.id for outcome in measured],
        _figures(run, measured),
        {name: _metric_figures(run, measured, name) for name in TIMED_METRICS},
        frozenset(outcome.case.id for outcome in measured if outcome.needs_wall_time),
        tuple(about_gaps(run)),
    )


def whole_snapshot(run: Run) -> Snapshot:
    return _snapshot(run, list(run.outcomes.values()))


def snapshots_of(run: Run) -> Iterator[Snapshot]:
    """Yield one snapshot, or several for a merged run whose shards ran under unlike conditions."""
    by_shard = defaultdict(list)
    for outcome in run.outcomes.values():
        by_shard[outcome.shard].append(outcome)
    shards = {
        shard: replace(run, environment=run.environment_of(outcomes[0]), shard_environments={})
        for shard, outcomes in by_shard.items()
    }
    for alike in group_alike(shards, shards.__getitem__):
        # A shard that asked for the GPUs describes the machine better than one that did not.
        environment = max((shards[shard].environment for shard in alike), key=lambda own: bool(own.gpus))
        own = {shard: shards[shard].environment for shard in alike if shard is not None}
        outcomes = [outcome for outcome in run.outcomes.values() if outcome.shard in alike]
        yield _snapshot(replace(run, environment=environment, shard_environments=own), outcomes)
