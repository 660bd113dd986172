"""Seeded simulations of the stated error rates."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.helpers import simulated_run
from support.simulated_machine import Machine, at_random, spread_of_times, steady

from bagbench.judge.changes import measure_changes
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.samples import Replicate
from bagbench.model.verdict import Kind
from bagbench.stats.intervals import ERROR_RATE, FEWEST_PAIRS, judge
from bagbench.stats.model import PROCESS_NOISE, Estimate, Readings, combine, moderated
from bagbench.stats.stored import stored_estimate
from bagbench.stats.turns import by_process, family_ratios, flattened, mean_ratios, typical_ratios

CASES = 40
TIMES = spread_of_times(5)


def sweeps(count, fault, threshold=0.05, budget=None, times=TIMES, **machine):
    return [Machine(seed, times, [fault] * len(times), **machine).compare(threshold, budget) for seed in range(count)]


def share(trials, holds):
    return np.mean([holds(change) for sweep in trials for change in sweep])


@pytest.mark.parametrize(("bursts", "threshold"), [(0.3, 1e-6), (0.3, 0.05)])
def test_false_alarms_over_a_sweep_with_early_stopping(bursts, threshold, few_pairs):
    """With next to no threshold, only the interval stands between noise and an alarm."""
    few_pairs(8)
    trials = sweeps(40, steady(1.0), threshold, times=TIMES[::2], bursts=bursts)
    has_alarm = [any(change.kind in (Kind.SLOWER, Kind.FASTER) for change in sweep) for sweep in trials]
    assert np.mean(has_alarm) <= ERROR_RATE


def test_a_large_sweep_beside_a_neighbour_raises_no_alarm_and_is_mostly_shown_the_same():
    trials = sweeps(3, steady(1.0), times=spread_of_times(CASES), bursts=0.3)
    assert share(trials, lambda change: change.kind in (Kind.SLOWER, Kind.FASTER) or change.ratio > 1.5) == 0
    assert share(trials, lambda change: change.kind == Kind.SAME) >= 0.9


@pytest.mark.parametrize("truth", [1.04, 1.07, 1.3])
def test_intervals_cover_the_truth_with_early_stopping(truth):
    """Stopping can bias a case on either side of the threshold. The test of false alarms covers a truth of 1."""
    trials = sweeps(20, steady(truth), bursts=0.2, noise=0.03)
    assert share(trials, lambda change: change.low <= truth <= change.high) >= 1 - ERROR_RATE


@pytest.mark.parametrize(("truth", "kind"), [(1.1, Kind.SLOWER), (0.9, Kind.FASTER), (1, Kind.SAME)])
def test_the_rule_has_power(truth, kind):
    trials = sweeps(20, steady(truth), bursts=0.2)
    assert share(trials, lambda change: (change.kind, change.intermittent) == (kind, False)) >= 0.95


@pytest.mark.parametrize(("period", "mean"), [(3, 1.2), (50, 1.2), (10, 1.9), (50, 3)])
def test_a_slowdown_in_some_calls_is_slower_by_its_mean(period, mean):
    trials = sweeps(10, at_random(period, mean), times=[2e-5, 2e-4, 1e-3])
    assert share(trials, lambda change: change.kind == Kind.SLOWER) >= 0.9
    assert share(trials, lambda change: change.low <= mean <= change.high) >= 0.9
    assert share(trials, lambda change: change.new_seconds / change.base_seconds == pytest.approx(change.ratio)) >= 0.9


def test_slow_calls_that_single_samples_show_are_called_intermittent():
    trials = sweeps(10, at_random(20, 1.5), times=[1e-3, 5e-3])
    assert share(trials, lambda change: change.intermittent) >= 0.9


@pytest.mark.parametrize("truth", [1.2, 2])
def test_a_warm_up_that_reads_slow_on_one_side_does_not_bias_the_ratio(truth):
    """With samples of unequal length, the cold first calls would weigh more on one side."""
    trials = sweeps(10, steady(truth), times=[5e-5, 1e-4, 2e-4], coldness=4)
    assert share(trials, lambda change: change.ratio == pytest.approx(truth, rel=0.04)) >= 0.9


def test_a_clear_case_takes_two_pairs_and_an_unclear_one_no_more_than_twelve():
    changes = Machine(0, [1e-4] * 3, [steady(1.0), steady(2), steady(1.05)], noise=0.003).compare()
    assert [change.processes for change in changes] == [FEWEST_PAIRS, FEWEST_PAIRS, 12]


def test_progress_counts_the_decided_cases_and_foresees_the_end():
    machine = Machine(0, spread_of_times(CASES), [steady(1.0)] * CASES)
    machine.compare()
    for now, progress in machine.forecasts[CASES // 2 : 2 * CASES]:
        assert now + progress.seconds_left == pytest.approx(machine.now, rel=0.4)
    decided = [int(progress.activity.split()[2]) for _, progress in machine.forecasts]
    assert decided[0] == 0 and decided[-1] > 0.7 * CASES


def test_a_slow_case_uses_up_nobody_elses_share():
    machine = Machine(0, [1e-4] * 3, [steady(1.0), steady(1.05), steady(5e4)])
    same, near_threshold, sleeper = machine.compare(budget=30)
    assert (same.kind, sleeper.kind, sleeper.processes) == (Kind.SAME, Kind.SLOWER, FEWEST_PAIRS)
    assert near_threshold.processes > 20


@pytest.mark.parametrize("budget", [1e-3, 5])
def test_a_slow_start_costs_no_budget_and_an_undecided_case_gets_five_pairs(budget):
    machine = Machine(0, [1e-4] * 2, [steady(1.05), steady(3)], startup_seconds=300, noise=0.003)
    undecided, slower = machine.compare(budget=budget)
    assert (slower.kind, undecided.processes >= 5) == (Kind.SLOWER, True)
    assert 0.8 * budget < machine.spent.total() < 1.1 * budget + 3


def stored_means(slow, preempted=0.0):
    """The change between two stored runs, in the second of which `slow` gives each sample's factor."""
    random, case = np.random.default_rng(7), Case({"op": "embedding"})
    runs = [simulated_run([case], seed, processes=12) for seed in (1, 2)]
    for replicate in runs[1].outcomes[case.id].replicates:
        replicate.samples = (np.tile(replicate.samples, 10) * slow(random, np.ones(40, int))).tolist()
        replicate.preempted = preempted
    return measure_changes(*runs, [case.id], Thresholds())[case.id]


