"""Seeded histories of one case. scripts/history_quality.py does the same with whole runs and measured noise."""

import math
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.model.verdict import Kind
from bagbench.stats.intervals import judge
from bagbench.stats.run_levels import Runs
from bagbench.stats.segmentation import segment
from bagbench.stats.trends import follow

NIGHTS, LIMIT = np.arange(60), math.log(1.05)


def trend(levels, noise, cases=200, window=90):
    return follow(Runs(np.asarray(levels, float), noise**2, *np.zeros((2, len(levels)))), LIMIT, cases, window)


def verdicts(trends):
    return list(judge([each.estimate for each in trends], np.full(len(trends), 0.05), sequential=False).verdict)


def heavy_noise(random, size):
    return size * random.standard_t(5, len(NIGHTS)) / math.sqrt(5 / 3)


def test_a_step_is_placed_to_within_a_night():
    random, placed = np.random.default_rng(0), []
    for start in random.integers(8, 53, 200):
        followed = trend(heavy_noise(random, 0.04) + math.log(1.15) * (start <= NIGHTS), 0.04)
        placed.append([abs(change.start - start) <= 1 for change in followed.changes] == [True])
    assert np.mean(placed) >= 0.9


def skewed_noise(random, size):
    return size * (random.gamma(4, size=len(NIGHTS)) - 4) / 2


def bursty_noise(random, size):
    """One night in 25 starts a burst of one or two nights, which are up to five standard deviations slower."""
    starts = random.random(len(NIGHTS)) < 0.04
    struck = starts | np.roll(starts & (random.random(len(NIGHTS)) < 0.5), 1)
    return size * (random.normal(size=len(NIGHTS)) + struck * random.uniform(0, 5, len(NIGHTS)))


@pytest.mark.parametrize("noise", [heavy_noise, skewed_noise])
def test_flat_histories_raise_no_alarm(noise):
    random, alarms = np.random.default_rng(1), 0
    for _ in range(20):
        trends = [trend(noise(random, size), size, cases=100) for size in 0.04 * random.lognormal(0, 0.5, 100)]
        alarms += any(each.changes for each in trends) or not {Kind.SLOWER, Kind.FASTER}.isdisjoint(verdicts(trends))
    assert alarms <= 1


def test_bursts_seldom_make_a_case_a_suspect():
    """A burst that covers the last nights cannot be told from a step, so the rate here is per case."""
    random = np.random.default_rng(1)
    kinds = verdicts([trend(bursty_noise(random, 0.04), 0.04, cases=1000) for _ in range(1000)])
    assert kinds.count(Kind.SLOWER) + kinds.count(Kind.FASTER) <= 1


@pytest.mark.parametrize(("slope", "verdict"), [(0.002, Kind.SLOWER), (-0.002, Kind.FASTER)])
def test_a_creep_is_caught_and_called_one(slope, verdict):
    random = np.random.default_rng(2)
    trends = [trend(heavy_noise(random, 0.015) + slope * NIGHTS, 0.015) for _ in range(100)]
    assert set(verdicts(trends)) == {verdict}
    assert np.mean([each.cause.is_creep and each.changes == [each.cause] for each in trends]) >= 0.9


@pytest.mark.parametrize("size", [0.7, -0.7])
def test_one_odd_night_is_no_change(size):
    followed = trend(np.where(NIGHTS == 30, size, 0.0), 0.01)
    assert (followed.changes, verdicts([followed])) == ([], [Kind.SAME])


@pytest.mark.parametrize(
    ("levels", "window", "verdict"),
    [
        ([0] * 20 + [0.2] * 30, 90, Kind.SLOWER),
        ([0] * 20 + [0.2] * 30, 10, Kind.SAME),
        ([0] * 20 + [0.2] * 10 + [0], 90, Kind.SAME),
        ([0] * 20 + [0.2, 0], 90, Kind.SAME),
        ([0.2] * 20 + [0] * 10, 90, Kind.FASTER),
        ([0.2] * 20 + [0] * 30, 10, Kind.SAME),
        ([0.2] * 20 + [0] * 3 + [0.2] * 30, 90, Kind.SLOWER),
        ([0.2] * 20 + [0] * 2 + [0.2] * 2, 90, Kind.SLOWER),
        ([0.2] * 20 + [0] * 2 + [0.2] * 3, 90, Kind.SAME),
        ([0.2] * 20 + [0] + [0.2] * 2, 90, Kind.SAME),
        ([*np.linspace(1, 0, 80), 0.1], 90, Kind.SLOWER),
        ([0.4] * 20 + [0] * 10 + [0.2] * 3, 90, Kind.SLOWER),
        ([0] * 20 + [-0.3], 90, Kind.FASTER),
        ([0, 0.3, 0.3], 90, Kind.SLOWER),
    ],
)
def test_the_baseline_is_the_fastest_level_in_the_window(levels, window, verdict):
    assert verdicts([trend(levels, 0.005, window=window)]) == [verdict]


