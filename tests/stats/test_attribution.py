"""How `explain` splits a call by function, shares out a change, and reads callgrind's counts."""

import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bagbench.engine.instructions import self_counts
from bagbench.engine.worker.functions import by_function
from bagbench.stats.attribution import attribute
from bagbench.stats.profiles import Contribution, PartKind


def part(kind, increase, error=0.1):
    return Contribution(kind, PartKind(kind), 10.0, 10.0 + increase, error, 1, 1)


def shares(parts, change, gap=0.0, on_device=False):
    attribution = attribute(parts, change, gap, on_device)
    return {cause.part.name: round(cause.share, 2) for cause in attribution.causes}, round(attribution.unexplained, 2)


@pytest.mark.parametrize(
    ("parts", "change", "expected"),
    [
        ([part("function", 3), part("native", 5, error=6)], 4, ({"function": 0.75}, 0.25)),
        ([part("operator", 3), part("native", 4)], 4, ({"operator": 0.75, "native": 0.25}, 0)),
        ([part("operator", 4), part("function", 4)], 4, ({"operator": 1}, 0)),
        ([part("function", 8), part("outside", 8)], 4, ({"function": 1}, 0)),
        ([part("function", 4), part("native", -3)], 4, ({"function": 0.25}, 0.75)),
        ([part("function", -2)], -4, ({"function": 0.5}, 0.5)),
        ([part("function", -2)], 4, ({}, 1)),
    ],
)
def test_a_change_is_shared_out_and_nothing_counts_twice(parts, change, expected):
    assert shares(parts, change) == expected


def test_neither_a_dearer_profiler_nor_the_host_of_a_gpu_is_blamed():
    assert shares([part("operator", 3), part("function", 2)], 2, gap=5) == ({"function": 1}, 0)
    assert shares([part("kernel", 2), part("function", 9)], 2, on_device=True) == ({"kernel": 1}, 0)


@given(
    st.lists(st.builds(part, st.sampled_from(["operator", "native", "function"]), st.floats(-9, 9))), st.floats(0.1, 50)
)
def test_the_shares_and_the_rest_make_the_whole(parts, change):
    attribution = attribute(parts, change, 0.0, False)
    assert sum(cause.share for cause in attribution.causes) + attribution.unexplained == pytest.approx(1)
    assert all(cause.share > 0 for cause in attribution.causes)


def waits():
    time.sleep(0.01)


def calls_both():
    [waits() for _ in range(2)]
    torch.ones(1)


def test_a_function_keeps_pythons_built_ins_but_not_its_callees():
    profile = by_function(lambda: [calls_both] * 2, lambda: None)
    inner, outer = (f"{name} (test_attribution.py)" for name in ("waits", "calls_both"))
    assert {name: calls for name, (_, calls) in profile["function"].items()} == {inner: 2, outer: 1}
    assert profile["function"][inner][0] > 0.019 and profile["function"][outer][0] < profile["function"][inner][0]
    assert (list(profile["native"]), profile["lines"][inner]) == (["torch.ones"], waits.__code__.co_firstlineno)


CALLGRIND = """events: Ir
ob=/lib/libtorch_cpu.so
fn=void at::native::(anonymous namespace)::add<float, std::pair<int, int> >(at::Tensor const&) [clone .isra.0]
0 30
cfn=malloc
calls=2 0
0 500
0 4
fn=void at::native::(anonymous namespace)::add<double>(at::Tensor const&)'2
7 6
fn=0x0000000000a1b2c3
0 9
fn=c10::Thing::operator()(int) const
0 2
fn=operator new(unsigned long)
0 1
totals: 52
"""


def test_counts_are_each_functions_own_under_a_name_that_releases_share():
    assert self_counts(CALLGRIND.splitlines()) == {
        "at::native::add": 40,
        "unnamed code in libtorch_cpu.so": 9,
        "c10::Thing::operator": 2,
        "operator new": 1,
    }


def test_without_valgrind_one_line_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = cli("explain", "embedding", "--new-set", "sparse=true", "--instructions")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "install valgrind" in result.stderr
