import re
from collections import Counter

import pytest
from support.helpers import simulated_run

from bagbench.model.case import Case
from bagbench.model.suite import Suite
from bagbench.render.selfcheck import ClockCheck, Resolution
from bagbench.workflows.selfcheck import resolution_of

SHAPE = {"op": "embedding", "rows": 100, "lookups": 8}


def test_real_workers_slow_only_the_planted_case(cli, monkeypatch):
    """No noise can hide the planted slowdown. If it leaked into the other cases, each would be a false alarm."""
    monkeypatch.setattr("bagbench.workflows.selfcheck.suites", lambda: [Suite([], {}, selfcheck_cases=[SHAPE])])
    monkeypatch.setattr("bagbench.workflows.selfcheck._PLANTED", (0.0, 0.0, 0.0, 30.0))
    result = cli("selfcheck", "--budget", "1s")
    assert result.exit_code == 0
    assert result.stdout.startswith("Smallest slowdown reliably caught: 3000% paired")
    paired, _ = re.search(r"^false alarms +(\d) of 3 +(\d) of 3", result.stdout, re.MULTILINE).groups()
    assert int(paired) <= 1  # The stated error rate allows a real machine one, now and then.
    assert ("raised a false alarm" in result.stdout) == (paired != "0")


@pytest.mark.parametrize("pairing", ["p", None])
@pytest.mark.parametrize(("unplanted", "false_alarms"), [((1, 1), 0), ((1, 1.3), 1), ((0.7, 1.3), 2)])
def test_any_alarm_where_nothing_was_planted_counts_as_false(monkeypatch, pairing, unplanted, false_alarms):
    monkeypatch.setattr("bagbench.workflows.selfcheck._PLANTED", (0.0, 0.0, 0.2, 0.3))
    factors = [*unplanted, 1, 1.3]  # The slowdown of 20% does not show.
    cases = [Case({**SHAPE, "seed": seed}) for seed in range(len(factors))]
    base = simulated_run(cases, 0, lambda case: 1, 10, 0.003, pairing=pairing)
    new = simulated_run(cases, 1, lambda case: factors[case["seed"]], 10, 0.003, pairing=pairing)
    resolution = resolution_of(base, new)
    assert (resolution.false_alarms, resolution.same_build.total()) == (false_alarms, 2)
    assert resolution.caught == {0.2: (0, 1), 0.3: (1, 1)}


def test_the_smallest_slowdown_needs_every_larger_one_caught_too():
    assert Resolution(Counter(), {0.02: (5, 5), 0.05: (2, 5), 0.1: (4, 5), 0.3: (5, 5)}).smallest_caught == 0.1
    assert Resolution(Counter(), {0.1: (5, 5), 0.3: (0, 5)}).smallest_caught is None


def test_the_gpu_clock_check_can_fail():
    checks = [
        ClockCheck("a", 1.05, 1.0),
        ClockCheck("b", 1.5, 1.0),
        ClockCheck("c", 1.0, 0.0),
        ClockCheck("d", problem="x"),
    ]
    assert [check.agrees for check in checks] == [True, False, False, False]
