"""The stopping rule of `ab` decides when a case is measured enough, and how many turns the others get next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bagbench.engine.budget import Budget
from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import Measurements, Progress
from bagbench.judge.changes import Change, measure_changes, on_new_ids
from bagbench.judge.metrics import timed_changes
from bagbench.judge.thresholds import DEFAULT_THRESHOLD, Thresholds
from bagbench.judge.untimed import are_comparable
from bagbench.model.metric import TIMED_METRICS
from bagbench.model.run import Run
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.model import PROCESS_NOISE

MOST_PAIRS = 60
_GUARANTEED_PAIRS = 5  # An undecided case gets this many, however small the budget is.
_PAIRS_BY_DEFAULT = 12  # At the default threshold, a case that these leave undecided lies too near it.
_SHARE_LEFT_OPEN = 0.03
_SECONDS_PER_CASE = 4.0
_LEAST_BUDGET = 60.0
_USUAL_SHARE_GOING_ON = 0.3  # Two pairs left this share of the sweep `default` undecided.

# With 40 short turns, their noise is below that of the process. Two pairs time 240 calls, among which a fault in one
# call of 50 shows 99 times in 100. Long calls get only as many as fit in a time, which is shorter in a large sweep.
_USUAL_QUOTA = Quota(samples=3, timed_seconds=0.02, calls=120, seconds_for_calls=0.1)
_MOST_SECONDS_FOR_CALLS = 0.25
_SECONDS_FOR_ALL_CALLS = 10.0  # Sweeps of up to 40 cases get the longer time.
_CALLS_WITH_A_BUDGET = 500  # Two pairs then show a fault in one call of 200.
_SHARE_FOR_CALLS = 1 / 8  # Both sides of two pairs then spend at most half of a case's share on that.
_TURN_SECONDS_PER_PAIR = 0.25  # A noisy case may take turns for this much longer with each pair that it has needed.


class UntilDecided:
    def __init__(self, base: Run, new: Run, thresholds: Thresholds, budget_seconds: float | None) -> None:
        """The runs fill up as the engine works."""
        self._base = on_new_ids(base, new)
        self._new = new
        self._thresholds = thresholds
        self._has_own_budget = budget_seconds is not None
        self._cases = len(new.having("pending"))
        self._budget = Budget(budget_seconds or max(_LEAST_BUDGET, _SECONDS_PER_CASE * self._cases), self._cases)
        self._quotas: Mapping[str, Quota] = {}
        self._guaranteed = set(new.outcomes)  # The latest pair was owed to these cases.
        self._decided = 0
        self._last_pair = self._most_pairs(DEFAULT_THRESHOLD)
        self._share_going_on = _USUAL_SHARE_GOING_ON  # This share of the latest pair's cases needed another.

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        seconds = seen.seconds_to_hold(pending)
        certain_passes = max(FEWEST_PAIRS - seen.passes - 1, 0)
        seconds += certain_passes * seen.seconds_for_pass(self._quotas)
        # Each further pair is taken to leave the same share of its cases undecided as the latest one did.
        going_on = float(len(self._quotas))
        per_case = seen.seconds_to_hold(self._quotas, with_checks=seen.passes > 1) / len(self._quotas)
        budget_left = self._budget.left
        for _ in range(seen.passes + 1 + certain_passes, self._last_pair):
            going_on *= self._share_going_on
            seconds += min(going_on, 1) * seen.startup_seconds + going_on * per_case
            budget_left -= going_on * per_case
            if budget_left < 0:
                break
        return Progress(f"pair {seen.passes + 1}, {self._decided} of {self._cases} decided", seconds)

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        for case_id in self._quotas.keys() & seen.costs.keys():
            self._budget.charge(case_id, seen.costs[case_id].charged, guaranteed=case_id in self._guaranteed)
        if seen.passes == 0:
            self._quotas = dict.fromkeys(seen.live_ids, self._first_quota())
            return self._quotas
        quotas = self._next_pair(seen)
        if seen.passes >= FEWEST_PAIRS:
            self._share_going_on = min(len(quotas) / len(self._quotas), 1.0)
        self._quotas = quotas
        return quotas

    def _first_quota(self) -> Quota:
        seconds = min(_SECONDS_FOR_ALL_CALLS / max(self._cases, 1), _MOST_SECONDS_FOR_CALLS)
        seconds = max(seconds, _USUAL_QUOTA.seconds_for_calls)
        if not self._has_own_budget:
            return replace(_USUAL_QUOTA, seconds_for_calls=seconds)
        seconds = max(seconds, _SHARE_FOR_CALLS * self._budget.share)
        return replace(_USUAL_QUOTA, calls=_CALLS_WITH_A_BUDGET, seconds_for_calls=seconds)

    def _most_pairs(self, threshold: float) -> int:
        if self._has_own_budget:
            return MOST_PAIRS
        return min(math.ceil(_PAIRS_BY_DEFAULT * max(DEFAULT_THRESHOLD / threshold, 1)), MOST_PAIRS)

    def _unsettled(self) -> dict[str, Change]:
        """Return the cases that are open in their time, or in a timed metric that can fail the command."""
        sides = self._base, self._new
        ids = [i for i, outcome in self._new.outcomes.items() if are_comparable(self._base.outcomes[i], outcome)]
        judged = [measure_changes(*sides, ids, self._thresholds)]
        for name in self._thresholds.metrics:
            if name in TIMED_METRICS:
                judged.append(timed_changes(*sides, ids, self._thresholds, name))
        return {i: change for changes in reversed(judged) for i, change in changes.items() if not change.settled}

    def _is_worth_a_pair(self, changes: Sequence[Change]) -> bool:
        """By default, a large sweep does not start workers again for a few noisy cases that look unchanged."""
        has_suspect = any(abs(math.log(change.ratio)) > math.log1p(change.threshold) for change in changes)
        return self._has_own_budget or has_suspect or len(changes) > _SHARE_LEFT_OPEN * self._cases

    def _next_pair(self, seen: Measurements) -> dict[str, Quota]:
        unsettled = self._unsettled()
        self._decided = self._cases - len(unsettled)
        most_pairs = {i: self._most_pairs(change.threshold) for i, change in unsettled.items()}
        self._last_pair = max(most_pairs.values(), default=0)
        # A decided case can open again when the others turn out noisier, so each counts its own pairs.
        ids = [i for i, most in most_pairs.items() if unsettled[i].processes < most]
        self._guaranteed = {i for i in ids if unsettled[i].processes < _GUARANTEED_PAIRS}
        affordable = self._budget.affordable({i: seen.costs[i].charged for i in ids})
        ids = [i for i in ids if i in self._guaranteed or i in affordable]
        if not self._guaranteed and not self._is_worth_a_pair([unsettled[i] for i in ids]):
            return {}
        quota = self._first_quota() if seen.passes < FEWEST_PAIRS else _USUAL_QUOTA
        quotas = {}
        for case_id in ids:
            cost = seen.costs[case_id]
            # With this many turns, their variance equals the process's, and twice as many often spare a pair.
            # Where few cases share a pair's start, Cochran's (1977) optimum for sampling in two stages is higher.
            even_turns = (unsettled[case_id].turn_noise / PROCESS_NOISE) ** 2
            fixed_seconds = cost.setup + seen.startup_seconds / len(ids)
            useful_turns = max(2 * even_turns, math.sqrt(even_turns * fixed_seconds / cost.one_turn))
            seconds = max(_TURN_SECONDS_PER_PAIR * seen.passes, fixed_seconds)
            affordable_turns = min(seconds, self._budget.share) / cost.one_turn
            quotas[case_id] = replace(quota, samples=max(quota.samples, min(useful_turns, affordable_turns)))
        return quotas
