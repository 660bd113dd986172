"""A series holds one kind of machine's runs in the order of their builds, as matrices with a row for each run."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from bagbench.judge.conditions import group_alike
from bagbench.judge.run_warnings import YARDSTICKS_MADE_OF
from bagbench.judge.snapshots import COLUMNS, OF_A_REFERENCE, Snapshot
from bagbench.judge.versions import sort_by_build
from bagbench.limits import MOST_REFERENCES
from bagbench.model.metric import WALL
from bagbench.stats.groups import Floats, Ints
from bagbench.stats.load import Load
from bagbench.stats.run_noise import variance_of_jumps
from bagbench.stats.scales import ALONE, ReferenceRatios
from bagbench.stats.stored import LASTING_SLOPE, fit_slope, lasting_spread
from bagbench.stats.uneven_runs import changed_in_evenness, is_suspicious, usual_stall

_UNKNOWN_NOISE = 0.15  # This stands for the noise between processes where a run has only one, as on a shared VM.
_FEWEST_TO_SHOW_NOISE = 8  # Their differences have about four degrees of freedom.
_FEWEST_FOR_A_USUAL_SPEED = 10  # With fewer runs, a yardstick's mean may be far from the machine's usual speed.
_MACHINE_WANDER = 0.15  # The speed of a shared VM differs by about this much from run to run.


def made_at(snapshot: Snapshot) -> datetime:
    return snapshot.version.measured or datetime.min.replace(tzinfo=timezone.utc)


def in_build_order(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    """The two sides of an `ab` start together, and its base counts as the earlier."""
    return sort_by_build(sorted(snapshots, key=lambda shot: shot.run.side == "new"), lambda shot: shot.version)


def _mean(values: Floats) -> Floats:
    """Return the mean of each column, over the rows that have a value."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(np.nanmean(values, axis=0))


