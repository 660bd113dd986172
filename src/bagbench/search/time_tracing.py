"""Traces a suspect: shrinks it to the simplest case that shows its change of time, and finds the condition."""

import math
from dataclasses import dataclass, field, replace

from bagbench.model.finding import Curve
from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.conditions import one_of
from bagbench.search.probing import ChangeProbe
from bagbench.search.shrinking import shrink
from bagbench.search.size_tracing import SHARE_OF_PEAK, SizeTrace
from bagbench.search.terms import Quantity, SizeRange, Term
from bagbench.search.terrain import UNOPPOSED

# All are choices.
_CLEARER = 1.5
_MUCH_LONGER = 1.7  # A change can drown in a call that takes this many times as long, and so seem to be gone.
_TRADE = 4
_MOST_TERMS = 7  # A cause seldom has more. Beyond them, the readings are mostly noise.


@dataclass
class Tracing:
    simplest: Point
    effect: float
    terms: list[Term] = field(default_factory=list)
    firm_terms: list[Term] = field(default_factory=list)  # The same without the bounds at which the change only fades.
    fixed_seconds: float = 0.0  # A change that fades in longer calls is taken to be this much time in every call.
    curves: list[Curve] = field(default_factory=list)
    is_whole: bool = True  # The time sufficed to vary every axis.


