"""Maps where the new side wins and where it loses, when the sides differ in an axis such as `impl`.

Such sides differ nearly everywhere, so there is no suspect to shrink. Rules are fitted to the screened cases instead,
and then judged on cases that are drawn afterwards. `terrain.py` explains grounds and spots.
"""

import heapq
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from bagbench.model.finding import Curve, Finding, FindingKind
from bagbench.model.hunt import Dispatch
from bagbench.model.parameters import Point
from bagbench.search.faults import OutOfTime
from bagbench.search.probing import ChangeProbe, Knowledge
from bagbench.search.rule_learning import RuleLearner, Test, expression_of
from bagbench.search.shrinking import changed_axes, shrink
from bagbench.search.size_tracing import SizeTrace
from bagbench.search.terms import Term, all_hold
from bagbench.search.terrain import SMALL_BYTES, Ground, Opponent, Spot, Terrain
from bagbench.search.time_tracing import find_condition, shrunk

# All are choices.
TIE = 0.1  # Screening cannot tell the winner within this share.
_SHARE_BEFORE_FITTING = 0.5
_SHARE_BEFORE_TRACING = 0.75  # Tracing may take all the rest, so the dispatcher is judged before it.
_MOST_POINTS = 4000  # Later points replace earlier ones at random, so that the memory does not grow.
_LEAST_POINTS = 20
_SHARE_OF_TYPICAL = 0.75  # The simplest case keeps this share of the rule's median effect.
_CANDIDATES = 5


class _Observation(NamedTuple):
    point: Point
    change: float


def _terms(rule: Sequence[Test]) -> list[Term]:
    return [test.term for test in rule]


@dataclass(frozen=True)
class _KnownRules(Knowledge):
    rules: Sequence[Sequence[Term]]

    def regions_at(self, point: Point) -> set[int]:
        return {place for place, terms in enumerate(self.rules) if all_hold(terms, point)}


class _Map:
    """What is known of one operator."""

    def __init__(self, ground: Ground) -> None:
        self.ground = ground
        self.observations: list[_Observation] = []
        self.rules_to_win: list[list[Test]] | None = None
        self.has_all_candidates = False
        self.record = Counter[str]()

    def judge(self, observation: _Observation) -> None:
        assert self.rules_to_win is not None
        if abs(observation.change) < math.log1p(TIE):
            self.record["ties"] += 1
            return
        has_won = observation.change < 0
        is_chosen = any(all_hold(_terms(rule), observation.point) for rule in self.rules_to_win)
        self.record.update(judged=1, wins=int(has_won), right=int(is_chosen == has_won))

    @property
    def dispatch(self) -> Dispatch | None:
        if self.rules_to_win is None:
            return None
        record = self.record
        expression = expression_of(self.rules_to_win)
        return Dispatch(self.ground.op, expression, record["right"], record["judged"], record["wins"], record["ties"])


