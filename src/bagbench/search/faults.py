"""Searches one benchmark for the cases that fail, and for those that are declined.

The search finds a simple case that passes, and then tries every axis's boundary values from there, and then random
cases. Whatever does not pass, and lies in no known region, is shrunk towards the passing case and becomes a finding.
"""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

from bagbench.model.case import Case
from bagbench.model.finding import Clause, Coverage, Finding, FindingKind
from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.conditions import one_of, spelled
from bagbench.search.shrinking import Region, changed_axes, region_around, shrink
from bagbench.search.space import CaseSpace

# All are choices.
_MOST_FAILURES_FOR_A_START = 300
_SHARE_TRIED_IN_KNOWN_REGIONS = 0.05  # A region was traced from one point, and may be smaller than it seems.
_SHARE_OF_LARGER_CASES = 0.05
_CASES_AT_ONCE = 8  # The examiner can try several at the same time.
_SMALL_BYTES = 2**21
_MOST_REPEATS_IN_A_ROW = 200  # After so many draws without a new case, a small space is exhausted.


class OutOfTime(Exception):
    """The budget is spent."""


class Attempt(NamedTuple):
    kind: FindingKind | None  # None means that the case passed.
    reason: str = ""
    errors: dict[str, tuple[float, float]] = {}  # noqa: RUF012 - A tuple's field is never changed.
    has_hung: bool = False  # Many more like it would use up the budget.


class Examiner(Protocol):
    def attempt(self, cases: Sequence[Case], in_fresh_process: bool = False) -> Sequence[Attempt]:
        """Try as many of the cases as there is time for, in order. Raise OutOfTime if that is none."""
        ...

    def has_time_to_trace(self) -> bool:
        """Tell whether a fault that showed now could still be narrowed down."""
        ...

    def other_side_passes(self, point: Point) -> bool | None:
        """Tell whether the base build passes, or else torch's own function. None means that there is no other side."""
        ...


@dataclass
class _Lead:
    """A finding as far as it has been traced."""

    finding: Finding
    region: Region
    has_hung: bool = False
    is_being_traced: bool = False

    def explains(self, point: Point) -> bool:
        """A lead that is being traced explains nothing yet, or it would hide its own points."""
        return self.finding.is_repeatable and not self.is_being_traced and self.region.contains(point)


