"""Learns a short condition that tells the marked points from the others, by sequential covering (Cohen, 1995).

A rule is a few tests that must all hold, and the condition is a few rules of which one must.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.conditions import MODULI, Rule, spelled
from bagbench.search.space import CaseSpace
from bagbench.search.terms import Quantity, Term

Bools = NDArray[np.bool_]

# All are choices.
_MOST_RULES = 4
_MOST_TESTS = 5
_MOST_FACTORS = 3
_MOST_CUTS = 64
_QUOTIENT_CUTS = [digit * 10.0**exponent for exponent in range(-3, 4) for digit in (1, 2, 5)]
_COST_OF_A_TEST = 0.004  # A test must put this share of the points right, and at least two of them.
_LEAST_COST = 2.0
_POINTS_FOR_A_COST_OF_ONE = 20  # In a small space, a single point can be a whole region.


class Test(NamedTuple):
    term: Term
    expression: str  # The same in Python.


def _cuts(sizes: Sequence[int]) -> list[int]:
    """Take evenly spaced sizes among those seen, and the powers of two and their successors, where kernels branch."""
    distinct = sorted(set(sizes))
    spaced = distinct[1 :: max(len(distinct) // _MOST_CUTS, 1)]
    powers = [2**exponent + more for exponent in range(abs(distinct[-1]).bit_length()) for more in (0, 1)]
    return list(dict.fromkeys([*powers, *spaced]))


def _size_tests(quantity: Quantity, points: Sequence[Point]) -> Iterator[Test]:
    for cut in _cuts(list(map(quantity.at, points))):
        yield Test(Term(quantity, Rule(f"at least {cut:,}", cut.__le__)), f"{quantity} >= {cut}")
        yield Test(Term(quantity, Rule(f"at most {cut - 1:,}", cut.__gt__)), f"{quantity} <= {cut - 1}")


def _quotient_tests(quantity: Quantity) -> Iterator[Test]:
    """Work on the whole table pays only from some number of lookups for each row."""
    for cut in _QUOTIENT_CUTS:
        yield Test(Term(quantity, Rule(f"at least {cut:g}", cut.__le__)), f"{quantity} >= {cut:g}")
        yield Test(Term(quantity, Rule(f"below {cut:g}", cut.__gt__)), f"{quantity} < {cut:g}")


def _modulus_tests(name: str, modulus: int) -> Iterator[Test]:
    even = Rule(f"a multiple of {modulus}", lambda size: size % modulus == 0)
    uneven = Rule(f"not a multiple of {modulus}", lambda size: size % modulus != 0)
    yield Test(Term(Quantity((name,)), even), f"{name} % {modulus} == 0")
    yield Test(Term(Quantity((name,)), uneven), f"{name} % {modulus} != 0")


def _value_tests(name: str, values: Sequence[Value]) -> Iterator[Test]:
    """Equality comes first, so that a condition claims nothing about a value that no point had."""
    axis = Quantity((name,))
    for value in values:
        expression = f"{name} is None" if value is None else f"{name} == {value!r}"
        yield Test(Term(axis, Rule(spelled(value), partial(operator.eq, value))), expression)
    if len(values) > 2:
        for value in values:
            expression = f"{name} is not None" if value is None else f"{name} != {value!r}"
            yield Test(Term(axis, Rule(f"not {spelled(value)}", partial(operator.ne, value))), expression)


def _candidate_tests(space: CaseSpace, points: Sequence[Point]) -> Iterator[Test]:
    """Simpler tests come first, and so win a tie."""
    sizes = list(filter(space.is_size, space.varied))
    for name in space.varied:
        if name not in sizes:
            yield from _value_tests(name, space.values[name])
    for name in sizes:
        yield from _size_tests(Quantity((name,)), points)
        for modulus in MODULI:
            yield from _modulus_tests(name, modulus)
    for count in range(2, _MOST_FACTORS + 1):
        for axes in itertools.combinations(sizes, count):
            yield from _size_tests(Quantity(axes), points)
    for divisor in sizes:
        if all(point[divisor] for point in points):
            others = [name for name in sizes if name != divisor]
            for axes in itertools.chain(itertools.combinations(others, 1), itertools.combinations(others, 2)):
                yield from _quotient_tests(Quantity(axes, divisor))


class RuleLearner:
    def __init__(self, space: CaseSpace, points: Sequence[Point], hidden_axes: Set[str] = frozenset()) -> None:
        tests = _candidate_tests(space, points)
        self._tests = [test for test in tests if hidden_axes.isdisjoint(test.term.quantity.axes)]
        columns = {}
        rows = []
        for test in self._tests:
            quantity, rule = test.term
            if quantity not in columns:
                columns[quantity] = list(map(quantity.at, points))
            rows.append(np.fromiter(map(rule.holds, columns[quantity]), bool, len(points)))
        self._holds = np.array(rows, dtype=bool).reshape(len(rows), len(points))
        self._cost = max(_COST_OF_A_TEST * len(points), min(_LEAST_COST, len(points) / _POINTS_FOR_A_COST_OF_ONE))

    def _covered(self, rule: Sequence[int]) -> Bools:
        return np.asarray(self._holds[list(rule)].all(axis=0))

    def _score(self, rule: Sequence[int], worth: NDArray[np.float64]) -> float:
        return float(worth[self._covered(rule)].sum()) - self._cost * len(rule)

    def _grown(self, worth: NDArray[np.float64]) -> list[int]:
        """Add tests by Quinlan's gain, which also rewards a test that pays only once another follows it."""
        rule: list[int] = []
        while len(rule) < _MOST_TESTS and self._tests:
            covered = self._covered(rule)
            marked = self._holds[:, covered & (worth > 0)].sum(axis=1)
            others = self._holds[:, covered & (worth < 0)].sum(axis=1)
            precision_before = ((covered & (worth > 0)).sum() + 1) / ((covered & (worth != 0)).sum() + 2)
            gains = marked * np.log((marked + 1) / (marked + others + 2) / precision_before)
            if gains.max() <= 0:
                break
            rule.append(int(gains.argmax()))
        return rule

    def _refined(self, rule: list[int], worth: NDArray[np.float64]) -> list[int]:
        """Drop or replace one test at a time, for as long as that raises the score."""
        while rule:
            alternatives = []
            for place in range(len(rule)):
                rest = rule[:place] + rule[place + 1 :]
                replacement = int((self._holds @ (worth * self._covered(rest))).argmax())
                alternatives += [rest, [*rest, replacement]]
            best = max(alternatives, key=lambda alternative: self._score(alternative, worth))
            if self._score(best, worth) <= self._score(rule, worth):
                break
            rule = best
        return rule

    def learn(self, is_marked: Sequence[bool], is_other: Sequence[bool]) -> list[list[Test]]:
        """A point that is neither marked nor one of the others may fall on either side."""
        worth = np.array(is_marked, dtype=np.float64) - np.array(is_other, dtype=np.float64)
        rules: list[list[Test]] = []
        while len(rules) < _MOST_RULES:
            rule = self._refined(self._grown(worth), worth)
            if self._score(rule, worth) < self._cost:
                break
            rules.append([self._tests[number] for number in sorted(rule)])
            worth[self._covered(rule)] = 0
        return rules


def expression_of(rules: Sequence[Sequence[Test]]) -> str:
    conjunctions = [" and ".join(test.expression for test in rule) or "True" for rule in rules]
    if len(conjunctions) > 1:
        return " or ".join(f"({conjunction})" for conjunction in conjunctions)
    return conjunctions[0] if conjunctions else "False"
