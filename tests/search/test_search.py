"""The search, on faults that are functions of a case's values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.model.case import Case
from bagbench.model.finding import FindingKind
from bagbench.model.suite import built_in
from bagbench.search.conditions import rule_for_sizes
from bagbench.search.faults import Attempt, FaultSearch, OutOfTime
from bagbench.search.space import CaseSpace, boundaries


class Examiner:
    def __init__(self, fails, declines, most):
        self.fails, self.declines, self.most = fails, declines, most
        self.cases = []

    def attempt(self, cases, in_fresh_process=False):
        return list(map(self._attempt, cases))

    def _attempt(self, case):
        if len(self.cases) >= self.most:
            raise OutOfTime
        self.cases.append(case)
        if self.declines(case):
            return Attempt(FindingKind.UNSUPPORTED, "declined")
        return Attempt(FindingKind.FAILED, "wrong") if self.fails(case) else Attempt(None)

    def has_time_to_trace(self):
        return len(self.cases) < self.most - 150

    def other_side_passes(self, point):
        return True


def search(fails, declines=lambda case: False, most=700, **held):
    space = CaseSpace(built_in()["embedding_bag"], {"op": ["embedding_bag"], **held}, Case, 2**25)
    examiner = Examiner(fails, declines, most)
    searched = FaultSearch(space, examiner, seed=0)
    searched.run()
    return searched, examiner


def conditions(searched, kind=FindingKind.FAILED):
    return [finding.condition for finding in searched.findings if finding.kind is kind]


@pytest.mark.parametrize(
    ("fails", "condition"),
    [
        (
            lambda c: c["dim"] % 8 and c["index_dtype"] == "int32",
            "dim is not a multiple of 8, and index_dtype is int32",
        ),
        (lambda c: c["bag_size"] > 100, "bag_size is at least 101"),
        (lambda c: c["bags"] == 1, "bags is 1"),
        (lambda c: c["mode"] != "sum", "mode is mean or max"),
        (
            lambda c: c["phase"] != "forward" and c["dtype"] == "bfloat16",
            "phase is backward or step, and dtype is bfloat16",
        ),
        (lambda c: c["dtype"] == "float32" and c["sparse"], "sparse is true, and dtype is float32"),
        (lambda c: c["coalesce"], "phase is backward or step, sparse is true, and coalesce is true"),
        (lambda c: True, "in every case that was tried"),
    ],
)
def test_a_fault_is_one_finding_with_its_condition(fails, condition):
    assert conditions(search(fails)[0]) == [condition]


def test_a_size_that_cannot_vary_is_named_by_its_value():
    assert rule_for_sizes([1], []).words == "1"


def test_the_simplest_case_is_the_nearest_to_the_plain_one():
    (finding,) = search(lambda case: case["dim"] % 8)[0].findings
    assert finding.case.id == "embedding_bag-forward-rows:100-dim:17-bags:8-bag_size:4-mode:sum-cpu"


def test_two_faults_and_a_decline_are_told_apart():
    searched, _ = search(lambda c: c["empty_bags"] or c["rows"] > 4096, declines=lambda c: c["dtype"] == "float64")
    assert sorted(conditions(searched)) == ["empty_bags is 0.25 or 0.9", "rows is at least 4097"]
    assert conditions(searched, FindingKind.UNSUPPORTED) == ["dtype is float64"]


def test_a_kernel_that_declines_the_plain_case_is_searched_from_one_that_it_takes():
    searched, _ = search(
        lambda c: c["lengths"] == "uniform", declines=lambda c: c["mode"] != "max" or c["dim"] != 128, most=1500
    )
    assert conditions(searched) == ["lengths is uniform"]


def test_a_fault_that_does_not_come_again_is_kept_once():
    calls = iter(range(1, 10_000))
    searched, _ = search(lambda case: next(calls) % 50 == 0)
    assert conditions(searched) == ["only in some calls, or only after other cases"]


def test_held_axes_stay_and_every_other_value_is_reached_first():
    searched, examiner = search(lambda case: False, most=300, dim=[7, 9], mode=["sum"])
    assert searched.coverage.has_tried_all_boundaries
    assert {(case["dim"], case["mode"]) for case in examiner.cases} == {(7, "sum"), (9, "sum")}
    for name, axis in built_in()["embedding_bag"].axes.items():
        if not isinstance(axis.space, range) and name not in ("mode", "api"):
            assert {case[name] for case in examiner.cases} >= set(axis.space), name


def test_a_short_budget_is_no_full_search():
    assert not search(lambda case: False, most=30)[0].coverage.has_tried_all_boundaries


@given(st.sets(st.integers(1, 300), min_size=1), st.sets(st.integers(1, 300)))
def test_a_rule_for_sizes_fits_all_that_was_seen(showing, others):
    rule = rule_for_sizes(showing, others - showing)
    assert {size for size in showing | others if rule.holds(size)} == showing


@given(st.integers(-50, 50), st.integers(1, 5000), st.integers(1, 9))
def test_the_boundaries_of_a_range_lie_in_it_and_hold_its_ends(start, length, step):
    values = range(start, start + length, step)
    assert {values[0], values[-1]} <= set(boundaries(values)) <= set(values)
