"""Searches for the regions in which a time stands out: against the base build, or against a case's twins."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bagbench.model.finding import Finding, FindingKind
from bagbench.model.parameters import Point
from bagbench.search.cliffs import Twin, nearest_twin, twins_of
from bagbench.search.probing import ChangeProbe, Knowledge
from bagbench.search.terms import Term, all_hold
from bagbench.search.terrain import Ground, Opponent, Reading, Spot, Terrain
from bagbench.search.time_tracing import Tracing, find_condition, shrunk

# All are choices.
_SUSPECT_FROM = 0.9  # A reading of this share of the threshold is a suspect, since the truth may lie above it.
_ODD_FROM = 0.6
_MOST_WAITING = 100
_SHARE_FOR_TRACING = 0.55
_SHARE_FOR_LOW_CLIFFS = 0.25  # Torch has many, and tracing them all would leave no time to look for high ones.
_HIGH_CLIFF = math.log(1.5)  # A high cliff exceeds the threshold by this much.
_LONGEST_TRACE = 15.0
_MOST_UNTRACED_TO_CONFIRM = 3
_FADING = "The change fades in longer calls."
_MARGIN = math.log(1.3)  # Within a finding's region, a change must exceed the finding's by this much to be another.


class Suspect(NamedTuple):
    spot: Spot
    opponent: Opponent
    reading: Reading

    @property
    def direction(self) -> int:
        return 1 if self.reading.change > 0 else -1

    @property
    def effect(self) -> float:
        return abs(self.reading.change)


@dataclass(eq=False)
class TimeLead:
    """A traced suspect. Its region explains later suspects, whether or not it is confirmed."""

    ground: Ground
    opponent: Opponent
    direction: int
    tracing: Tracing
    other_operators: set[str] = field(default_factory=set)
    is_reported: bool = True  # A lead with the same cause as an earlier one only widens the region.

    def _meets(self, terms: list[Term], point: Point) -> bool:
        """A step holds both passes, and so shows the change of either."""
        if point.get("phase") == "step":
            point = point | {"phase": self.tracing.simplest["phase"]}
        return all_hold(terms, point)

    def contains(self, point: Point) -> bool:
        return self._meets(self.tracing.terms, point)

    def extends(self, other: "TimeLead") -> bool:
        """Tell whether this is the other's change with a moved bound, as empty bags move that of a length."""
        terms = other.tracing.terms
        if other.ground is not self.ground or abs(self.tracing.effect - other.tracing.effect) > _MARGIN:
            return False
        has_its_axes = {term.quantity for term in terms} <= {term.quantity for term in self.tracing.terms}
        of_listed_axes = [term for term in terms if not self.ground.space.is_size(term.quantity.factors[0])]
        return has_its_axes and len(of_listed_axes) > 1 and all_hold(of_listed_axes, self.tracing.simplest)

    def effect_at(self, point: Point, base_seconds: float) -> float:
        tracing = self.tracing
        if tracing.fixed_seconds and base_seconds and self._meets(tracing.firm_terms, point):
            shortest = base_seconds
            if self.direction < 0:
                shortest = max(base_seconds - tracing.fixed_seconds, base_seconds / 2)
            return math.log1p(tracing.fixed_seconds / shortest)
        return tracing.effect if self.contains(point) else 0.0


@dataclass(frozen=True)
class _KnownLeads(Knowledge):
    """The leads that bear on one operator, one opponent and one direction."""

    terrain: Terrain
    ground: Ground
    leads: list[TimeLead]

    def _with_points(self, point: Point) -> list[tuple[TimeLead, Point]]:
        forms = self.terrain.forms(Spot(self.ground, point)) if self.leads else []
        return [(lead, form.point) for lead in self.leads for form in forms if lead.ground is form.ground]

    def leads_at(self, point: Point) -> set[TimeLead]:
        return {lead for lead, form in self._with_points(point) if lead.contains(form)}

    def regions_at(self, point: Point) -> set[TimeLead]:
        """A fixed time can be taken off a reading, so its region stays open to other suspects."""
        return {lead for lead in self.leads_at(point) if not lead.tracing.fixed_seconds}

    def effect_at(self, point: Point, base_seconds: float) -> float:
        return max((lead.effect_at(form, base_seconds) for lead, form in self._with_points(point)), default=0.0)


