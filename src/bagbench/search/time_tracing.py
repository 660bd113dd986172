"""Traces a suspect: shrinks it to the simplest case that shows its change of time, and finds the condition."""

import math
from dataclasses import dataclass, field, replace

from bagbench.model.finding import Curve
from bagbench.model.parameters import Point
from bagbench.model.values import Value
from bagbench.search.conditions import one_of
from bagbench.search.probing import Probe
from bagbench.search.shrinking import changed_axes, shrink
from bagbench.search.size_tracing import SHARE_OF_PEAK, SizeTrace
from bagbench.search.terms import SizeRange, Term

# Both are choices.
_MUCH_LONGER = 1.7  # A change can drown in a call that takes this many times as long, and so seem to be gone.
_TRADE = 4


@dataclass
class Trace:
    simplest: Point
    effect: float
    terms: list[Term] = field(default_factory=list)
    fading_terms: list[Term] = field(default_factory=list)  # These terms have no sharp edge.
    curves: list[Curve] = field(default_factory=list)
    is_whole: bool = True  # The time sufficed to vary every axis.


class _Tracer:
    def __init__(self, probe: Probe, shrunk: Trace) -> None:
        self._probe = probe
        self._space = probe.ground.space
        self._start = probe.ground.start
        self._trace = shrunk
        self._factors: set[str] = set()  # These sizes are bounded as the factors of a product.

    def _is_changed(self, name: str) -> bool:
        return bool(self._trace.simplest[name] != self._start[name])

    def _tells(self, name: str, point: Point) -> bool | None:
        """A rare option that makes the call much longer hides any change, and is no part of its cause."""
        if not self._probe.surely_hides(point):
            return self._probe.shows(point)
        if self._space.is_main(name) or self._is_changed(name):
            return False
        hidden = self._probe.reading(point)
        shown = self._probe.reading(self._trace.simplest)
        assert hidden
        assert shown
        return None if hidden.base_seconds > _MUCH_LONGER * shown.base_seconds else False

    def vary_listed(self, name: str) -> None:
        simplest = self._trace.simplest
        points = {value: simplest | {name: value} for value in self._space.boundary_values(name)}
        results = {value: self._tells(name, point) for value, point in points.items() if value != simplest[name]}
        hiding = [value for value, result in results.items() if result is False]
        showing = [value for value in points if results.get(value, True)]
        # One value among many that hides the change is an exception, and no condition.
        is_condition = self._is_changed(name) or self._space.is_main(name) or len(hiding) >= len(showing) - 1
        if not (hiding and is_condition):
            return
        self._trace.terms.append(Term((name,), one_of(showing)))
        readings = {value: self._probe.reading(points[value]) for value in points if value in (*showing, *hiding)}
        ratios: dict[Value, float] = {
            value: math.exp(reading.change) for value, reading in readings.items() if reading and reading.base_seconds
        }
        if len(ratios) > 1:
            self._trace.curves.append(Curve(name, ratios, showing))

    def _cofactors(self, name: str, size_range: SizeRange) -> list[str]:
        """Find the sizes that can make up for this one beyond its only bound, as more bags do for shorter ones."""
        bound = size_range.least or size_range.most
        if bound is None or (size_range.least and size_range.most) or size_range.pattern.words or self._factors:
            return []
        simplest = self._trace.simplest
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
        is_fading = not any(bound.is_sharp for bound in (size_range.least, size_range.most) if bound)
        if cofactors:
            self._factors.update(axes)
            factor = math.prod(self._trace.simplest[other] for other in cofactors)
            least = size_range.least and size_range.least.times(factor)
            most = size_range.most and size_range.most.times(factor)
            size_range = replace(size_range, least=least, most=most)
        term = Term(axes, size_range.rule)
        self._trace.terms.append(term)
        if is_fading and not size_range.pattern.words:
            self._trace.fading_terms.append(term)

    def vary_size(self, name: str) -> None:
        along = SizeTrace(self._probe, self._trace.simplest, name)
        is_changed = self._is_changed(name)
        if not (along.may_matter() or is_changed):
            return
        size_range = along.size_range()
        # Every change fades in calls that are short enough or long enough, so that alone is no condition.
        if name in self._factors:
            size_range = replace(size_range, least=None, most=None)
        elif not is_changed:
            least, most = (bound if bound and bound.is_sharp else None for bound in (size_range.least, size_range.most))
            size_range = replace(size_range, least=least, most=most)
        if size_range.rule.words:
            self._add_size_term(name, size_range)
        if size_range.rule.words or name in self._factors:
            self._trace.curves.append(along.curve(size_range))
        if is_changed:
            self._trace.simplest = self._trace.simplest | {name: along.simplest_size(size_range, self._start[name])}

    def run(self, deadline: float) -> None:
        """Large sizes go first, since lowering them makes every later screening cheaper."""

        def urgency(name: str) -> tuple[bool, bool, bool]:
            return not self._is_changed(name), not self._space.is_size(name), not self._space.is_main(name)

        for name in sorted(self._space.varied, key=urgency):
            if self._probe.now() < deadline:
                vary = self.vary_size if self._space.is_size(name) else self.vary_listed
                vary(name)
                continue
            self._trace.is_whole = False
            if self._is_changed(name):
                self._trace.terms.append(Term((name,), one_of([self._trace.simplest[name]])))
        self._trace.terms.sort(key=lambda term: self._space.varied.index(term.axes[0]))


def as_it_stands(point: Point, start: Point, varied: list[str]) -> list[Term]:
    """Return the condition that holds a point's changed axes to their values."""
    return [Term((name,), one_of([point[name]])) for name in changed_axes(point, start) if name in varied]


def shrunk(probe: Probe, point: Point) -> Trace | None:
    """Return the simplest point without its condition, or None if the change was lost on the way."""
    start = probe.ground.start
    space = probe.ground.space
    # All the rare options go back at once if they can, which spares a screening for each.
    plainer = point | {name: start[name] for name in point if name in start and not space.is_main(name)}
    if probe.surely_shows(plainer):
        point = plainer
    simplest = shrink(point, start, probe.surely_shows)
    # A step holds both passes, and shows the change of either.
    if simplest.get("phase") == "step" and "backward" in space.values["phase"]:
        in_backward = simplest | {"phase": "backward"}
        if probe.surely_shows(in_backward):
            simplest = shrink(in_backward, start, probe.surely_shows)
    effect = probe.effect(simplest, at_least=3)
    if effect is None or effect < probe.bar:
        return None
    probe.aim_at(simplest, effect)
    return Trace(simplest, effect)


def find_condition(probe: Probe, trace: Trace, deadline: float) -> None:
    _Tracer(probe, trace).run(deadline)
    trace.effect = probe.effect(trace.simplest, at_least=2) or trace.effect
    as_typed = probe.ground.space.without_short_cuts(trace.simplest)
    if (probe.effect(as_typed) or 0.0) >= max(probe.threshold, probe.bar, SHARE_OF_PEAK * trace.effect):
        trace.simplest = as_typed
