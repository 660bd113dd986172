"""The hunt's searches, on a simulated machine whose times are functions of a case's values."""

import math
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.model.case import Case
from bagbench.model.finding import FindingKind
from bagbench.model.suite import built_in
from bagbench.search.faults import Attempt, OutOfTime
from bagbench.search.leads import LeadSearch
from bagbench.search.space import CaseSpace
from bagbench.search.terms import fit_range
from bagbench.search.terrain import Reading, Terrain, Tier
from bagbench.search.wins import WinSearch

CACHE_BYTES = 2**25


def plain_seconds(case):
    return 5e-6 + 2e-10 * case["bags"] * case["bag_size"] * case["dim"]


class Machine:
    """It is both the screener and the examiner. One reading in fifty is far off."""

    def __init__(self, new_seconds, base_seconds, fails, screenings):
        self.new_seconds = new_seconds
        self.base_seconds = base_seconds
        self.fails = fails
        self.end = screenings / 30
        self.cases = []
        self.random = random.Random(0)

    def now(self):
        return len(self.cases) / 30

    def screen(self, base, new, in_fresh_process, check):
        if self.now() >= self.end:
            raise OutOfTime
        self.cases.append(new)
        if check and self.fails(new):
            return Attempt(FindingKind.FAILED, "wrong")
        noise = self.random.gauss(0, 0.5 if self.random.random() < 0.02 else 0.03)
        return Reading(math.log(self.new_seconds(new) / self.base_seconds(base)) + noise, self.base_seconds(base))

    def attempt(self, cases, in_fresh_process=False):
        return [Attempt(FindingKind.FAILED, "wrong") if self.fails(case) else Attempt(None) for case in cases]

    def has_time_to_trace(self):
        return True

    def other_side_passes(self, point):
        return True


def hunted(make_search, new_seconds, base_seconds=plain_seconds, fails=lambda case: False, screenings=600, seed=0):
    held = {"op": ["embedding_bag"]}
    space = CaseSpace(built_in()["embedding_bag"], held, Case, 24 * CACHE_BYTES)
    machine = Machine(new_seconds, base_seconds, fails, screenings)
    terrain = Terrain(machine, seed, CACHE_BYTES)
    terrain.add(space, CaseSpace(space.benchmark, held, Case, CACHE_BYTES), machine)
    search = make_search(terrain, space.valid_case)
    with suppress(OutOfTime):
        while search.step(machine.end):
            pass
    return search, terrain, machine


def between_builds(terrain, base):
    return LeadSearch(terrain, 1.2, base)


def for_cliffs(terrain, base):
    return LeadSearch(terrain, 2.0, None)


def for_wins(terrain, base):
    return WinSearch(terrain, 1.2, base)


def changed(holds, factor):
    return lambda case: plain_seconds(case) * (factor if holds(case) else 1)


def conditions(search):
    return [(finding.kind.value, finding.condition) for finding in search.take_candidates(is_last=False)]


@pytest.mark.parametrize(
    ("holds", "condition"),
    [
        (
            lambda c: c["dim"] % 8 and c["index_dtype"] == "int32",
            "dim is not a multiple of 8, and index_dtype is int32",
        ),
        (lambda c: c["bag_size"] > 100 and c["mode"] == "mean", "bag_size is at least 101, and mode is mean"),
        (lambda c: 96 <= c["dim"] <= 200 and c["sparse"], "dim is from 96 to 200, and sparse is true"),
    ],
)
def test_a_slowdown_is_one_finding_with_its_condition(holds, condition):
    assert conditions(hunted(between_builds, changed(holds, 1.6))[0]) == [("slower", condition)]


def test_a_speedup_and_a_wrong_result_are_found_beside_each_other():
    def fails(case):
        return case["dtype"] == "float16" and case["mode"] == "mean"

    search, terrain, _ = hunted(between_builds, changed(lambda case: case["input_2d"], 0.5), fails=fails)
    assert conditions(search) == [("faster", "input_2d is true")]
    (fault,) = terrain.fault_searches["embedding_bag"].findings
    assert fault.condition == "mode is mean, and dtype is float16"


