"""Reduces the samples of each case of a run to one row of figures, which is all that a history needs.

A figure is a natural logarithm, unless its description says otherwise.

    median           The median of all samples, in seconds.
    time             The mean over the processes of each one's median.
    calls, gathers   The mean over the processes of that yardstick's time.
    processes        The number of processes.
    xx, xy, yy       The sums of squares and products of the processes' yardsticks (x) and times (y), about their means.
    excess           How far the processes' means lie above their medians.
    excess_variance  The variance of that.
    uneven           The number of processes whose mean lies far above their median.
    preempted        The mean of the replicates' shares of this name, and likewise `taken_off`.

Each reference adds three more, whose names end in its number.

    ratio            The case's time over the reference's.
    ratio_variance   The variance of that.
    reference_time   The reference's own time.

The arithmetic takes all cases at once, since a year of runs has hundreds of thousands.
"""

import warnings
from itertools import chain

import numpy as np

from bagbench.judge.references import counterpart
from bagbench.judge.run_warnings import YARDSTICKS_MADE_OF
from bagbench.limits import MOST_REFERENCES
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate
from bagbench.stats import groups, turns
from bagbench.stats.groups import Floats, Ints
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.load import Load, doubt_from_load
from bagbench.stats.model import combine
from bagbench.stats.stored import BLIND_DRIFT
from bagbench.stats.uneven_runs import UNEVEN_RATIO

_OF_THE_BUILD = (
    *("median", "time", *YARDSTICKS_MADE_OF, "processes", "xx", "xy", "yy"),
    *("excess", "excess_variance", "uneven", "preempted", "taken_off"),
)
_OF_A_REFERENCE = ("ratio", "ratio_variance", "reference_time")
COLUMNS = (*_OF_THE_BUILD, *(f"{name}_{number}" for number in range(MOST_REFERENCES) for name in _OF_A_REFERENCE))

Figures = dict[str, Floats]  # The keys are among COLUMNS.


def column_means(values: Floats) -> Floats:
    """Return the mean of each column, over the rows that have a value."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A column may have no value at all.
        return np.asarray(np.nanmean(values, axis=0))


def _mean_by_case(values: Floats, processes: Ints) -> Floats:
    """Average an array that has an entry for each process of each case."""
    return groups.sums(values, processes) / processes


def _times_and_yardsticks(replicates: list[Replicate], medians: Floats, processes: Ints) -> Figures:
    logarithms = {"time": np.log(medians)}
    for name in YARDSTICKS_MADE_OF:
        logarithms[name] = np.log([replicate.yardsticks.get(name, 1.0) for replicate in replicates])
    means = {name: _mean_by_case(values, processes) for name, values in logarithms.items()}
    centred = {name: values - np.repeat(means[name], processes) for name, values in logarithms.items()}
    x = np.mean([centred[name] for name in YARDSTICKS_MADE_OF], axis=0)
    y = centred["time"]
    return means | {
        "xx": groups.sums(x * x, processes),
        "xy": groups.sums(x * y, processes),
        "yy": groups.sums(y * y, processes),
    }


def _slow_calls(mean_over_median: Floats, waiting: Floats, processes: Ints) -> Figures:
    """`waiting` is the share of a process's samples that went on waits for its core. A neighbour causes those."""
    # Taking the waits off may bring a mean down to its median, but no further.
    ratios = np.maximum(mean_over_median * (1 - waiting), np.minimum(mean_over_median, 1))
    mean = _mean_by_case(ratios, processes)
    relative_variance = np.maximum(_mean_by_case(ratios**2, processes) / mean**2 - 1, 0)
    return {
        "excess": np.log(mean),
        "excess_variance": relative_variance / np.maximum(processes - 1, 1),
        "uneven": groups.sums(np.where(ratios > UNEVEN_RATIO, 1.0, 0.0), processes),
    }


def _of_the_build(outcomes: list[Outcome]) -> Figures:
    replicates = [replicate for outcome in outcomes for replicate in outcome.replicates]
    processes = np.array([len(outcome.replicates) for outcome in outcomes])
    samples = np.fromiter(chain.from_iterable(replicate.samples for replicate in replicates), np.float64)
    samples_per_process = np.array([len(replicate.samples) for replicate in replicates])
    samples_per_case = np.add.reduceat(samples_per_process, groups.starts_of(processes))
    medians = groups.medians(samples, samples_per_process)
    means = groups.sums(samples, samples_per_process) / samples_per_process
    preempted = np.array([replicate.preempted for replicate in replicates])
    taken_off = np.array([replicate.taken_off for replicate in replicates])
    return {
        "median": groups.medians(samples, samples_per_case),
        "processes": processes,
        "preempted": _mean_by_case(preempted, processes),
        "taken_off": _mean_by_case(taken_off, processes),
        **_times_and_yardsticks(replicates, medians, processes),
        **_slow_calls(means / medians, preempted - taken_off, processes),
    }


def _against_reference(reference: Run, outcomes: list[Outcome], metric: str | None) -> tuple[list[int], Figures]:
    """Return the places in `outcomes` of the cases that took turns with the reference, and those cases' figures."""
    places = []
    pairs = []
    doubts = []
    for place, outcome in enumerate(outcomes):
        in_reference = counterpart(reference, outcome)
        if in_reference is None:
            continue
        if metric:
            in_reference = in_reference.on_metric(metric)
        if paired_samples := turns.turn_by_turn(in_reference.replicates, outcome.replicates):
            places.append(place)
            pairs.append(paired_samples)
            doubts.append(doubt_from_load(Load.of(in_reference.replicates), Load.of(outcome.replicates)))
    if not places:
        return [], {}
    reference_times, build_times = turns.flattened(pairs)
    ratios = combine(turns.typical_ratios(reference_times, build_times))
    errors = np.where(ratios.processes < FEWEST_PAIRS, BLIND_DRIFT, ratios.error)
    return places, {
        "ratio": ratios.change,
        "ratio_variance": errors**2 + np.square(doubts),
        "reference_time": reference_times.mean_by_case(np.log(reference_times.seconds)),
    }


def figures_of(run: Run, outcomes: list[Outcome], metric: str | None = None) -> Floats:
    """Return a row of COLUMNS for each of these measured outcomes of the run, with NaN for what it lacks.

    If the outcomes hold a timed metric's samples in place of their times, `metric` names it.
    """
    table = np.full((len(outcomes), len(COLUMNS)), np.nan)
    if not outcomes:
        return table
    for name, values in _of_the_build(outcomes).items():
        table[:, COLUMNS.index(name)] = values
    for number, reference in enumerate(run.references):
        places, figures = _against_reference(reference, outcomes, metric)
        for name, values in figures.items():
            table[places, COLUMNS.index(f"{name}_{number}")] = values
    return table