def test_stored_runs_follow_the_mean_too_unless_the_worker_lost_its_core():
    change = stored_means(at_random(10, 2))
    assert (change.kind, change.intermittent, change.low < 2 < change.high) == (Kind.SLOWER, True, True)
    assert stored_means(at_random(10, 2), preempted=0.5).kind in (Kind.SAME, Kind.INCONCLUSIVE)
    assert not stored_means(steady(1.0)).intermittent


def stored_sweep(random, truth, machine, lasting=0.0):
    """Each case follows the machine with its own slope, and each run has some drift of its own."""
    estimates = []
    for _ in range(CASES):
        slope, noise, sides = random.normal(0.65, 0.2), 0.035 * random.lognormal(0, 0.3), []
        unseen = lasting * random.uniform(0, 2) * math.log(machine)
        for change, state in ((0, 0), (math.log1p(truth) + unseen, math.log(machine))):
            levels = state + random.choice([0, 0.6], 6, p=[0.8, 0.2]) + random.normal(0, 0.03, 6)
            times = np.exp(change + slope * levels + random.normal(0, 0.01) + random.normal(0, noise, 6))
            sides.append([Replicate(n, [times[n]], {"calls": math.exp(levels[n])}) for n in range(6)])
        estimates.append(stored_estimate(*sides, ["calls"], run_shift=math.log(machine)))
    return judge(estimates, np.full(CASES, 0.05), sequential=False)


@pytest.mark.parametrize(("machine", "lasting"), [(1.0, 0), (1.8, 0), (1.25, 0.4)])
def test_stored_runs_keep_their_error_rates_when_the_machine_changes_speed(machine, lasting):
    """`lasting` is a neighbour that stays for a whole run, and slows cases more than the yardsticks show."""
    random = np.random.default_rng(4)
    sweeps = [stored_sweep(random, 0, machine, lasting) for _ in range(400)]
    assert np.mean([np.isin(sweep.verdict, [Kind.SLOWER, Kind.FASTER]).any() for sweep in sweeps]) <= ERROR_RATE
    assert np.mean([(sweep.low <= 1) & (sweep.high >= 1) for sweep in sweeps]) >= 1 - ERROR_RATE


