"""The stopping rule of `ab` decides when a case is measured enough, and how many turns the others get next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bagbench.engine.budget import Budget
from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import Measurements, Progress
from bagbench.judge.changes import Change, measure_changes, on_new_ids
from bagbench.judge.comparison import Comparison
from bagbench.judge.metrics import timed_changes
from bagbench.judge.status import ExitStatus
from bagbench.judge.step_effect import StepEffect
from bagbench.judge.thresholds import DEFAULT_THRESHOLD, Thresholds
from bagbench.judge.untimed import comparable_ids
from bagbench.model.metric import TIMED_METRICS
from bagbench.model.run import Run
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.model import PROCESS_NOISE

# The limits on pairs and seconds are choices.
MOST_PAIRS = 60
_GUARANTEED_PAIRS = 5  # An undecided case gets this many, however small the budget is.
_PAIRS_BY_DEFAULT = 12  # At the default threshold, a case that these leave undecided lies too near it.
_SHARE_LEFT_OPEN = 0.03  # Without --budget, this share of the cases may stay undecided if they look unchanged.
_SECONDS_PER_CASE = 4.0  # The default budget grows with the sweep, from `_LEAST_BUDGET` seconds.
_LEAST_BUDGET = 60.0
_USUAL_SHARE_UNDECIDED = 0.3  # Two pairs left this share of the sweep `default` undecided.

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
        self._has_users_budget = budget_seconds is not None
        self._case_count = len(new.having("pending"))
        default_budget = max(_LEAST_BUDGET, _SECONDS_PER_CASE * self._case_count)
        self._budget = Budget(budget_seconds or default_budget, self._case_count)
        self._quotas: Mapping[str, Quota] = {}  # The plan of the latest pair.
        self._guaranteed = set(new.outcomes)  # The latest pair was owed to these cases.
        self._decided = 0
        self._last_pair = self._most_pairs(DEFAULT_THRESHOLD)
        self._share_undecided = _USUAL_SHARE_UNDECIDED  # The share of the latest pair's cases that needed another.

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        seconds = seen.seconds_to_hold(pending)
        certain_passes = max(FEWEST_PAIRS - seen.passes - 1, 0)
        seconds += certain_passes * seen.seconds_for_pass(self._quotas)
        # Each further pair is taken to leave the same share of its cases undecided as the latest one did.
        undecided = float(len(self._quotas))
        per_case = seen.seconds_to_hold(self._quotas, with_checks=seen.passes > 1) / len(self._quotas)
        budget_left = self._budget.left
        for _ in range(seen.passes + 1 + certain_passes, self._last_pair):
            undecided *= self._share_undecided
            seconds += min(undecided, 1) * seen.startup_seconds + undecided * per_case
            budget_left -= undecided * per_case
            if budget_left < 0:
                break
        return Progress(f"pair {seen.passes + 1}, {self._decided} of {self._case_count} decided", seconds)

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        for case_id in self._quotas.keys() & seen.costs.keys():
            self._budget.charge(case_id, seen.costs[case_id].charged, guaranteed=case_id in self._guaranteed)
        if seen.passes == 0:
            self._quotas = dict.fromkeys(seen.live_ids, self._first_quota())
            return self._quotas
        quotas = self._next_pair(seen)
        if seen.passes >= FEWEST_PAIRS:
            self._share_undecided = min(len(quotas) / len(self._quotas), 1.0)
        self._quotas = quotas
        return quotas

    def _first_quota(self) -> Quota:
        """The first pairs time enough calls to show rare slow ones."""
        seconds = min(_SECONDS_FOR_ALL_CALLS / max(self._case_count, 1), _MOST_SECONDS_FOR_CALLS)
        seconds = max(seconds, _USUAL_QUOTA.seconds_for_calls)
        if not self._has_users_budget:
            return replace(_USUAL_QUOTA, seconds_for_calls=seconds)
        seconds = max(seconds, _SHARE_FOR_CALLS * self._budget.share)
        return replace(_USUAL_QUOTA, calls=_CALLS_WITH_A_BUDGET, seconds_for_calls=seconds)

    def _most_pairs(self, threshold: float) -> int:
        if self._has_users_budget:
            return MOST_PAIRS
        times_finer = max(DEFAULT_THRESHOLD / threshold, 1)
        return min(math.ceil(_PAIRS_BY_DEFAULT * times_finer), MOST_PAIRS)

    def _unsettled(self) -> dict[str, Change]:
        """Return the cases that are open in their time, or in a timed metric that can fail the command."""
        ids = comparable_ids(self._base, self._new)
        judged = [measure_changes(self._base, self._new, ids, self._thresholds)]
        for name in self._thresholds.metrics:
            if name in TIMED_METRICS:
                judged.append(timed_changes(self._base, self._new, ids, self._thresholds, name))
        unsettled: dict[str, Change] = {}
        for changes in reversed(judged):  # The change in time comes last, so that it replaces a metric's.
            unsettled |= {case_id: change for case_id, change in changes.items() if not change.settled}
        return {case_id: judged[0][case_id] for case_id in self._of_undecided_cost()} | unsettled

    def _of_undecided_cost(self) -> list[str]:
        """Return the slower cases of a model, while their cost may lie on either side of the step's threshold."""
        step = self._new.step
        if not (step and step.seconds):
            return []
        effect = StepEffect(step, Comparison(self._base, self._new, self._thresholds).verdicts, self._thresholds.step)
        return list(effect.suspects) if effect.status is ExitStatus.NO_ANSWER else []

    def _is_worth_a_pair(self, changes: Sequence[Change]) -> bool:
        """By default, a large sweep does not start workers again for a few noisy cases that look unchanged."""
        has_suspect = any(abs(math.log(change.ratio)) > math.log1p(change.threshold) for change in changes)
        return self._has_users_budget or has_suspect or len(changes) > _SHARE_LEFT_OPEN * self._case_count

    def _useful_turns(self, seen: Measurements, case_id: str, turn_noise: float, cases_in_pair: int) -> float:
        cost = seen.costs[case_id]
        fixed_seconds = cost.setup + seen.startup_seconds / cases_in_pair
        # With this many turns, their variance equals the process's, and twice as many often spare a pair.
        even_turns = (turn_noise / PROCESS_NOISE) ** 2
        # Where few cases share a pair's start, Cochran's (1977) optimum for sampling in two stages is higher.
        optimum = math.sqrt(even_turns * fixed_seconds / cost.one_turn)
        wanted = max(2 * even_turns, optimum)
        seconds = max(_TURN_SECONDS_PER_PAIR * seen.passes, fixed_seconds)
        affordable = min(seconds, self._budget.share) / cost.one_turn
        return min(wanted, affordable)

    def _next_pair(self, seen: Measurements) -> dict[str, Quota]:
        unsettled = self._unsettled()
        self._decided = self._case_count - len(unsettled)
        most_pairs = {case_id: self._most_pairs(change.threshold) for case_id, change in unsettled.items()}
        self._last_pair = max(most_pairs.values(), default=0)
        # A decided case can open again when the others turn out noisier, so each counts its own pairs.
        eligible = [case_id for case_id, change in unsettled.items() if change.processes < most_pairs[case_id]]
        self._guaranteed = {case_id for case_id in eligible if unsettled[case_id].processes < _GUARANTEED_PAIRS}
        affordable = self._budget.affordable({case_id: seen.costs[case_id].charged for case_id in eligible})
        chosen = [case_id for case_id in eligible if case_id in self._guaranteed or case_id in affordable]
        if not self._guaranteed and not self._is_worth_a_pair([unsettled[case_id] for case_id in chosen]):
            return {}
        least = self._first_quota() if seen.passes < FEWEST_PAIRS else _USUAL_QUOTA
        quotas = {}
        for case_id in chosen:
            turns = self._useful_turns(seen, case_id, unsettled[case_id].turn_noise, len(chosen))
            quotas[case_id] = replace(least, samples=max(least.samples, turns))
        return quotas
