"""Estimates each case's change by the best evidence that two runs offer: turns, a reference, or times."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bagbench.judge.references import SharedReference, shared_references, took_turns
from bagbench.judge.run_warnings import shared_yardsticks
from bagbench.model.environment import Environment
from bagbench.model.metric import PEAK_MEMORY
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.stats import stored, turns
from bagbench.stats.groups import starts_of
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import Estimate, combine, difference

_CASES_FOR_A_SHIFT = 200  # A choice. More cases would take longer, and hardly steady the average.

Shards = tuple[int | None, int | None]  # A case's shards in the base run and in the new one.


class Sides(NamedTuple):
    base: Outcome
    new: Outcome
    metric: str | None = None  # The outcomes hold this metric's samples in place of their own times.

    @property
    def is_foreign(self) -> bool:
        return self.base.is_foreign or self.new.is_foreign

    @property
    def loads(self) -> tuple[Load, Load]:
        """Device time does not depend on the host's cores."""
        if self.new.case.on_cuda and not self.metric:
            return Load(0.0, 0.0), Load(0.0, 0.0)
        return Load.of(self.base.replicates), Load.of(self.new.replicates)


class Evidence(NamedTuple):
    typical: Estimate
    mean: Estimate
    turn_noise: tuple[float, float] = (math.nan, math.nan)  # One turn has this standard deviation in each estimate.
    reference_seconds: tuple[float, float] | None = None  # The common reference had these times in the two runs.

    def with_drift(self, *deviations: float) -> "Evidence":
        return self._replace(typical=self.typical.with_drift(*deviations), mean=self.mean.with_drift(*deviations))


def are_paired(base: Run, new: Run) -> bool:
    return base.pairing is not None and base.pairing == new.pairing


def _environments_by_shard(run: Run) -> dict[int | None, Environment]:
    environments: dict[int | None, Environment] = {None: run.environment}
    environments.update(run.shard_environments.items())
    return environments


def yardsticks_by_shard(base: Run, new: Run) -> dict[Shards, list[str]]:
    """Return the yardsticks that mean the same in both runs. The cases of a merged run ran on several machines."""
    is_same_method = base.method == new.method
    return {
        (base_shard, new_shard): shared_yardsticks(before, after) if is_same_method else []
        for base_shard, before in _environments_by_shard(base).items()
        for new_shard, after in _environments_by_shard(new).items()
    }


def in_turns(cases: Mapping[str, Sides]) -> dict[str, Evidence]:
    """Return the evidence on those of the cases whose sides took turns."""
    pairs = {case_id: turns.turn_by_turn(case.base.replicates, case.new.replicates) for case_id, case in cases.items()}
    ids = [case_id for case_id, case in cases.items() if pairs[case_id] and not case.is_foreign]
    if not ids:
        return {}
    base, new = turns.flattened([pairs[case_id] for case_id in ids])
    typical_readings = turns.typical_ratios(base, new)
    mean_readings = turns.mean_ratios(base, new)
    typicals = combine(typical_readings)
    means = combine(mean_readings)
    # The variance of a process's reading is that of one turn, over its number of turns.
    first_processes = starts_of(base.processes)
    typical_noise = np.sqrt(typical_readings.variances * base.turns)[first_processes]
    mean_noise = np.sqrt(mean_readings.variances * base.turns)[first_processes]
    evidence = {}
    for place, case_id in enumerate(ids):
        typical = typicals.of_case(place)
        mean = means.of_case(place)
        if base.processes[place] < FEWEST_PAIRS:  # Too few pairs give no interval.
            typical = Estimate(typical.change)
            mean = Estimate(mean.change)
        evidence[case_id] = Evidence(typical, mean, turn_noise=(float(typical_noise[place]), float(mean_noise[place])))
    return evidence


def _typical_logarithm(outcome: Outcome) -> float:
    return statistics.fmean(map(math.log, outcome.samples))


def _in_reference(shared: Sequence[SharedReference], case: Sides) -> tuple[Outcome, Outcome] | None:
    """Return the case's outcomes in the first reference that timed it in both runs."""
    for reference in shared:
        if outcomes := reference.outcomes(case.base, case.new):
            in_base, in_new = outcomes
            if case.metric:
                return in_base.on_metric(case.metric), in_new.on_metric(case.metric)
            return in_base, in_new
    return None