class FaultSearch:
    def __init__(self, space: CaseSpace, examiner: Examiner, seed: int) -> None:
        self._space = space
        self._examiner = examiner
        self._random = random.Random(seed)
        self.start = space.plain
        self._attempts: dict[str, Attempt] = {}  # The keys are case ids.
        self._leads: list[_Lead] = []
        self._passing_values: dict[str, set[Value]] = {name: set() for name in space.varied}
        self._boundary_points: list[Point] = []
        self._coverage = Coverage()

    @property
    def findings(self) -> list[Finding]:
        return [lead.finding for lead in self._leads]

    @property
    def coverage(self) -> Coverage:
        right_values = {name: self._in_words(name, values) for name, values in self._passing_values.items() if values}
        explored = [name for name, values in self._passing_values.items() if len(values) > 1]
        boundary_cases = filter(None, map(self._space.case, self._boundary_points))
        untried = sum(case.id not in self._attempts for case in boundary_cases)
        return replace(self._coverage, right_values=right_values, explored_axes=explored, untried_boundaries=untried)

    @property
    def tried(self) -> int:
        return self._coverage.tried

    def _in_words(self, name: str, values: set[Value]) -> str:
        if self._space.is_size(name):
            sizes = [value for value in values if isinstance(value, int)]
            return f"{len(sizes)} of {min(sizes)} to {max(sizes)}" if len(sizes) > 1 else str(sizes[0])
        return ", ".join(spelled(value) for value in self._space.boundary_values(name) if value in values)

    def _count(self, case: Case, attempt: Attempt) -> None:
        coverage = self._coverage
        if attempt.kind is FindingKind.FAILED:
            coverage.failed += 1
        elif attempt.kind is FindingKind.UNSUPPORTED:
            coverage.declined += 1
        else:
            coverage.passed += 1
            for name, values in self._passing_values.items():
                values.add(case.get(name))
            for name, (error, of_torch) in attempt.errors.items():
                worst, torchs_worst = coverage.errors.get(name, (0.0, 0.0))
                coverage.errors[name] = max(error, worst), max(of_torch, torchs_worst)

    def _attempt(self, point: Point) -> Attempt | None:
        """Return None for a point that is no case."""
        case = self._space.case(point)
        if case is None:
            return None
        self._attempt_together([case])
        return self._attempts[case.id]

    def _attempt_together(self, cases: Sequence[Case]) -> None:
        new_cases = list({case.id: case for case in cases if case.id not in self._attempts}.values())
        attempts = self._examiner.attempt(new_cases) if new_cases else []
        for case, attempt in zip(new_cases, attempts, strict=False):
            self._attempts[case.id] = attempt
            self._count(case, attempt)

    def is_known(self, point: Point, kind: FindingKind | None = None) -> bool:
        return any(lead.explains(point) for lead in self._leads if kind in (None, lead.finding.kind))

    def _shows(self, kind: FindingKind, point: Point) -> bool | None:
        """A point of another finding tells nothing, or one fault would be shrunk into another."""
        if self.is_known(point):
            return None
        attempt = self._attempt(point)
        if attempt is None or attempt.kind not in (kind, None):
            return None
        return attempt.kind is kind

    def _passes(self, point: Point) -> bool:
        attempt = self._attempt(point)
        return attempt is not None and attempt.kind is None

    def _draws(self) -> Iterator[Point]:
        repeats = 0
        while repeats < _MOST_REPEATS_IN_A_ROW:
            is_larger = self._random.random() < _SHARE_OF_LARGER_CASES
            point = self._space.draw(self.start, self._random, None if is_larger else _SMALL_BYTES)
            if point is None:
                return
            known_cases = len(self._attempts)
            yield point
            repeats = 0 if len(self._attempts) > known_cases else repeats + 1

    def _candidates_for_a_start(self) -> Iterator[Point]:
        yield self._space.plain
        yield from self._space.boundary_points(self._space.plain)
        for variant in self._space.main_variants():
            yield from self._space.boundary_points(variant)
        yield from self._draws()

    def find_start(self) -> bool:
        """A kernel may take only some values, and every condition is a difference from a case that passes."""
        first_of_kind: dict[FindingKind, Point] = {}
        try:
            for point in self._candidates_for_a_start():
                attempt = self._attempt(point)
                if attempt and attempt.kind is None:
                    first_of_kind.clear()
                    self.start = shrink(point, self._space.plain, self._passes)
                    return True
                if attempt and attempt.kind:
                    first_of_kind.setdefault(attempt.kind, point)
                if self._coverage.failed >= _MOST_FAILURES_FOR_A_START or (attempt and attempt.has_hung):
                    break
            return False
        finally:
            for kind, point in first_of_kind.items():
                self._add_lead(kind, point, changed=[])

    def _add_lead(self, kind: FindingKind, point: Point, changed: list[str]) -> _Lead:
        """A lead is a finding at once, so that the end of the budget loses nothing."""
        case = self._space.case(point)
        assert case
        attempt = self._attempts[case.id]
        region = Region(point, {name: one_of([point[name]]) for name in changed}, frozenset(changed))
        lead = _Lead(Finding(kind, case, [], attempt.reason, is_traced=not changed), region, attempt.has_hung)
        self._set_region(lead, region)
        self._leads.append(lead)
        self._ask_other_side(lead)
        return lead

    def _set_region(self, lead: _Lead, region: Region) -> None:
        case = self._space.case(region.simplest)
        assert case
        clauses = [Clause(name, region.rules[name].words) for name in self._space.varied if name in region.rules]
        lead.region = region
        lead.finding = replace(lead.finding, case=case, clauses=clauses, reason=self._attempts[case.id].reason)

    def _ask_other_side(self, lead: _Lead) -> None:
        finding = lead.finding
        passes = self._examiner.other_side_passes(lead.region.simplest)
        known_fault = None
        if finding.kind is FindingKind.FAILED and not passes:
            known_fault = finding.case.benchmark.known_fault(finding.case, finding.reason)
        lead.finding = replace(finding, other_side_passes=passes, known_fault=known_fault)

    def _is_like_an_earlier_one(self, lead: _Lead, point: Point) -> bool:
        """Like faults need the same axes to change, or are one known fault of torch's."""
        changed = set(changed_axes(point, self.start))
        finding = lead.finding
        for other in self._leads:
            if other is lead or other.finding.kind is not finding.kind or not other.finding.is_repeatable:
                continue
            if other.finding.known_fault == finding.known_fault and other.region.changed <= changed:
                return True
        return False

    def _is_repeatable(self, lead: _Lead) -> bool:
        return self._examiner.attempt([lead.finding.case], in_fresh_process=True)[0].kind is lead.finding.kind

    def _keep_as_unrepeatable(self, lead: _Lead) -> None:
        """A wrong result that was seen once is still wrong. One such finding stands for all."""
        if any(not other.finding.is_repeatable for other in self._leads):
            self._leads.remove(lead)
        else:
            lead.finding = replace(lead.finding, is_repeatable=False, is_traced=True, clauses=[])

    def _trace(self, kind: FindingKind, point: Point) -> None:
        lead = self._add_lead(kind, point, changed_axes(point, self.start))
        known_fault = lead.finding.known_fault
        if known_fault and any(other.finding.known_fault == known_fault for other in self._leads[:-1]):
            self._leads.remove(lead)
            return
        is_failure = kind is FindingKind.FAILED
        if is_failure and not lead.has_hung and not self._is_repeatable(lead):
            self._keep_as_unrepeatable(lead)
            return

        lead.is_being_traced = True
        shows = partial(self._shows, kind)
        simplest = shrink(point, self.start, shows)
        if self._is_like_an_earlier_one(lead, simplest):
            self._leads.remove(lead)
            return
        changed = changed_axes(simplest, self.start)
        region = Region(simplest, {name: one_of([simplest[name]]) for name in changed}, frozenset(changed))
        try:
            if not lead.has_hung:
                region = region_around(self._space, simplest, self.start, shows, varies_all=is_failure)
                as_typed = self._space.without_short_cuts(region.simplest)
                if shows(as_typed):
                    region = replace(region, simplest=as_typed)
            lead.finding = replace(lead.finding, is_traced=True)
        finally:
            lead.is_being_traced = False
            self._set_region(lead, region)
        self._ask_other_side(lead)

    @contextmanager
    def _room_for(self, point: Point) -> Iterator[Case]:
        """A point from another search may be larger than any that this one would try."""
        usual_space = self._space
        case = usual_space.valid_case(point)
        assert case
        self._space = usual_space.with_room_for(case)
        try:
            yield case
        finally:
            self._space = usual_space

    def follow_up(self, point: Point, attempt: Attempt) -> None:
        """Trace a case that did not pass in another search."""
        assert attempt.kind
        with self._room_for(point) as case:
            self._attempts[case.id] = attempt
            self._trace(attempt.kind, point)

    def examine(self, point: Point) -> None:
        with self._room_for(point):
            self._explore([point])

    def note_other_operator(self, point: Point, kind: FindingKind, op: str) -> bool:
        """Add the operator to the finding that explains the point, and tell whether there is one."""
        for lead in self._leads:
            if lead.finding.kind is kind and lead.explains(point):
                lead.finding = replace(lead.finding, also_in={*lead.finding.also_in, op})
                return True
        return False

    def is_known_to_hang(self, point: Point) -> bool:
        return any(lead.has_hung and lead.explains(point) for lead in self._leads)

    def _is_worth_trying(self, point: Point) -> bool:
        if self.is_known_to_hang(point):
            return False
        return not self.is_known(point) or self._random.random() < _SHARE_TRIED_IN_KNOWN_REGIONS

    def _explore(self, points: Iterable[Point]) -> None:
        worth_trying = filter(self._is_worth_trying, points)
        while some_points := list(itertools.islice(worth_trying, _CASES_AT_ONCE)):
            self._attempt_together(list(filter(None, map(self._space.case, some_points))))
            for point in some_points:
                attempt = self._attempt(point)
                if attempt and attempt.kind and not self.is_known(point, attempt.kind):
                    self._trace(attempt.kind, point)

    def run(self) -> None:
        """Search until the examiner has no more time, or there is nothing more to learn."""
        with suppress(OutOfTime):
            if not self.find_start():
                return
            self._boundary_points = [self._space.plain, *self._space.boundary_points(self.start)]
            self._explore(self._boundary_points)
            self._coverage.has_tried_all_boundaries = True
            self._explore(itertools.takewhile(lambda _: self._examiner.has_time_to_trace(), self._draws()))