class WinSearch:
    def __init__(self, terrain: Terrain, threshold: float, base: Opponent) -> None:
        """`threshold` is a ratio. A rule is a finding only if its simplest case exceeds it."""
        self._terrain = terrain
        self._threshold = math.log(threshold)
        self._base = base
        self._maps = {op: _Map(ground) for op, ground in terrain.grounds.items()}
        self._spots = itertools.chain(terrain.first_spots(), terrain.drawn_spots())
        self._candidates: list[Finding] = []
        self._is_fitted = False
        self._is_traced = False
        self._began = terrain.screener.now()

    @property
    def unconfirmed(self) -> int:
        return len(self._candidates)

    @property
    def untraced(self) -> int:
        """Count the losses of the operators whose rules the time did not suffice for."""
        unfinished = [of_op for of_op in self._maps.values() if not of_op.has_all_candidates]
        return sum(change > self._threshold for of_op in unfinished for _, change in of_op.observations)

    @property
    def dispatches(self) -> list[Dispatch]:
        return [of_op.dispatch for of_op in self._maps.values() if of_op.dispatch]

    def _keep(self, of_op: _Map, observation: _Observation) -> None:
        if len(of_op.observations) < _MOST_POINTS:
            of_op.observations.append(observation)
        else:
            of_op.observations[self._terrain.random.randrange(_MOST_POINTS)] = observation

    def _is_of_the_rarer_kind(self, of_op: _Map, observation: _Observation) -> bool:
        wins = sum(other.change < 0 for other in of_op.observations)
        return (observation.change < 0) == (wins < len(of_op.observations) / 2)

    def _curves(self, probe: ChangeProbe, point: Point, terms: Sequence[Term]) -> list[Curve]:
        space = probe.ground.space
        curves = []
        for name in dict.fromkeys(name for term in terms for name in term.quantity.axes):
            values = SizeTrace(probe, point, name).ladder() if space.is_size(name) else space.values[name]
            readings = {value: probe.reading(point | {name: value}) for value in values}
            ratios = {
                value: math.exp(reading.change)
                for value, reading in readings.items()
                if reading and reading.base_seconds
            }
            curves.append(Curve(name, ratios, [value for value in ratios if all_hold(terms, point | {name: value})]))
        return curves

    def _simplest(
        self, probe: ChangeProbe, terms: Sequence[Term], members: Sequence[_Observation], direction: int
    ) -> Point | None:
        """Shrink a typical member of a rule, without leaving the rule."""
        ground = probe.ground
        typical = statistics.median(direction * member.change for member in members)
        probe.bar = max(_SHARE_OF_TYPICAL * typical, self._threshold)
        clear = [member.point for member in members if direction * member.change >= max(typical, probe.bar)]
        clear.sort(
            key=lambda point: (not ground.space.is_within(point, SMALL_BYTES), len(changed_axes(point, ground.start)))
        )
        point = next(filter(probe.surely_shows, clear[:_CANDIDATES]), None)
        if point is None:
            return None
        point = shrink(point, ground.start, lambda other: all_hold(terms, other) and probe.surely_shows(other))
        as_typed = ground.space.without_short_cuts(point)
        return as_typed if probe.surely_shows(as_typed) else point

    def _add_candidate(self, of_op: _Map, terms: Sequence[Term], direction: int) -> bool:
        """Tell whether the rule has a case that still shows its change."""
        members = [observation for observation in of_op.observations if all_hold(terms, observation.point)]
        probe = ChangeProbe(self._terrain, of_op.ground, self._base, direction, self._threshold, Knowledge())
        point = self._simplest(probe, terms, members, direction)
        case = point and of_op.ground.space.valid_case(point)
        if point is None or not case:
            return False
        kind = FindingKind.SLOWER if direction > 0 else FindingKind.FASTER
        curves: list[Curve] = []
        clauses = [term.clause for term in terms]
        share = statistics.fmean(direction * member.change > 0 for member in members)
        reason = f"It was {kind.value} in {share:.0%} of the {len(members):,} screened cases of this condition."
        self._candidates.append(Finding(kind, case, clauses, reason, against=self._base(point), curves=curves))
        curves += self._curves(probe, point, terms)  # If the time runs out here, the finding only lacks its curves.
        return True

    def _add_worst_exception(self, of_op: _Map, rules: _KnownRules, deadline: float) -> None:
        """A loss in a corner has too few cases for a rule, and must still fail the command."""
        outside = [observation for observation in of_op.observations if not rules.regions_at(observation.point)]
        for point, change in heapq.nlargest(_CANDIDATES, outside, key=lambda observation: observation.change):
            probe = ChangeProbe(self._terrain, of_op.ground, self._base, 1, self._threshold, rules)
            probe.aim_at(point, change)
            if change < self._threshold or not probe.surely_shows(point):
                continue
            tracing = shrunk(probe, point)
            if tracing is None:
                continue
            find_condition(probe, tracing, deadline)
            case = of_op.ground.space.any_case(tracing.simplest)
            clauses = [term.clause for term in tracing.terms]
            reason = "It is the worst case outside the other conditions."
            finding = Finding(FindingKind.SLOWER, case, clauses, reason, is_traced=tracing.is_whole)
            self._candidates.append(replace(finding, against=self._base(tracing.simplest), curves=tracing.curves))
            return

    def _add_candidates(self, of_op: _Map, learner: RuleLearner, direction: int) -> list[list[Term]]:
        """Return the rules that became candidates. A case near the threshold may fall on either side of a rule."""
        effects = [direction * observation.change for observation in of_op.observations]
        beyond = [effect > self._threshold for effect in effects]
        well_within = [effect < self._threshold / 2 for effect in effects]
        rules = []
        for terms in map(_terms, learner.learn(beyond, well_within)):
            if self._add_candidate(of_op, terms, direction):
                rules.append(terms)
        return rules

    def _maps_to_learn_from(self) -> list[_Map]:
        maps = self._maps.values()
        return [of_op for of_op in maps if len(of_op.observations) >= _LEAST_POINTS or of_op.ground.is_exhausted]

    def _fit_dispatchers(self) -> None:
        """A dispatcher's rules cover every win, and test only what a kernel can see."""
        self._is_fitted = True
        self._terrain.forget_odd()  # The rules are judged on plain draws alone.
        tie = math.log1p(TIE)
        for of_op in self._maps_to_learn_from():
            ground = of_op.ground
            points = [observation.point for observation in of_op.observations]
            learner = RuleLearner(ground.space, points, ground.guide.hidden_from_kernels)
            wins = [observation.change < -tie for observation in of_op.observations]
            losses = [observation.change > tie for observation in of_op.observations]
            of_op.rules_to_win = learner.learn(wins, losses)

    def _trace(self, deadline: float) -> None:
        """The findings' rules cover only the changes beyond the threshold."""
        self._is_traced = True
        for of_op in self._maps_to_learn_from():
            learner = RuleLearner(of_op.ground.space, [observation.point for observation in of_op.observations])
            rules_to_lose = self._add_candidates(of_op, learner, direction=1)
            self._add_worst_exception(of_op, _KnownRules(rules_to_lose), deadline)
            of_op.has_all_candidates = True
            self._add_candidates(of_op, learner, direction=-1)

    def _conclude(self, share_spent: float, deadline: float) -> None:
        """Draw the conclusions that are due when this share of the search is over."""
        if not self._is_fitted and share_spent >= _SHARE_BEFORE_FITTING:
            self._fit_dispatchers()
        if not self._is_traced and share_spent >= _SHARE_BEFORE_TRACING:
            self._trace(deadline)

    def _repeatable_change(self, spot: Spot, change: float) -> float:
        """With several threads, equal work often reads 1.5 times apart. Only what a second reading bears out counts."""
        if spot.point.get("threads", 1) == 1 or abs(change) < math.log1p(TIE):
            return change
        again = self._terrain.read(spot, self._base, in_fresh_process=True, check=False)
        if again is None or again.change * change < 0:
            return 0.0
        return min(change, again.change, key=abs)

    def step(self, deadline: float) -> bool:
        """Do a little more, and tell whether there was anything to do."""
        spot = next(self._spots, None)
        if spot is None:
            self._conclude(1.0, deadline)
            return False
        self._conclude((self._terrain.screener.now() - self._began) / (deadline - self._began), deadline)
        reading = self._terrain.explore(spot, self._base)
        if reading is None:
            return True
        of_op = self._maps[spot.ground.op]
        observation = _Observation(spot.point, self._repeatable_change(spot, reading.change))
        if of_op.rules_to_win is not None:
            of_op.judge(observation)
        if not self._is_traced:
            self._keep(of_op, observation)
        is_telling = abs(observation.change) > self._threshold and self._is_of_the_rarer_kind(of_op, observation)
        if is_telling and not self._is_fitted:
            self._terrain.note_odd(spot)
        return True

    def take_candidates(self, is_last: bool) -> list[Finding]:
        if is_last:
            with suppress(OutOfTime):
                self._conclude(1.0, self._terrain.screener.now())
        candidates = self._candidates
        self._candidates = []
        return candidates