def _by_reference(base: Run, new: Run, cases: Mapping[str, Sides]) -> dict[str, Evidence]:
    """Each run has a ratio to the reference, and the change is the ratio of the two."""
    shared = shared_references(base, new)
    in_base: dict[str, Sides] = {}
    in_new: dict[str, Sides] = {}
    for case_id, case in cases.items():
        if outcomes := _in_reference(shared, case):
            first, second = outcomes
            in_base[case_id] = Sides(first, case.base, case.metric)
            in_new[case_id] = Sides(second, case.new, case.metric)
    base_ratios = in_turns(in_base)
    new_ratios = in_turns(in_new)
    evidence = {}
    for case_id in base_ratios.keys() & new_ratios.keys():
        case = cases[case_id]
        before = base_ratios[case_id].with_drift(doubt_from_load(*in_base[case_id].loads))
        after = new_ratios[case_id].with_drift(doubt_from_load(*in_new[case_id].loads))
        time_before = _typical_logarithm(in_base[case_id].base)
        time_after = _typical_logarithm(in_new[case_id].base)
        drifts = [stored.RATIO_DRIFT, stored.SHARE_OF_MACHINE * (time_after - time_before)]
        if not base.environment_of(case.base).has_hardware_of(new.environment_of(case.new)):
            drifts.append(stored.BLIND_DRIFT)
        evidence[case_id] = Evidence(
            difference(before.typical, after.typical),
            difference(before.mean, after.mean),
            reference_seconds=(math.exp(time_before), math.exp(time_after)),
        ).with_drift(*drifts)
    return evidence


def _run_shifts(cases: Sequence[Sides], yardsticks: Mapping[Shards, list[str]]) -> dict[Shards, float]:
    """Estimate how much slower the machine was in the new run as a whole."""
    shifts: dict[Shards, list[float]] = defaultdict(list)
    for base, new, _ in cases:
        shards = base.shard, new.shard
        if len(shifts[shards]) < _CASES_FOR_A_SHIFT:
            shifts[shards].append(stored.machine_shift(base.replicates, new.replicates, yardsticks[shards]))
    return {shards: statistics.fmean(of_cases) for shards, of_cases in shifts.items()}


def _gpu_clocks(outcome: Outcome) -> list[float]:
    return [replicate.cuda["sm_mhz"] for replicate in outcome.replicates if replicate.cuda.get("sm_mhz")]


def _drift_of_gpu(base: Run, new: Run, case: Sides) -> float | None:
    """Return how far the GPU's clock alone could have moved a stored device time, or None if that is unknown."""
    if case.metric or not base.environment_of(case.base).has_hardware_of(new.environment_of(case.new)):
        return None
    before = _gpu_clocks(case.base)
    after = _gpu_clocks(case.new)
    if not (before and after):
        return 0.0
    return abs(math.log(statistics.fmean(after) / statistics.fmean(before)))


def _of_times(base: Run, new: Run, case: Sides, yardsticks: Sequence[str], run_shift: float) -> Evidence:
    sides = case.base.replicates, case.new.replicates
    steady_within = None
    if case.base.case.on_cuda:  # The yardsticks say nothing about a GPU.
        yardsticks = ()
        run_shift = 0.0
        steady_within = _drift_of_gpu(base, new, case)
    typical = stored.stored_estimate(*sides, yardsticks, run_shift, steady_within)
    mean = stored.stored_estimate(*sides, yardsticks, run_shift, steady_within, average=statistics.fmean)
    evidence = Evidence(typical, mean.with_drift(stored.STALL_DRIFT)).with_drift(doubt_from_load(*case.loads))
    if took_turns(base, case.base) != took_turns(new, case.new):
        peak = case.new.exact.get(PEAK_MEMORY.name, case.base.exact.get(PEAK_MEMORY.name))
        return evidence.with_drift(stored.shift_from_turns(peak))
    return evidence


def _by_times(base: Run, new: Run, cases: Mapping[str, Sides], ids: Sequence[str]) -> dict[str, Evidence]:
    """Return the evidence on the cases with these ids. All the cases tell how the machine changed."""
    if not ids:
        return {}
    yardsticks = yardsticks_by_shard(base, new)
    if are_paired(base, new):  # A reference that is set against its own run keeps no yardsticks.
        yardsticks = {shards: [] for shards in yardsticks}
    shifts = _run_shifts([case for case in cases.values() if not case.is_foreign], yardsticks)
    evidence = {}
    for case_id in ids:
        case = cases[case_id]
        shards = case.base.shard, case.new.shard
        evidence[case_id] = _of_times(base, new, case, yardsticks[shards], shifts[shards])
    return evidence


def gather_evidence(base: Run, new: Run, cases: Mapping[str, Sides]) -> dict[str, Evidence]:
    if are_paired(base, new):
        evidence = {
            case_id: from_turns.with_drift(doubt_from_load(*cases[case_id].loads))
            for case_id, from_turns in in_turns(cases).items()
        }
    else:
        evidence = _by_reference(base, new, cases)
    for case_id, case in cases.items():
        if case.is_foreign:
            without_noise = Estimate(math.log(case.new.median / case.base.median))
            evidence[case_id] = Evidence(without_noise, without_noise)
    return evidence | _by_times(base, new, cases, [case_id for case_id in cases if case_id not in evidence])
