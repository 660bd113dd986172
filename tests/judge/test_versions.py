"""The kinds of torch builds, and their order."""

from datetime import datetime, timezone
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.judge.versions import Build, BuildKind, Order, compare_builds, sort_by_build

MIRROR = {Order.EARLIER: Order.LATER, Order.LATER: Order.EARLIER}


def on(day, name, commit=None):
    """A build that was measured on this day of November 2026."""
    return Build(name, commit, datetime(2026, 11, day, 2, tzinfo=timezone.utc))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("2.15.0a0+git1234abc", BuildKind.SOURCE),
        ("2.5.0a0+e000cf0ad9.nv24.10", BuildKind.SOURCE),
        ("2.15.0.dev0", BuildKind.SOURCE),
        ("2.15.0.dev20269999", BuildKind.SOURCE),
        ("2.15.0.dev20261203+cpu", BuildKind.NIGHTLY),
        ("2.15.0rc2", BuildKind.CANDIDATE),
        ("2.15.1+cu128", BuildKind.RELEASE),
        ("my-branch", BuildKind.UNKNOWN),
    ],
)
def test_kinds(name, kind):
    assert Build(name).kind == kind


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        (Build("2.9.1"), Build("2.10.0"), Order.EARLIER),
        (Build("2.14.0"), Build("2.15.0a0+git1234abc"), Order.EARLIER),
        (Build("2.15.0a0+git1234abc"), Build("2.15.0rc1"), Order.EARLIER),
        (Build("2.15.0.dev20261203"), Build("2.15.0.dev20261203+cpu", "1234abc"), Order.SAME),
        (Build("2.15.0a0+git1234abc"), on(1, "2.15.0a0+git1234abcde", "1234abcdef00"), Order.SAME),
        (Build("2.15.0a0+git1234abc"), Build("2.15.0a0+gitfedcba9"), Order.UNKNOWN),
        (Build("2.15.0a0+git1234abc"), Build("2.15.0.dev20261103"), Order.UNKNOWN),
        (on(2, "2.15.0a0+git1234abc"), Build("2.15.0.dev20261103"), Order.EARLIER),
        (on(4, "2.15.0a0+git1234abc"), on(20, "2.15.0.dev20261103"), Order.LATER),
        (on(1, "2.15.0", "1234abc"), on(2, "2.15.0", "fedcba9"), Order.EARLIER),
        (Build("2.15.0", "1234abc"), Build("2.15.0", "fedcba9"), Order.UNKNOWN),
        (Build("mine"), Build("2.15.0"), Order.UNKNOWN),
        (Build("mine"), Build("yours"), Order.UNKNOWN),
        (on(2, "mine"), on(1, "2.15.0"), Order.LATER),
    ],
)
def test_two_builds(first, second, order):
    assert (compare_builds(first, second), compare_builds(second, first)) == (order, MIRROR.get(order, order))


IN_ORDER = [
    on(28, "2.13.1"),
    on(1, "2.15.0a0+gitf1a2b3c"),
    on(2, "2.15.0a0+git0d4e5f6"),
    on(27, "2.15.0.dev20261103+cpu"),
    on(4, "2.15.0a0+git9999999"),
    on(5, "2.15.0.dev20261105+cpu"),
    on(9, "2.15.0rc1"),
    on(8, "2.15.0"),
]


@given(st.permutations(IN_ORDER))
def test_an_old_patch_release_and_an_old_nightly_keep_their_places_whenever_they_are_measured(shuffled):
    assert sort_by_build(shuffled, lambda build: build) == IN_ORDER
    assert {compare_builds(*pair) for pair in combinations(IN_ORDER, 2)} == {Order.EARLIER}


def test_a_source_build_that_is_measured_again_keeps_its_place():
    builds = [on(1, "2.15.0a0+gitf1a2b3c"), on(9, "2.15.0a0+gitf1a2b3c"), on(2, "2.15.0a0+git0d4e5f6")]
    assert sort_by_build(reversed(builds), lambda build: build) == builds


def test_a_name_that_is_no_version_goes_by_its_date_and_leaves_the_versions_in_order():
    builds = [on(1, "main"), on(3, "2.9.1"), on(2, "2.10.0"), on(4, "main"), on(5, "2.11.0")]
    assert sort_by_build(reversed(builds), lambda build: build) == builds
