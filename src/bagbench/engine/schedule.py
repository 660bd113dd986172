"""A schedule says who takes which samples, and in what order, while a group is held.

A team is a set of subjects that alternate sample by sample. The sides of a comparison are one team. In a family, the
members that read one copy of the inputs at about one speed are a team, and the teams take rounds of a few samples.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from bagbench.engine.groups import Subject
from bagbench.engine.plan import Grouping, Plan
from bagbench.model.settings import Settings

Taker = TypeVar("Taker")
RANDOM = random.Random()  # A program that seeds the global generator must not fix the order of measuring.

_REWARM_BELOW_SECONDS = 0.004  # A longer call outgrows the caches by itself.
# A comparison needs no true time, only equal ones. From this length, winning back a core's own cache costs a call a few
# percent, while untimed calls would more than halve the number of turns.
_COMPARISON_REWARMS_BELOW_SECONDS = 0.001
_TURNS_WITH_ONE_LEADER = 8  # A new leader adds variance, and a fixed one would add bias.
_LONGEST_REQUEST_SECONDS = 0.1  # The progress bar is then still drawn often enough.
_CLOSE_SPEEDS = 4  # A warm-up on cold caches can read this many times as slow as one on warm caches.
_MOST_CUDA_CALLS = 64  # Half of them must fit the launch queue while the stream is held.
# The medians of equal cases on a table as large as the cache were up to 4.8% apart with 48 samples, which is too near
# the default threshold.
_MORE_WHEN_SHARED = 2
_SAMPLES_IN_A_ROUND = 4  # In a family, fewer would spend more time on winning back the caches than on samples.
_MOST_SAMPLES_FOR_A_LIMIT = 8  # A choice. In a longer round, the machine's speed would change before the limit's turn.
_LONGEST_RETURN_SECONDS = 0.003  # Memory refills a cache of 32 MB in about this time.
# After another member's turn, a call of about 1 ms was up to 70% slow at first, and within about 10% from the fifth on.
_SETTLING_CALLS = 4
_SETTLES_BELOW_SECONDS = 0.006  # A call whose data fits the cache can read this slow beside a busy neighbour.


@dataclass(frozen=True)
class SampleShape:
    calls: int  # The calls that are timed together.
    rewarm: int  # The untimed calls that come first, to win back the caches.
    on_cuda: bool

    @classmethod
    def choose(cls, plan: Plan, call_seconds: float, on_cuda: bool) -> "SampleShape":
        calls = max(round(plan.settings.min_time / call_seconds), 1)
        if plan.is_comparison:
            feels_caches = call_seconds < _COMPARISON_REWARMS_BELOW_SECONDS
            if feels_caches:  # Otherwise most of its calls would be untimed.
                calls = max(calls, 2)
        else:
            feels_caches = call_seconds < _REWARM_BELOW_SECONDS
        if on_cuda:
            calls = min(2 * calls, _MOST_CUDA_CALLS)
        return cls(calls, math.ceil(calls / 4) if feels_caches else 0, on_cuda)

    def draw_rewarm(self) -> int:
        """With a fixed number of untimed calls, a fault in every nth call could fall on an untimed one every time.

        On CUDA that is so even without rewarming, since only half of the calls give device time.
        """
        if self.rewarm or self.on_cuda:
            return self.rewarm + RANDOM.randrange(2)
        return 0


@dataclass(frozen=True)
class Quota:
    """A quota says how many samples a subject takes in one pass. The largest of its three demands decides."""

    samples: float
    timed_seconds: float = 0.0
    calls: int = 0  # The calls to time, as far as they and their untimed ones fit in `seconds_for_calls`.
    seconds_for_calls: float = 0.0
    of_processes: tuple[int, int] | None = None  # In a plain run, this is the process's number and the count of all.

    @classmethod
    def of_process(cls, settings: Settings, process: int) -> "Quota":
        count = settings.processes
        return cls(settings.min_rounds / count, settings.max_time / count, of_processes=(process, count))

    def turns(self, shape: SampleShape, call_seconds: float, min_time: float) -> int:
        for_time = self.timed_seconds / max(shape.calls * call_seconds, min_time)
        affordable = self.seconds_for_calls / ((shape.calls + shape.rewarm) * call_seconds)
        for_calls = min(self.calls / shape.calls, affordable)
        return math.ceil(round(max(self.samples, for_time, for_calls), 6))


class Turn(NamedTuple):
    subject: Subject
    calls: int  # Each of the turn's samples has this many calls.
    rewarms: list[int]  # Each of the turn's samples has its number of untimed calls here.
    primes_yardstick: bool = False
    finishes: Sequence[Subject] = ()  # The subjects that have then taken their last sample, and read the yardstick.
    limits_after: Sequence[Subject] = ()  # The least work of each of these then has a turn.


def turn_orders(
    takers: Sequence[Taker], turns: int, with_one_leader: int = _TURNS_WITH_ONE_LEADER
) -> list[list[Taker]]:
    """The takers alternate strictly for some turns, and then the lead is drawn again. Each leads equally often.

    A side that runs twice in a row finds its caches warm, so drawing each turn's order would double the variance.
    """
    stretches = math.ceil(turns / with_one_leader)
    leaders = [0, *RANDOM.sample(range(1, stretches), stretches - 1)]
    orders = []
    for number in leaders:
        leader = takers[number % len(takers)]
        others = [taker for taker in takers if taker is not leader]
        orders += [[leader, *RANDOM.sample(others, len(others))]] * with_one_leader
    return orders[:turns]


def _close_in_speed(subjects: Sequence[Subject]) -> Iterator[list[Subject]]:
    """Yield the sets of subjects that get samples of one shape, each with its fastest first.

    Later calls of a sample find warmer caches, so unlike shapes would bias a ratio: 4 calls against 2 read +41% for
    +20%. Only a much slower subject gets a shape of its own, or its samples would be needlessly long.
    """
    close: list[Subject] = []
    for subject in sorted(subjects, key=lambda subject: subject.call_seconds):
        if close and (
            subject.call_seconds > _CLOSE_SPEEDS * close[0].call_seconds
            or subject.case.on_cuda != close[0].case.on_cuda
        ):
            yield close
            close = []
        close.append(subject)
    yield close


def _in_odd_shares(turns: int, process: int, processes: int) -> int:
    """With an even number of processes, the last takes two shares of the samples, unless there are too few for that.

    A case's median would otherwise lie between two processes, where their most extreme samples decide it. Equal cases
    were then 37% apart in a run whose machine changed speed halfway, though within 5% in every process.
    """
    share = math.ceil(turns * processes / (processes + 1))
    if processes % 2 or share == turns:
        return turns
    return 2 * share if process == processes - 1 else share


def _returning_calls(subject: Subject) -> int:
    """Return how many untimed calls win back the caches from the rest of the family.

    All processes plan by one noisy reading. If that decided how warm a case gets, they would all err alike, and no
    interval would show it.
    """
    through_batches = min(subject.batches, int(_LONGEST_RETURN_SECONDS / subject.call_seconds))
    if subject.call_seconds < _SETTLES_BELOW_SECONDS:
        return max(through_batches, _SETTLING_CALLS)
    return through_batches


def _gets_limit(subject: Subject, plan: Plan) -> bool:
    return plan.limit_library is not None and not subject.pool.variant.is_reference


class _Team:
    def __init__(self, members: Sequence[Subject], plan: Plan, quota: Quota) -> None:
        self.members = members
        self.has_one_copy = len(members) == 1 or plan.grouping is not Grouping.SIDES
        self.with_limits = [member for member in members if _gets_limit(member, plan)]
        self.shapes: dict[Subject, SampleShape] = {}
        min_time = plan.settings.min_time
        wanted_turns = []
        for close in _close_in_speed(members):
            # Whichever subject warmed up first found the caches cold, so the fastest one's time serves them all.
            call_seconds = close[0].call_seconds
            shape = SampleShape.choose(plan, call_seconds, close[0].case.on_cuda)
            self.shapes |= dict.fromkeys(close, shape)
            wanted_turns.append(quota.turns(shape, call_seconds, min_time))
        self.turns = min(wanted_turns)
        self.fastest = min(members, key=lambda member: member.call_seconds)
        self.shares_a_copy = self.has_one_copy and len(members) > 1
        if self.shares_a_copy and self.shapes[self.fastest].calls > 1:
            self.turns *= _MORE_WHEN_SHARED
        if quota.of_processes and self.has_one_copy:
            self.turns = _in_odd_shares(self.turns, *quota.of_processes)

    def _one_turn_each(self, order: Sequence[Subject]) -> list[Turn]:
        rewarms = {shape: shape.draw_rewarm() for shape in self.shapes.values()}
        turns = []
        for member in order:
            shape = self.shapes[member]
            # Only the yardstick comes between samples on one copy, and a call that fills a sample does not feel it.
            stays_warm = self.has_one_copy and shape.calls == 1
            turns.append(Turn(member, shape.calls, [0 if stays_warm else rewarms[shape]]))
        return turns

    def rounds(self, is_alone: bool) -> list[list[Turn]]:
        """Among other teams, a round begins by going through the batches, so that it finds the caches as if alone."""
        times_least_work = self.has_one_copy and any(not member.case.on_cuda for member in self.with_limits)
        if times_least_work:
            is_alone = False  # The least work takes the caches as another team would.
        shape = self.shapes[self.fastest]
        most = max(1, int(_LONGEST_REQUEST_SECONDS / (shape.calls * self.fastest.call_seconds)))
        if not is_alone:
            most = min(most, _SAMPLES_IN_A_ROUND * len(self.members))
        if times_least_work:
            most = min(most, _MOST_SAMPLES_FOR_A_LIMIT)
        count = math.ceil(self.turns / most)
        # On one copy nobody gains by running twice in a row, so each turn may have another leader.
        orders = turn_orders(self.members, self.turns, 1 if self.has_one_copy else _TURNS_WITH_ONE_LEADER)
        rounds = []
        for number in range(count):
            orders_in_round = orders[number * self.turns // count : (number + 1) * self.turns // count]
            turns = [turn for order in orders_in_round for turn in self._one_turn_each(order)]
            if self.has_one_copy:
                turns[0].rewarms[0] = max(shape.draw_rewarm(), 0 if is_alone else _returning_calls(self.fastest))
            if len(self.members) == 1:  # One request then serves the whole round.
                turns = [turns[0]._replace(rewarms=[turn.rewarms[0] for turn in turns])]
            turns[-1] = turns[-1]._replace(limits_after=self.with_limits)
            rounds.append(turns)
        self._end(rounds[-1])
        return rounds

    def _end(self, last_round: list[Turn]) -> None:
        last_round[-1] = last_round[-1]._replace(finishes=self.members)
        if self.shares_a_copy:
            # The memory yardstick reads up to 2.6 times slower long after its last use. A lone case's reading comes one
            # case's samples after the previous one, and so must this, or runs with other families would not compare.
            place = -min(len(last_round), max(1, self.turns // _MORE_WHEN_SHARED))
            last_round[place] = last_round[place]._replace(primes_yardstick=True)


def _teams(subjects: Sequence[Subject], plan: Plan) -> list[Sequence[Subject]]:
    if plan.grouping is Grouping.SIDES:
        return [subjects]
    teams: list[Sequence[Subject]] = []
    for inputs in {subject.inputs for subject in subjects}:
        # Between the calls of a much slower member, the caches would grow colder than a fast one finds them alone.
        teams += _close_in_speed([subject for subject in subjects if subject.inputs == inputs])
    return teams


def schedule(subjects: Sequence[Subject], plan: Plan, quota: Quota) -> list[Turn]:
    teams = [_Team(RANDOM.sample(members, len(members)), plan, quota) for members in _teams(subjects, plan)]
    RANDOM.shuffle(teams)
    rounds_of_teams = [team.rounds(is_alone=len(teams) == 1) for team in teams]
    orders = turn_orders(rounds_of_teams, max(map(len, rounds_of_teams)))
    turns = []
    for number, order in enumerate(orders):
        for rounds in order:
            if number < len(rounds):
                turns += rounds[number]
    return turns