class LeadSearch:
    def __init__(self, terrain: Terrain, threshold: float, base: Opponent | None) -> None:
        """`threshold` is a ratio. Without a `base`, the search is for cliffs."""
        self._terrain = terrain
        self._threshold = math.log(threshold)
        self._base = base
        self._twins = {op: twins_of(ground) for op, ground in terrain.grounds.items()}
        self._spots = itertools.chain(terrain.first_spots(), terrain.drawn_spots(self._is_in_a_cliff))
        self._waiting: list[Suspect] = []
        self._leads: list[TimeLead] = []
        self._handed_out: set[TimeLead] = set()
        self._tracing_seconds = 0.0
        self._first_spots_left = sum(1 for _ in terrain.first_spots())

    def _known(self, ground: Ground, opponent: Opponent, direction: int) -> _KnownLeads:
        """A cliff that has a condition explains its region against any twin."""
        leads = [lead for lead in self._leads if lead.direction == direction]
        leads = [lead for lead in leads if lead.tracing.terms or _is_of_one_relation(lead.opponent, opponent)]
        return _KnownLeads(self._terrain, ground, leads)

    def _is_in_a_cliff(self, spot: Spot) -> bool:
        """One cliff hides another, while one change between builds multiplies with another."""
        leads = [lead for lead in self._leads if lead.ground is spot.ground and lead.tracing.terms]
        return self._base is None and any(lead.contains(spot.point) for lead in leads)

    def _unexplained_effect(self, suspect: Suspect) -> float:
        ground, point = suspect.spot
        known = self._known(ground, suspect.opponent, suspect.direction)
        leads = known.leads_at(point)
        effect = suspect.effect - known.effect_at(point, suspect.reading.base_seconds)
        if not leads:
            return effect
        # A change varies within its region, and a cliff's height varies so much that no other can be seen in it.
        if self._base and effect > _MARGIN + sum(sorted(lead.tracing.effect for lead in leads)[:-1]):
            return effect
        if len(leads) == 1 and suspect.effect >= self._threshold:
            leads.pop().other_operators.add(ground.op)
        return 0.0

    def _is_explained(self, suspect: Suspect) -> bool:
        return self._unexplained_effect(suspect) < _SUSPECT_FROM * self._threshold

    def _opponent_for(self, spot: Spot) -> Opponent:
        if self._base:
            return self._base
        twins = self._twins[spot.ground.op]
        if self._first_spots_left > 0:
            self._first_spots_left -= 1
            if twins[0].changes(spot.point):
                return twins[0]
        twins = [twin for twin in twins if twin.changes(spot.point)] or twins
        return self._terrain.random.choices(twins, [twin.relation.weight for twin in twins])[0]

    def _explore(self, spot: Spot) -> None:
        opponent = self._opponent_for(spot)
        reading = self._terrain.explore(spot, opponent)
        if reading is None or (self._base is None and reading.change < 0):
            return
        suspect = Suspect(spot, opponent, reading)
        effect = self._unexplained_effect(suspect)
        if effect >= _SUSPECT_FROM * self._threshold:
            self._waiting = heapq.nlargest(_MOST_WAITING, [*self._waiting, suspect], key=_urgency)
        elif effect >= _ODD_FROM * self._threshold:
            self._terrain.note_odd(spot)

    def _repeated(self, suspect: Suspect) -> Suspect | None:
        """Screen the suspect again, also in fresh forks. Most suspects are noise, and end here."""
        repeats = []
        for in_fresh_process in (False, True):
            reading = self._terrain.read(suspect.spot, suspect.opponent, in_fresh_process, check=False)
            if reading is None:
                return None
            repeat = suspect._replace(reading=reading)
            if repeat.direction != suspect.direction or self._is_explained(repeat):
                return None
            repeats.append(repeat)
        return min(repeats, key=lambda repeat: repeat.effect)

    def _on_ground(self, opponent: Opponent, ground: Ground) -> Opponent:
        if not isinstance(opponent, Twin):
            return opponent
        return replace(opponent, space=ground.space)

    def _with_same_cause(self, lead: TimeLead) -> TimeLead | None:
        """A change that fades with the size has edges that move with every other axis, so those do not count."""
        clauses = [term.clause for term in lead.tracing.firm_terms]
        for other in self._leads:
            is_comparable = (
                other.is_reported and other.direction == lead.direction and (other.ground is lead.ground or clauses)
            )
            if not is_comparable:
                continue
            if [term.clause for term in other.tracing.firm_terms] == clauses or lead.extends(other):
                return other
        return None

    def _trace(self, suspect: Suspect, deadline: float) -> None:
        """A suspect is traced on the most general operator that shows it."""
        for ground, point in self._terrain.forms(suspect.spot):
            opponent = self._on_ground(suspect.opponent, ground)
            known = self._known(ground, opponent, suspect.direction)
            probe = ChangeProbe(self._terrain, ground, opponent, suspect.direction, self._threshold, known)
            probe.aim_at(point, self._unexplained_effect(suspect))
            if ground is suspect.spot.ground or probe.surely_shows(point):
                break
        tracing = shrunk(probe, point)
        if tracing is None:
            return
        if isinstance(opponent, Twin):
            opponent = nearest_twin(probe, opponent, tracing.simplest)
            probe = probe.against(opponent)
        find_condition(probe, tracing, min(deadline, probe.now() + _LONGEST_TRACE))
        reading = probe.reading(tracing.simplest)
        if reading is None or suspect.direction * reading.change < _ODD_FROM * self._threshold:
            return
        tracing.effect = abs(reading.change)
        lead = TimeLead(ground, opponent, suspect.direction, tracing)
        reported = self._with_same_cause(lead) or lead
        lead.is_reported = reported is lead
        reported.other_operators |= {ground.op, suspect.spot.ground.op}
        self._leads.append(lead)

    def _follow_up(self, deadline: float) -> None:
        """A suspect stays in the queue until it is dealt with, so that the end of the time cannot lose it."""
        began = self._terrain.screener.now()
        suspect = self._waiting[0]
        if not self._is_explained(suspect):
            repeated = self._repeated(suspect)
            if repeated:
                self._trace(repeated, deadline)
        del self._waiting[0]
        self._tracing_seconds += self._terrain.screener.now() - began

    def _share_for(self, suspect: Suspect) -> float:
        """A suspect waits while tracing has had more than this share of the time."""
        is_low_cliff = self._base is None and suspect.effect < self._threshold + _HIGH_CLIFF
        return _SHARE_FOR_LOW_CLIFFS if is_low_cliff else _SHARE_FOR_TRACING

    def step(self, deadline: float) -> bool:
        """Do a little more, and tell whether there was anything to do."""
        now = self._terrain.screener.now()
        is_late = now > deadline - 2 * _LONGEST_TRACE
        if self._waiting and (is_late or self._tracing_seconds <= self._share_for(self._waiting[0]) * now):
            self._follow_up(deadline)
        elif spot := next(self._spots, None):
            self._explore(spot)
        elif self._waiting:
            self._follow_up(deadline)
        else:
            return False
        return True

    def _finding(self, lead: TimeLead) -> Finding:
        tracing = lead.tracing
        case = lead.ground.space.valid_case(tracing.simplest)
        against = lead.opponent(tracing.simplest)
        assert case
        assert against
        kind = FindingKind.SLOWER if lead.direction > 0 else FindingKind.FASTER
        return Finding(
            kind if self._base else FindingKind.CLIFF,
            case,
            [term.clause for term in tracing.terms],
            reason=_FADING if tracing.fixed_seconds else "",
            is_traced=tracing.is_whole,
            also_in=lead.other_operators,
            against=against,
            way_round=None if self._base else lead.ground.guide.way_round(case, against),
            curves=tracing.curves,
        )

    @property
    def unconfirmed(self) -> int:
        return sum(lead.is_reported and lead not in self._handed_out for lead in self._leads)

    @property
    def untraced(self) -> int:
        """Count the suspects that wait, and could fail the command."""
        if self._base is None:
            return 0
        return sum(suspect.direction > 0 and not self._is_explained(suspect) for suspect in self._waiting)

    def _untraced_leads(self) -> Iterator[TimeLead]:
        self._waiting = [suspect for suspect in self._waiting if not self._is_explained(suspect)]
        for suspect in self._waiting[:_MOST_UNTRACED_TO_CONFIRM]:
            if suspect.direction > 0:
                ground, point = suspect.spot
                yield TimeLead(ground, suspect.opponent, 1, Tracing(point, suspect.effect, is_whole=False))
        del self._waiting[:_MOST_UNTRACED_TO_CONFIRM]

    def take_candidates(self, is_last: bool) -> list[Finding]:
        """Hand out the leads that await their confirmation. The last time, the worst untraced suspects join them."""
        leads = [lead for lead in self._leads if lead.is_reported and lead not in self._handed_out]
        self._handed_out.update(leads)
        if is_last:
            leads += self._untraced_leads()
        return list(map(self._finding, leads))


def _urgency(suspect: Suspect) -> tuple[int, float]:
    """Slower comes before faster, and a large change before a small one."""
    return suspect.direction, suspect.effect


def _is_of_one_relation(opponent: Opponent, other: Opponent) -> bool:
    if isinstance(opponent, Twin) and isinstance(other, Twin):
        return opponent.relation.name == other.relation.name
    return opponent is other