class _Tracer:
    def __init__(self, probe: ChangeProbe, shrunk: Tracing) -> None:
        self._probe = probe
        self._space = probe.ground.space
        self._start = probe.ground.start
        self._tracing = shrunk
        self._factors: set[str] = set()  # The sizes that are bounded as the factors of a product.

    def _is_changed(self, name: str) -> bool:
        return bool(self._tracing.simplest[name] != self._start[name])

    def _add_firm_term(self, name: str, values: list[Value]) -> None:
        term = Term(Quantity((name,)), one_of(values))
        self._tracing.terms.append(term)
        self._tracing.firm_terms.append(term)

    def _tells(self, name: str, point: Point) -> bool | None:
        """A rare option that makes the call much longer hides any change, and is no part of its cause."""
        is_likely_cause = self._space.is_main(name) or self._is_changed(name)
        if not self._probe.surely_hides(point):
            return self._probe.shows(point, at_least=2 if is_likely_cause else 1)
        if is_likely_cause:
            return False
        hidden = self._probe.reading(point)
        shown = self._probe.reading(self._tracing.simplest)
        assert hidden
        assert shown
        if hidden == UNOPPOSED:  # Where the twin is only invalid, as `mean` is beside weights, the cliff may go on.
            return False if self._probe.is_opposed_in(name, self._tracing.simplest) else None
        is_diluted = hidden.added_seconds / shown.added_seconds > 0.5
        return None if is_diluted or hidden.base_seconds > _MUCH_LONGER * shown.base_seconds else False

    def vary_listed(self, name: str) -> None:
        simplest = self._tracing.simplest
        points = {value: simplest | {name: value} for value in self._space.boundary_values(name)}
        results = {value: self._tells(name, point) for value, point in points.items() if value != simplest[name]}
        hiding = [value for value, result in results.items() if result is False]
        showing = [value for value in points if results.get(value, True)]
        # One value among many that hides the change is an exception, and no condition.
        is_condition = self._is_changed(name) or self._space.is_main(name) or len(hiding) >= len(showing)
        if not (hiding and is_condition):
            return
        self._add_firm_term(name, showing)
        readings = {value: self._probe.reading(points[value]) for value in points if value in (*showing, *hiding)}
        ratios: dict[Value, float] = {
            value: math.exp(reading.change) for value, reading in readings.items() if reading and reading.base_seconds
        }
        if len(ratios) > 1:
            self._tracing.curves.append(Curve(name, ratios, showing))

    def _cofactors(self, name: str, size_range: SizeRange) -> list[str]:
        """Find the sizes that can make up for this one beyond its only bound, as more bags do for shorter ones."""
        bound = size_range.least or size_range.most
        if bound is None or (size_range.least and size_range.most) or size_range.pattern.words or self._factors:
            return []
        simplest = self._tracing.simplest
        beyond = simplest | {name: bound.size // 2 if size_range.least else 2 * bound.size}
        if not self._probe.surely_hides(beyond):
            return []
        cofactors = []
        for other in self._space.varied:
            if other == name or not self._space.is_size(other):
                continue
            size = _TRADE * simplest[other] if size_range.least else simplest[other] // _TRADE
            if size in self._space.values[other] and self._probe.surely_shows(beyond | {other: size}):
                cofactors.append(other)
        return cofactors if beyond[name] in self._space.values[name] else []

    def _add_size_term(self, name: str, size_range: SizeRange) -> None:
        cofactors = self._cofactors(name, size_range)
        axes = tuple(axis for axis in self._space.varied if axis == name or axis in cofactors)
        firm_range = size_range.without_fading_bounds()
        if cofactors:
            self._factors.update(axes)
            factor = math.prod(self._tracing.simplest[other] for other in cofactors)
            least = size_range.least and size_range.least.times(factor)
            most = size_range.most and size_range.most.times(factor)
            size_range = replace(size_range, least=least, most=most)
        self._tracing.terms.append(Term(Quantity(axes), size_range.rule))
        if firm_range.rule.words:
            self._tracing.firm_terms.append(Term(Quantity(axes), size_range.rule if cofactors else firm_range.rule))

    def vary_size(self, name: str) -> None:
        along = SizeTrace(self._probe, self._tracing.simplest, name)
        is_changed = self._is_changed(name)
        if not (along.may_matter() or is_changed):
            return
        size_range = along.size_range()
        if size_range.most and not size_range.most.is_sharp:
            self._tracing.fixed_seconds = along.least_changed_seconds()
        if name in self._factors:
            size_range = replace(size_range, least=None, most=None)
        elif not is_changed:  # Every change fades in calls that are short or long enough, so that is no condition.
            size_range = size_range.without_fading_bounds()
            if size_range.least and size_range.least.size <= 2:  # Nearly all code treats a size of 1 apart.
                size_range = replace(size_range, least=None)
        if size_range.rule.words:
            self._add_size_term(name, size_range)
        if size_range.rule.words or name in self._factors:
            self._tracing.curves.append(along.curve(size_range))
        if is_changed:
            self._tracing.simplest = self._tracing.simplest | {name: along.simplest_size(size_range)}

    def run(self, deadline: float) -> None:
        """Large sizes go first, since lowering them makes every later screening cheaper."""

        def urgency(name: str) -> tuple[bool, bool, bool]:
            return not self._is_changed(name), not self._space.is_size(name), not self._space.is_main(name)

        for name in sorted(self._space.varied, key=urgency):
            if self._probe.now() < deadline and len(self._tracing.terms) < _MOST_TERMS:
                vary = self.vary_size if self._space.is_size(name) else self.vary_listed
                vary(name)
                continue
            self._tracing.is_whole = False
            if self._is_changed(name):
                self._add_firm_term(name, [self._tracing.simplest[name]])
        for terms in (self._tracing.terms, self._tracing.firm_terms):
            terms.sort(key=lambda term: self._space.varied.index(term.quantity.factors[0]))


def _in_clearest_phase(probe: ChangeProbe, point: Point) -> Point:
    """A step holds both passes, and shows the change of either only in part."""
    clearest = point
    for phase in probe.ground.space.values.get("phase", ()):
        candidate = point | {"phase": phase}
        if candidate == point or not probe.surely_shows(candidate):
            continue
        least_gain = 1.0 if clearest["phase"] == "step" else _CLEARER
        if (probe.effect(candidate) or 0.0) > least_gain * (probe.effect(clearest) or 0.0):
            clearest = candidate
    return clearest


def shrunk(probe: ChangeProbe, point: Point) -> Tracing | None:
    """Return the simplest point without its condition, or None if it lost the change or gives a wrong result."""
    start = probe.ground.start
    space = probe.ground.space
    # All the rare options go back at once if they can, which spares a screening for each.
    plainer = point | {name: start[name] for name in point if name in start and not space.is_main(name)}
    if probe.surely_shows(plainer):
        point = plainer
    simplest = shrink(point, start, probe.surely_shows)
    if (clearest := _in_clearest_phase(probe, simplest)) != simplest:
        probe.aim_at(clearest, probe.effect(clearest, at_least=2) or 0.0)
        simplest = shrink(clearest, start, probe.surely_shows)
    effect = probe.effect(simplest, at_least=3)
    if effect is None or effect < probe.bar or not probe.shows_in_fresh_processes(simplest):
        return None
    probe.aim_at(simplest, effect)
    return Tracing(simplest, effect)


def find_condition(probe: ChangeProbe, tracing: Tracing, deadline: float) -> None:
    _Tracer(probe, tracing).run(deadline)
    tracing.effect = probe.effect(tracing.simplest, at_least=2) or tracing.effect
    as_typed = probe.ground.space.without_short_cuts(tracing.simplest)
    if (probe.effect(as_typed) or 0.0) >= max(probe.threshold, probe.bar, SHARE_OF_PEAK * tracing.effect):
        tracing.simplest = as_typed
