"""A series holds one kind of machine's runs in the order of their builds, as matrices with a row for each run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagbench.judge.conditions import group_alike
from bagbench.judge.figures import COLUMNS, column_means
from bagbench.judge.machine_speed import MachineSpeed
from bagbench.judge.snapshots import Snapshot
from bagbench.judge.versions import sort_by_build
from bagbench.limits import MOST_REFERENCES
from bagbench.model.metric import WALL
from bagbench.model.samples import Outcome
from bagbench.stats.groups import Bools, Floats, Ints
from bagbench.stats.load import Load
from bagbench.stats.run_noise import variance_of_jumps
from bagbench.stats.scales import ALONE, ReferenceRatios
from bagbench.stats.stored import lasting_spread
from bagbench.stats.uneven_runs import changed_in_evenness, is_suspicious, usual_stall

_UNKNOWN_NOISE = 0.15  # A run of one process is taken to have the noise between processes of a shared VM.
_FEWEST_TO_SHOW_NOISE = 8  # The differences between this many runs have about four degrees of freedom.


def made_at(snapshot: Snapshot) -> datetime:
    return snapshot.version.measured or datetime.min.replace(tzinfo=timezone.utc)


def in_build_order(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    """The two sides of an `ab` start together, and its base counts as the earlier."""
    bases_first = sorted(snapshots, key=lambda snapshot: snapshot.run.side == "new")
    return sort_by_build(bases_first, lambda snapshot: snapshot.version)


def _latest_outcomes(snapshots: Sequence[Snapshot]) -> dict[str, Outcome]:
    """Return each case's latest outcome with a time, or else its latest."""
    latest = {case_id: outcome for snapshot in snapshots for case_id, outcome in snapshot.outcomes.items()}
    measured = {case_id: snapshot.outcomes[case_id] for snapshot in snapshots for case_id in snapshot.measured}
    return latest | measured