@given(st.lists(st.floats(-1, 1).map(lambda level: round(level, 2)), min_size=2, max_size=40))
def test_any_history_gets_a_finite_estimate_from_earlier_runs(levels):
    followed = trend(np.array(levels) - 9, 0.02)
    assert 0 <= followed.baseline.start < followed.baseline.stop <= followed.cause.start < len(levels)
    assert len(followed.fitted) == len(levels)
    assert np.isfinite(followed.estimate).all()


@pytest.mark.parametrize("past", [3, 20])
@pytest.mark.parametrize("nights", [1, 2, 3, 4])
@pytest.mark.parametrize("factor", [1.2, 2, 10])
def test_losing_a_recent_speed_up_is_a_slowdown(past, nights, factor):
    levels = np.log([factor] * past + [1] * nights + [factor])
    followed = trend(levels + np.random.default_rng(3).normal(0, 0.01, len(levels)), 0.01, cases=20)
    assert (verdicts([followed]), followed.cause.start) == ([Kind.SLOWER], past + nights)
    assert followed.estimate.change == pytest.approx(math.log(factor), abs=0.04)


@pytest.mark.parametrize("nights", [4, 5, 6, 9, 30, 31])
@pytest.mark.parametrize("factor", [1.2, 3])
def test_a_slowdown_on_every_other_night_is_not_taken_for_noise(nights, factor):
    levels = np.log([factor, 1] * nights)[:nights][::-1] + np.random.default_rng(4).normal(0, 0.01, nights)
    slow_night, fast_night = (trend(part, 0.01, cases=20) for part in (levels, levels[:-1]))
    assert (verdicts([slow_night]), slow_night.noise < 0.02) == ([Kind.SLOWER], True)
    assert verdicts([fast_night]) != [Kind.FASTER]


def test_every_switch_of_an_alternating_history_is_a_change_point():
    assert [change.start for change in trend([0, 1] * 5, 0.01).changes] == list(range(1, 10))


@pytest.mark.parametrize("noise", [0.01, 0.15])
def test_two_runs_are_no_trend(noise):
    followed = trend([0, 0.84], noise)
    assert (followed.changes, followed.cause.is_creep, followed.estimate.change) == ([], False, 0.84)


@given(st.integers(0, 10_000), st.lists(st.floats(-2, 2), max_size=4), st.floats(-0.01, 0.01), st.integers(2, 60))
def test_the_mirror_history_has_the_mirror_change_points(seed, sizes, slope, nights):
    random = np.random.default_rng(seed)
    levels = heavy_noise(random, 0.02) + slope * NIGHTS + sum(s * (random.integers(nights) < NIGHTS) for s in sizes)
    followed, mirror = trend(levels[:nights], 0.02), trend(-levels[:nights], 0.02)
    assert mirror.changes == [change._replace(size=-change.size) for change in followed.changes]
    assert (mirror.noise, list(mirror.fitted)) == (followed.noise, list(-followed.fitted))


@given(st.integers(0, 10_000), st.lists(st.tuples(st.floats(0.15, 3), st.integers(3, 15)), min_size=2, max_size=4))
def test_a_lasting_speed_up_gets_the_mirror_verdict(seed, steps):
    sizes, lengths = zip(*steps, strict=True)
    levels = np.repeat(np.cumsum(sizes), lengths) + np.random.default_rng(seed).normal(0, 0.01, sum(lengths))
    followed, mirror = trend(levels, 0.01), trend(-levels, 0.01)
    assert verdicts([followed, mirror]) == [Kind.SLOWER, Kind.FASTER]
    assert (mirror.estimate.change, mirror.cause.start) == (-followed.estimate.change, followed.cause.start)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=9), st.floats(0, 1))
def test_segmentation_is_as_good_as_trying_every_cut(values, penalty):
    values, count = np.array(values), len(values)

    def cost(cuts):
        return sum(np.var(values[a:b]) * (b - a) + penalty for a, b in pairwise([0, *cuts, count]))

    segments = segment(values, penalty)
    every = (cuts for number in range(count) for cuts in combinations(range(1, count), number))
    assert [at for runs in segments for at in runs] == list(range(count))
    assert cost([runs.start for runs in segments[1:]]) == pytest.approx(min(map(cost, every)), abs=1e-9)


@pytest.mark.parametrize("times", [[1, 1.4, 1.41, 2, 3], [1, 1.3, 1.7, 1.7, 2.2, 2.2, 3]])
def test_a_history_that_is_mostly_steps_is_not_taken_for_noise(times):
    rising, falling = trend(np.log(times), 0.01), trend(-np.log(times), 0.01)
    assert verdicts([rising, falling]) == [Kind.SLOWER, Kind.FASTER]
    assert rising.noise < 0.02