def test_stored_runs_catch_30_percent():
    random = np.random.default_rng(5)
    assert np.mean([stored_sweep(random, 0.3, 1.0).verdict == Kind.SLOWER for _ in range(20)]) >= 0.9


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_the_error_is_never_below_that_of_students_t_and_equals_it_where_processes_scatter(changes):
    estimate = combine(Readings(np.array(changes), np.zeros(len(changes)), np.array([len(changes)]))).of_case(0)
    assert estimate.change == pytest.approx(np.mean(changes), abs=1e-9)
    assert estimate.error >= stats.sem(changes) - 1e-9
    if np.std(changes, ddof=1) > PROCESS_NOISE:
        assert estimate.error == pytest.approx(stats.sem(changes))


runs = st.lists(st.lists(st.floats(1e-6, 1), min_size=4, max_size=4), min_size=3, max_size=3)


def replicates(samples, factor=1.0):
    return [Replicate(n, [factor * time for time in times], {"calls": 1.0 + n}) for n, times in enumerate(samples)]


def in_turns(ratios):
    return lambda base, new: combine(ratios(*flattened([by_process(base, new)]))).of_case(0)


paired_estimate = in_turns(typical_ratios)
turns = st.lists(st.tuples(st.floats(1e-6, 1), st.floats(1e-6, 1)), min_size=1, max_size=9)


@given(st.lists(st.lists(turns, min_size=1, max_size=4), min_size=2, max_size=2))
@pytest.mark.parametrize("ratios", [typical_ratios, mean_ratios, family_ratios])
def test_of_two_cases_neither_estimate_depends_on_the_other(ratios, cases):
    sides = [[replicates([[turn[side] for turn in pair] for pair in case]) for side in (0, 1)] for case in cases]
    together = combine(ratios(*flattened([by_process(*case) for case in sides])))
    for place, case in enumerate(sides):
        assert together.of_case(place) == pytest.approx(in_turns(ratios)(*case), abs=1e-6)


def test_a_process_gives_the_mean_of_the_middle_half_with_a_variance_that_holds():
    noise = np.random.default_rng(0).standard_t(3, (4000, 40)) * 0.05
    readings = typical_ratios(*flattened([[([1.0] * 40, np.exp(row).tolist()) for row in noise]]))
    assert readings.values == pytest.approx(stats.trim_mean(noise, 0.25, axis=1))
    assert readings.variances == pytest.approx(np.var(readings.values), rel=0.1)


@given(runs, runs, st.floats(0.1, 10))
@pytest.mark.parametrize(
    "estimate",
    [*map(in_turns, (typical_ratios, mean_ratios, family_ratios)), partial(stored_estimate, yardsticks=["calls"])],
)
def test_estimates_are_symmetric_and_scale(estimate, base, new, factor):
    forward = estimate(replicates(base), replicates(new))
    assert estimate(replicates(new), replicates(base))[:2] == pytest.approx((-forward.change, forward.error), abs=1e-6)
    assert estimate(replicates(base), replicates(new, factor)).change == pytest.approx(
        forward.change + math.log(factor), abs=1e-6
    )


def test_no_number_of_samples_makes_up_for_the_luck_of_one_process():
    estimate = paired_estimate(replicates([[1.0] * 1000]), replicates([[2.0] * 1000]))
    assert estimate.error >= PROCESS_NOISE
    assert not judge([estimate], np.array([0.05]), sequential=True).settled


def test_same_needs_an_interval_inside_the_threshold():
    estimates = [
        Estimate(0.0, 0.001, 9, units=10),
        Estimate(0.0, 0.05, 9, units=10),
        Estimate(0.03, 0.001, 9, units=10),
    ]
    assert list(judge(estimates, np.full(3, 0.05), sequential=True).verdict) == [
        Kind.SAME,
        Kind.INCONCLUSIVE,
        Kind.SAME,
    ]


def test_a_noisy_case_gets_more_turns():
    quiet, noisy = (Machine(0, [1e-5], [steady(1.05)], bursts=bursts, noise=0.003) for bursts in (0, 1))
    (of_quiet,), (of_noisy,) = quiet.compare(), noisy.compare()
    assert noisy.spent[0] / of_noisy.processes > 2 * quiet.spent[0] / of_quiet.processes


def test_borrowing_adds_dof_but_never_shrinks_a_noisy_cases_error():
    scales = np.append(np.random.default_rng(6).uniform(0.5, 1.5, 39), 20)
    borrowed, dof = moderated(scales, np.full(40, 3.0))
    assert (dof > 3).all() and (borrowed >= scales).all() and borrowed[-1] == 20