class Series:
    """Each matrix has a row for each snapshot and a column for each case, with NaN where a run has no time."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self.snapshots = snapshots
        self.outcomes = _latest_outcomes(snapshots)
        self.column = {case_id: number for number, case_id in enumerate(self.outcomes)}
        # Device time and wall time cannot be compared, so a case that ever needs the wall clock keeps to it.
        self.on_wall_time = frozenset(case_id for snapshot in snapshots for case_id in snapshot.needs_wall_time)

        figures = np.full((len(snapshots), len(self.column), len(COLUMNS)), np.nan)
        with_other_inputs: set[str] = set()
        for row, snapshot in enumerate(snapshots):
            figures[row, self._columns_of(snapshot.measured)] = snapshot.figures
            wall_figures = snapshot.metric_figures[WALL.name]
            for case_id in self.on_wall_time & wall_figures.keys():
                figures[row, self.column[case_id]] = wall_figures[case_id]
            outdated = self._measured_on_other_inputs(snapshot)
            figures[row, self._columns_of(outdated)] = np.nan
            with_other_inputs.update(outdated)
        self.with_other_inputs = [case_id for case_id in self.column if case_id in with_other_inputs]
        self._figures = {name: figures[:, :, number] for number, name in enumerate(COLUMNS)}

        self._is_foreign = np.array([outcome.is_foreign for outcome in self.outcomes.values()], bool)
        is_on_cuda = np.array([outcome.case.on_cuda for outcome in self.outcomes.values()], bool)
        # The yardsticks say nothing about a GPU, and other tools do not time them.
        self.is_corrected = ~self._is_foreign & ~is_on_cuda
        self._machine = MachineSpeed(snapshots, self._figures, self.is_corrected)

    def _columns_of(self, ids: Iterable[str]) -> Ints:
        return np.array([self.column[case_id] for case_id in ids], int)

    def _measured_on_other_inputs(self, snapshot: Snapshot) -> list[str]:
        latest = self.outcomes
        return [
            case_id for case_id in snapshot.measured if not latest[case_id].has_inputs_of(snapshot.outcomes[case_id])
        ]

    @cached_property
    def follows_mean(self) -> Bools:
        """Mark the cases in which slow calls came or went. Users pay the mean, so every run of these follows it."""
        uneven = np.where(self._is_foreign, 0.0, np.nan_to_num(self._figures["uneven"]))
        processes = np.where(self._is_foreign, 0.0, np.nan_to_num(self.processes))
        return changed_in_evenness(uneven, processes)

    def _if_following_mean(self, figure: str) -> Floats:
        """Return a figure of the slow calls, with zero for each time of a case that does not follow the mean."""
        values = self._figures[figure]
        return np.where(self.follows_mean | np.isnan(values), values, 0.0)

    @cached_property
    def _slow_calls(self) -> Floats:
        return self._if_following_mean("excess")

    @cached_property
    def _variance_of_slow_calls(self) -> Floats:
        return self._if_following_mean("excess_variance")

    @cached_property
    def hidden_rise(self) -> Floats:
        """Return the logarithm of a suspicious rise in the last run's mean.

        The rise is zero for a case that follows the mean already.
        """
        past = self._figures["excess"][:-1]
        usual = np.maximum(column_means(past), usual_stall(past[~np.isnan(past)]))
        rise = self._figures["excess"][-1] - usual
        error = np.sqrt(self._figures["excess_variance"][-1])
        return np.where(is_suspicious(rise, error) & ~self.follows_mean & ~self._is_foreign, rise, 0.0)

    @cached_property
    def medians(self) -> Floats:
        """Return the time as measured, which is raised to the mean for the cases that follow it."""
        return np.asarray(self._figures["median"] * np.exp(self._slow_calls))

    @cached_property
    def levels(self) -> Floats:
        """Return the logarithm of the time, at the machine's usual speed."""
        return self._machine.at_usual_speed(self._figures["time"] + self._slow_calls)

    @cached_property
    def systematic_error(self) -> Floats:
        """Return what one standard error in the correction for speed adds to each level. It never averages out."""
        spreads = [lasting_spread(noise) for noise in column_means(self.process_noise)]
        return np.asarray(self._machine.lasting_slowness * spreads)

    @cached_property
    def process_noise(self) -> Floats:
        """Return the variance between a run's processes."""
        has_one_process = self.processes == 1
        # Where runs have one process, as other tools' have, the jumps from run to run show the noise between processes.
        of_single_processes = np.full(len(self.column), _UNKNOWN_NOISE**2)
        for column in np.flatnonzero(np.count_nonzero(has_one_process, axis=0) >= _FEWEST_TO_SHOW_NOISE):
            jumps = np.diff(self.levels[has_one_process[:, column], column])
            of_single_processes[column] = min(variance_of_jumps(jumps, _UNKNOWN_NOISE**2), _UNKNOWN_NOISE**2)
        return np.where(has_one_process, of_single_processes, self._machine.variance_between_processes())

    @property
    def processes(self) -> Floats:
        return self._figures["processes"]

    def last_load(self, case_id: str) -> Load:
        """Return how far the last run was kept from its core. Device time does not depend on that."""
        if self.outcomes[case_id].case.on_cuda and case_id not in self.on_wall_time:
            return Load(0.0, 0.0)
        column = self.column[case_id]
        return Load(float(self._figures["preempted"][-1, column]), float(self._figures["taken_off"][-1, column]))

    @cached_property
    def unexplained(self) -> Floats:
        """Return a run's further variance, from an unknown speed of the machine and from the luck of its slow calls."""
        return self._machine.variance_of_unknown_speed() + self._variance_of_slow_calls

    def _by_reference(self, figure: str) -> Floats:
        """Return one of the figures of a reference, by run, case and reference."""
        return np.stack([self._figures[f"{figure}_{number}"] for number in range(MOST_REFERENCES)], axis=2)

    @cached_property
    def _ratios(self) -> Floats:
        return self._by_reference("ratio") + self._slow_calls[..., None]

    @cached_property
    def _ratio_variances(self) -> Floats:
        return self._by_reference("ratio_variance") + self._variance_of_slow_calls[..., None]

    @cached_property
    def _reference_times(self) -> Floats:
        return self._by_reference("reference_time")

    @cached_property
    def references(self) -> dict[object, str]:
        """Name each reference by its identity, in the order of their first runs."""
        runs = (reference for snapshot in self.snapshots for reference in snapshot.run.references)
        return {run.environment.identity: f"torch {run.environment.torch}" for run in runs}

    @cached_property
    def _scales(self) -> Ints:
        """Number each run's references from 1, and fill the rest of its row with ALONE."""
        numbers = {identity: number for number, identity in enumerate(self.references, 1)}
        scales = np.full((len(self.snapshots), MOST_REFERENCES), ALONE)
        for row, snapshot in enumerate(self.snapshots):
            for place, identity in enumerate(snapshot.references):
                scales[row, place] = numbers[identity]
        return scales

    def _edits(self, case_id: str, rows: NDArray[np.intp]) -> Ints:
        """Number the versions of the user's code that a case ran in these runs."""
        if not self.outcomes[case_id].code:
            return np.zeros(len(rows), int)
        digests = [repr(self.snapshots[row].outcomes[case_id].code) for row in rows]
        return np.unique(digests, return_inverse=True)[1]

    def readings(self, case_id: str, rows: NDArray[np.intp]) -> ReferenceRatios:
        """The references run a user's code too, so each edit of it begins new scales."""
        cells = (rows, self.column[case_id])
        ratios = self._ratios[cells]
        edits = self._edits(case_id, rows)
        scales = self._scales[rows] + len(self.references) * edits[:, None]
        return ReferenceRatios(
            scales=np.where(np.isnan(ratios), ALONE, scales),
            ratios=ratios,
            variances=self._ratio_variances[cells],
            reference_times=self._reference_times[cells],
            edits=edits,
            processes=self.processes[cells],
        )

    def times_of(self, reference: object) -> Floats:
        """Return the logarithms of one reference's own times. A user's code may be edited, and so is left out."""
        scale = list(self.references).index(reference) + 1
        is_this_reference = self._scales == scale
        times = np.fmax.reduce(np.where(is_this_reference[:, None, :], self._reference_times, np.nan), axis=2)
        is_built_in = [not outcome.code for outcome in self.outcomes.values()]
        return np.asarray(times[:, is_built_in])

    @cached_property
    def builds(self) -> dict[str, list[int]]:
        """Return the rows of each build. Builds that share a name are told apart by their commits."""
        commits_by_name = defaultdict(set)
        for snapshot in self.snapshots:
            commits_by_name[snapshot.build].add(snapshot.version.revision)
        rows: dict[str, list[int]] = {}
        for row, snapshot in enumerate(self.snapshots):
            name = snapshot.build
            commit = snapshot.version.revision
            if commit and len(commits_by_name[name]) > 1:
                name = f"{name} ({commit[:9]})"
            rows.setdefault(name, []).append(row)
        return rows

    def by_build(self, values: Floats) -> Floats:
        """Average the rows of each build. Most builds have one row, which is quicker to take as it is."""
        means = [column_means(values[rows]) if len(rows) > 1 else values[rows[0]] for rows in self.builds.values()]
        return np.array(means)


def group_into_series(snapshots: Iterable[Snapshot]) -> list[Series]:
    """Group the snapshots into series, and put the one with the newest run first."""
    groups = group_alike(snapshots, lambda snapshot: snapshot.run)
    newest_first = sorted(groups, key=lambda group: max(map(made_at, group)), reverse=True)
    return [Series(in_build_order(group)) for group in newest_first]