class Series:
    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self.snapshots = snapshots
        # Each case keeps its latest outcome with a time, or else its latest.
        self.outcomes = {case_id: outcome for shot in snapshots for case_id, outcome in shot.outcomes.items()}
        self.outcomes |= {case_id: shot.outcomes[case_id] for shot in snapshots for case_id in shot.measured}
        self.column = {case_id: number for number, case_id in enumerate(self.outcomes)}
        # Device time and wall time cannot be compared, so a case that ever needs the wall clock keeps to it.
        self.on_wall_time = frozenset[str]().union(*(shot.needs_wall_time for shot in snapshots))
        figures = np.full((len(snapshots), len(self.column), len(COLUMNS)), np.nan)
        has_other_inputs = np.zeros(len(self.column), bool)
        for row, shot in zip(figures, snapshots, strict=True):
            columns = np.array([self.column[i] for i in shot.measured], int)
            row[columns] = shot.figures
            for case_id in self.on_wall_time & shot.metric_figures[WALL.name].keys():
                row[self.column[case_id]] = shot.metric_figures[WALL.name][case_id]
            other = columns[
                np.array([not self.outcomes[i].has_inputs_of(shot.outcomes[i]) for i in shot.measured], bool)
            ]
            row[other] = np.nan
            has_other_inputs[other] = True
        self.with_other_inputs = list(compress(self.column, has_other_inputs))
        self._figures = {name: figures[:, :, number] for number, name in enumerate(COLUMNS)}
        self._is_foreign = np.array([own.is_foreign for own in self.outcomes.values()], bool)
        # The yardsticks say nothing about a GPU, and other tools do not time them.
        self.is_corrected = ~self._is_foreign & ~np.array([own.case.on_cuda for own in self.outcomes.values()], bool)

    @cached_property
    def follows_mean(self) -> NDArray[np.bool_]:
        """Mark the cases in which slow calls came or went.

        Users pay the mean, so their times follow it in every run.
        """
        uneven, processes = (np.nan_to_num(self._figures[name]) for name in ("uneven", "processes"))
        return changed_in_evenness(uneven * ~self._is_foreign, processes * ~self._is_foreign)

    @cached_property
    def hidden_rise(self) -> Floats:
        """Return the logarithm of a suspicious rise in the last run's mean.

        It is zero for a case that has no such rise, or that follows the mean already.
        """
        excess = self._figures["excess"][-1]
        past = self._figures["excess"][:-1]
        gap = excess - np.maximum(_mean(past), usual_stall(past[~np.isnan(past)]))
        holds = is_suspicious(gap, np.sqrt(self._figures["excess_variance"][-1]))
        return np.where(holds & ~self.follows_mean & ~self._is_foreign, gap, 0.0)

    @cached_property
    def medians(self) -> Floats:
        """Return the time as measured, which is raised to the mean for the cases that follow it."""
        return np.asarray(self._figures["median"] * np.exp(self._figures["excess"] * self.follows_mean))

    @cached_property
    def _slopes(self) -> Floats:
        """Fit how each case follows the yardsticks."""
        xx, xy, yy = (np.nansum(self._figures[name], axis=0) for name in ("xx", "xy", "yy"))
        dof = np.maximum(np.nansum(self._figures["processes"] - 1, axis=0) - 1, 1)
        return np.where(self.is_corrected, fit_slope(xx, xy, yy, dof).slope, 0.0)

    def _comparable_rows(self, yardstick: str) -> list[list[int]]:
        """Return the groups of runs in which a yardstick was the same code on the same machine."""
        groups = defaultdict(list)
        for row, shot in enumerate(self.snapshots):
            code = getattr(shot.environment, YARDSTICKS_MADE_OF[yardstick])
            groups[str(code), shot.environment.processor, shot.run.method].append(row)
        return list(groups.values())

    @cached_property
    def _slowness(self) -> Floats:
        """Return how slow the machine was while each case was measured."""
        slowness = np.zeros_like(self.medians)
        for name in YARDSTICKS_MADE_OF:
            for rows in self._comparable_rows(name):
                times = self._figures[name][rows]
                slowness[rows] += (times - _mean(times)) / len(YARDSTICKS_MADE_OF)
        return slowness

    @cached_property
    def _lasting_slowness(self) -> Floats:
        """Return how slow the machine was over each run as a whole."""
        return np.outer(np.nan_to_num(_mean(self._slowness.T[self.is_corrected])), self.is_corrected)

    @cached_property
    def levels(self) -> Floats:
        """Return the logarithm of the time, at the machine's usual speed."""
        time = self._figures["time"] + self._figures["excess"] * self.follows_mean
        return np.asarray(time - self._slopes * self._slowness - LASTING_SLOPE * self._lasting_slowness)

    @cached_property
    def systematic_error(self) -> Floats:
        """Return what one standard error in that correction would add to each level. It does not average out."""
        return np.asarray(self._lasting_slowness * list(map(lasting_spread, _mean(self.process_noise))))

    @cached_property
    def process_noise(self) -> Floats:
        """Return the variance between a run's processes."""
        xx, xy, yy, count = (self._figures[name] for name in ("xx", "xy", "yy", "processes"))
        scatter = np.maximum(yy - 2 * self._slopes * xy + self._slopes**2 * xx, 0) / np.maximum(count - 1, 1)
        alone = np.full(len(self.column), _UNKNOWN_NOISE**2)
        # Where runs have one process, as other tools' have, the history itself shows the noise between processes.
        for column in np.flatnonzero((count == 1).sum(axis=0) >= _FEWEST_TO_SHOW_NOISE):
            seen = variance_of_jumps(np.diff(self.levels[count[:, column] == 1, column]), _UNKNOWN_NOISE**2)
            alone[column] = min(seen, alone[column])
        return np.where(count == 1, alone, scatter)

    @property
    def processes(self) -> Floats:
        return self._figures["processes"]

    def last_load(self, case_id: str) -> Load:
        """Return how far the last run was kept from its core. Device time does not depend on that."""
        if self.outcomes[case_id].case.on_cuda and case_id not in self.on_wall_time:
            return Load(0.0, 0.0)
        return Load(*(float(self._figures[name][-1, self.column[case_id]]) for name in Load._fields))

    @cached_property
    def unexplained(self) -> Floats:
        """Return a run's further variance, from the luck of its slow calls and from an unknown speed of the machine.

        That speed is unknown in a run that shares its Python or numpy with too few others.
        """
        blind = np.zeros(len(self.snapshots))
        for name in YARDSTICKS_MADE_OF:
            groups = self._comparable_rows(name)
            for rows in (rows for rows in groups if len(groups) > 1 and len(rows) < _FEWEST_FOR_A_USUAL_SPEED):
                blind[rows] += 1 / len(YARDSTICKS_MADE_OF)
        slow_calls = self._figures["excess_variance"] * self.follows_mean
        return np.asarray(np.outer(blind * _MACHINE_WANDER, self._slopes) ** 2 + slow_calls)

    @cached_property
    def _readings(self) -> list[Floats]:
        """Return an array for each figure of a reference, by run, case and reference."""
        stacks = ([self._figures[f"{name}_{number}"] for number in range(MOST_REFERENCES)] for name in OF_A_REFERENCE)
        ratios, variances, times = (np.stack(stack, axis=2) for stack in stacks)
        slow_calls = (self._figures[name] * self.follows_mean for name in ("excess", "excess_variance"))
        return [ratios + next(slow_calls)[..., None], variances + next(slow_calls)[..., None], times]

    @cached_property
    def references(self) -> dict[object, str]:
        """Name each reference by its identity, in the order of their first runs."""
        runs = (reference for shot in self.snapshots for reference in shot.run.references)
        return {run.environment.identity: f"torch {run.environment.torch}" for run in runs}

    @cached_property
    def _scales(self) -> Ints:
        """Number each run's references from 1."""
        numbers = {identity: number for number, identity in enumerate(self.references, 1)}
        padded = ([*map(numbers.get, shot.references), *[ALONE] * MOST_REFERENCES] for shot in self.snapshots)
        return np.array([row[:MOST_REFERENCES] for row in padded])

    def readings(self, case_id: str, rows: NDArray[np.intp]) -> ReferenceRatios:
        """The references run a user's code too, so each edit of it begins new scales."""
        ratios, variances, times = (values[rows, self.column[case_id]] for values in self._readings)
        edits = np.zeros(len(rows), int)
        if self.outcomes[case_id].code:
            digests = [repr(self.snapshots[row].outcomes[case_id].code) for row in rows]
            edits = np.unique(digests, return_inverse=True)[1]
        scales = self._scales[rows] + len(self.references) * edits[:, None]
        return ReferenceRatios(
            np.where(np.isnan(ratios), ALONE, scales),
            ratios,
            variances,
            times,
            edits,
            self.processes[rows, self.column[case_id]],
        )

    def times_of(self, reference: object) -> Floats:
        """Return the logarithms of one reference's own times. A user's code may be edited, and so is left out."""
        is_it = self._scales == list(self.references).index(reference) + 1
        times = np.fmax.reduce(np.where(is_it[:, None, :], self._readings[2], np.nan), axis=2)
        return np.asarray(times[:, [not own.code for own in self.outcomes.values()]])

    @cached_property
    def builds(self) -> dict[str, list[int]]:
        """Return the rows of each build. Builds that share a name are told apart by their commits."""
        rows: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, shot in enumerate(self.snapshots):
            rows[shot.build][shot.version.revision].append(row)
        named = {
            f"{name} ({commit[:9]})" if commit and len(commits) > 1 else name: found
            for name, commits in rows.items()
            for commit, found in commits.items()
        }
        return dict(sorted(named.items(), key=lambda item: item[1]))

    def by_build(self, values: Floats) -> Floats:
        return np.array([_mean(values[rows]) if len(rows) > 1 else values[rows[0]] for rows in self.builds.values()])


def group_into_series(snapshots: Iterable[Snapshot]) -> list[Series]:
    """Group the snapshots into series, and put the one with the newest run first."""
    groups = group_alike(snapshots, lambda shot: shot.run)
    newest_first = sorted(groups, key=lambda group: max(map(made_at, group)), reverse=True)
    return [Series(in_build_order(group)) for group in newest_first]