def test_a_fixed_cost_in_every_call_is_one_finding():
    ((kind, _),) = conditions(hunted(between_builds, lambda case: plain_seconds(case) + 1e-5)[0])
    assert kind == "slower"


def test_noise_gives_no_finding_and_large_tables_get_their_share():
    search, terrain, machine = hunted(between_builds, plain_seconds)
    assert conditions(search) == []
    assert terrain.seconds_by_tier[Tier.BEYOND_CACHE] >= 0.1 * machine.now()
    assert max(case["rows"] * case["dim"] for case in machine.cases) > CACHE_BYTES / 2


def test_a_seed_fixes_the_first_draws():
    def ids(seed):
        return [case.id for case in hunted(between_builds, plain_seconds, screenings=90, seed=seed)[2].cases]

    assert ids(1) == ids(1) != ids(2)


def test_a_cliff_has_its_twin_and_its_way_round():
    seconds = changed(lambda case: case["table_layout"] == "strided", 5)
    (cliff,) = hunted(for_cliffs, seconds, seconds, screenings=300)[0].take_candidates(is_last=False)
    assert (cliff.kind, cliff.condition) == (FindingKind.CLIFF, "table_layout is strided")
    assert cliff.against.id == cliff.case.with_values(table_layout="contiguous").id
    assert ".contiguous()" in cliff.way_round


@pytest.mark.parametrize("seed", [0, 1])  # One meets it against a larger case, and one against another mode.
def test_a_cliff_of_a_size_is_one_finding_without_a_way_round(seed):
    seconds = changed(lambda case: case["dim"] % 4 and case["mode"] == "sum", 5)
    (cliff,) = hunted(for_cliffs, seconds, seconds, screenings=500, seed=seed)[0].take_candidates(is_last=False)
    assert cliff.condition == "dim is not a multiple of 4, and mode is sum"
    assert cliff.way_round is None


@pytest.mark.parametrize(
    "wins",
    [
        lambda c: c["bags"] * c["bag_size"] >= 512 and c["dim"] % 8 == 0,
        lambda c: c["bags"] * c["bag_size"] >= 2 * c["rows"],
    ],
)
def test_a_dispatchers_condition_is_judged_on_later_cases(wins):
    search = hunted(for_wins, lambda case: plain_seconds(case) * (0.6 if wins(case) else 1.5), screenings=850)[0]
    (dispatch,) = search.dispatches
    assert dispatch.judged >= 100
    assert 0.9 * dispatch.judged <= dispatch.right <= dispatch.judged
    for bags, dim in [(4096, 64), (4096, 63), (2, 64)]:
        case = Case({"op": "embedding_bag", "rows": 1000, "bags": bags, "dim": dim, "bag_size": 16})
        assert eval(dispatch.expression, {**case.benchmark.defaults, **case}) == wins(case)


def test_a_dispatchers_condition_tests_only_what_a_kernel_can_see():
    search = hunted(for_wins, changed(lambda case: case["distribution"] != "uniform", 0.5), screenings=300)[0]
    (dispatch,) = search.dispatches
    assert "distribution" not in dispatch.expression and dispatch.judged


@given(st.integers(2, 40), st.integers(3, 40))
def test_a_range_is_recovered_from_exact_readings(least, length):
    shows = {size: least <= size <= least + length for size in range(1, 100)}
    fitted = fit_range(shows, least + 1)
    assert (fitted.least.size, fitted.most.size, fitted.pattern.words) == (least, least + length, "")


@given(st.sampled_from([2, 4, 8, 16]), st.integers(2, 98))
def test_one_wrong_reading_does_not_hide_a_pattern(modulus, wrong):
    shows = {size: size % modulus != 0 for size in range(1, 100)}
    truth = dict(shows)
    shows[wrong] = not shows[wrong]
    fitted = fit_range(shows, 51)
    assert sum(fitted.holds(size) != is_shown for size, is_shown in truth.items()) <= 2
