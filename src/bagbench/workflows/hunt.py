"""Search for the cases that are slower, faster or wrong, or for one build's cliffs, and confirm what is found."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bagbench.engine import host
from bagbench.engine.inspection import WorkerInspector
from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.engine.screening import Screen
from bagbench.engine.trials import Trials
from bagbench.judge.findings import hunt_warnings, merged
from bagbench.model.case import Case
from bagbench.model.finding import Finding
from bagbench.model.hunt import HuntResult, Question, Reach
from bagbench.model.settings import HUNT_BUDGET, Settings
from bagbench.model.variant import Variant
from bagbench.render.progress import ProgressBar
from bagbench.search.faults import Attempt, OutOfTime
from bagbench.search.leads import LeadSearch
from bagbench.search.terrain import Reading, Terrain, Tier
from bagbench.search.wins import WinSearch
from bagbench.sweeps.points import CaseMaker
from bagbench.units import plural
from bagbench.workflows.confirming import Confirmations, confirm
from bagbench.workflows.examining import (
    MOST_COMPILE_SECONDS,
    WorkerExaminer,
    as_attempt,
    refusal_of_values,
    require_devices,
    uses_gpus,
    without_kernels,
)
from bagbench.workflows.hunt_sides import HuntSides
from bagbench.workflows.recording import ask_about_machine

# All are choices.
DEFAULT_CHANGE = 1.2  # One screening shows a change of this ratio.
DEFAULT_CLIFF = 2.0
_SECONDS_TO_FINISH = 2.0  # Starting Python and writing the reports are part of the budget.
_STARTS_IN_A_CONFIRMATION = 3  # Two pairs of processes are the fewest, and a third decides most other cases.
_SECONDS_FOR_A_CANDIDATE = 0.6
_MOST_SHARE_TO_CONFIRM = 0.35
_SEARCH_FOR_EACH_CONFIRMATION = 9  # Before the end, a confirmation waits for this many times its own length.
_SCREENINGS_IN_A_FORK = 300  # A fork keeps the memory that it has freed, so it is replaced from time to time.


@dataclass(frozen=True)
class HuntRequest:
    words: tuple[str, ...]  # OP and AXIS=VALUE words. Without an operator, the suites choose.
    new: Variant
    base: Variant | None = None  # Without a base, the hunt is for cliffs.
    budget: float = HUNT_BUDGET
    seed: int = 0
    threshold: float | None = None  # A ratio.
    timeout: float = Settings.timeout

    @property
    def question(self) -> Question:
        if self.base is None:
            return Question.CLIFFS
        return Question.KERNEL if self.base.overrides or self.new.overrides else Question.BUILDS

    @property
    def sides(self) -> tuple[Variant, Variant]:
        return replace(self.base or self.new, name="base"), replace(self.new, name="new")

    @property
    def least_ratio(self) -> float:
        return self.threshold or (DEFAULT_CLIFF if self.base is None else DEFAULT_CHANGE)


class _Hunt:
    """A hunt is the search's screener and the examiners' countdown, since both must keep to its one budget."""

    def __init__(self, request: HuntRequest, sides: HuntSides, base: Trials, new: Trials, started: float) -> None:
        self.seconds = request.budget - min(_SECONDS_TO_FINISH, request.budget / 10)
        self._request = request
        self._sides = sides
        self._base = base
        self._new = new
        self._started = started
        self._start_seconds = self.now()
        self._screen = Screen(base, new)
        self._screenings = 0
        self._terrain = Terrain(self, request.seed, host.cache_bytes())
        self._examiners: list[WorkerExaminer] = []
        self._search: LeadSearch | WinSearch | None = None
        self._results = Confirmations()
        self._being_confirmed: list[Finding] = []
        self._bar = ProgressBar()

    def now(self) -> float:
        compile_seconds = min(self._base.compile_seconds + self._new.compile_seconds, MOST_COMPILE_SECONDS)
        return time.monotonic() - self._started - compile_seconds

    def _seconds_to_confirm(self) -> float:
        candidates = self._search.unconfirmed if self._search else 0
        seconds = _STARTS_IN_A_CONFIRMATION * self._start_seconds + _SECONDS_FOR_A_CANDIDATE * candidates
        return min(seconds, _MOST_SHARE_TO_CONFIRM * self.seconds)

    def _end_of_search(self) -> float:
        return self.seconds - self._seconds_to_confirm()

    def seconds_left(self) -> float:
        return self._end_of_search() - self.now()

    def _activity(self) -> str:
        fault_count = sum(len(search.findings) for search in self._terrain.fault_searches.values())
        words = [f"{self._terrain.tried:,} cases tried", plural(len(self._results.findings) + fault_count, "finding")]
        if self._being_confirmed:
            words.append(f"confirming {len(self._being_confirmed)}")
        elif self._search and self._search.unconfirmed:
            words.append(f"{self._search.unconfirmed} to confirm")
        return ", ".join(words)

    def show_progress(self, attempts: int = 0) -> None:
        self._bar.show(lambda: (self._activity(), self.seconds - self.now(), "about"))

    def screen(self, base: Case, new: Case, in_fresh_process: bool, check: bool) -> Reading | Attempt | None:
        if self.seconds_left() <= 0:
            raise OutOfTime
        self._screenings += 1
        in_fresh_process |= self._screenings % _SCREENINGS_IN_A_FORK == 0
        screening = self._screen.screen(base, new, self.seconds_left(), in_fresh_process, check)
        self.show_progress()
        if screening.base.outcome == "code":
            raise self._base.pool.unusable_code(f"{screening.base.reason} The case is {base.id}.")
        if screening.new.outcome in ("failed", "unsupported", "code"):
            return as_attempt(screening.new)
        if screening.ratio is None or screening.base_seconds is None:
            return None
        return Reading(math.log(screening.ratio), screening.base_seconds)

    def _survey(self) -> None:
        """Find a case of each operator that passes."""
        for hunted in self._sides.spaces:
            space = hunted.space
            counterpart = without_kernels(space) if self._request.base is None else self._sides.base_case
            examiner = WorkerExaminer(self._new, self._base, counterpart, self, needs_reference=False)
            self._examiners.append(examiner)
            self._terrain.add(space, hunted.smaller_space, examiner)
            if not self._terrain.fault_searches[space.plain_case.op].tried:
                raise refusal_of_values(space)

    def _new_search(self) -> LeadSearch | WinSearch:
        threshold = self._request.least_ratio
        if self._request.question is Question.KERNEL:
            return WinSearch(self._terrain, threshold, self._sides.base_case)
        return LeadSearch(self._terrain, threshold, self._sides.base_case if self._request.base else None)

    def _confirm(self, candidates: list[Finding], seconds: float) -> None:
        if not candidates:
            return
        request = self._request
        self._being_confirmed = candidates
        settings = Settings(timeout=request.timeout)
        confirmations = confirm(candidates, request.sides, settings, request.least_ratio, seconds, self.show_progress)
        self._being_confirmed = []
        self._results.findings += confirmations.findings
        self._results.suspects += confirmations.suspects

    def _search_and_confirm(self, search: LeadSearch | WinSearch) -> None:
        """Findings are confirmed along the way too, so that an interruption finds most of them done."""
        last_confirmation = 0.0
        while self.seconds_left() > 0 and search.step(self._end_of_search()):
            seconds = self._seconds_to_confirm()
            is_due = self.now() - last_confirmation > _SEARCH_FOR_EACH_CONFIRMATION * seconds
            if search.unconfirmed and is_due and self.seconds_left() > _SEARCH_FOR_EACH_CONFIRMATION * seconds / 2:
                self._confirm(search.take_candidates(is_last=False), seconds)
                last_confirmation = self.now()

    def run(self) -> None:
        with self._bar:
            with suppress(OutOfTime):
                self._survey()
                self._search = self._new_search()
                self._search_and_confirm(self._search)
            if self._search:
                undecided = self._results.suspects
                self._results.suspects = []
                self._being_confirmed = undecided
                self._confirm([*self._search.take_candidates(is_last=True), *undecided], self.seconds - self.now())

    def result(self, was_interrupted: bool) -> HuntResult:
        request = self._request
        terrain = self._terrain
        search = self._search
        faults = [finding for of_op in terrain.fault_searches.values() for finding in of_op.findings]
        unconfirmed = search.take_candidates(is_last=False) if search else []
        operators = [hunted.space.plain_case.op for hunted in self._sides.spaces]
        reach = {
            op: terrain.grounds[op].reach if op in terrain.grounds else Reach(0, {}, {}, False) for op in operators
        }
        result = HuntResult(
            question=request.question,
            findings=merged([*faults, *self._results.findings]),
            suspects=[*self._results.suspects, *self._being_confirmed, *unconfirmed],
            tried=terrain.tried,
            reach=reach,
            seed=request.seed,
            threshold=request.least_ratio,
            sides=request.sides,
            environments=(self._base.pool.environment, self._new.pool.environment),
            seconds=self.now(),
            seconds_beyond_cache=terrain.seconds_by_tier[Tier.BEYOND_CACHE],
            untraced=search.untraced if search else 0,
            dispatches=search.dispatches if isinstance(search, WinSearch) else (),
            was_interrupted=was_interrupted,
        )
        has_unchecked_results = any(examiner.has_unchecked_results for examiner in self._examiners)
        return replace(result, warnings=list(hunt_warnings(result, has_unchecked_results)))


def run_hunt(request: HuntRequest, protect_inputs: Callable[[set[Path]], None] | None = None) -> HuntResult:
    """An interruption ends the hunt, and keeps what was found. `protect_inputs` is told the files that are read."""
    started = time.monotonic()
    base, new = request.sides
    with ExitStack() as stack:
        stack.enter_context(terminate_as_interrupt())
        maker, base_maker = (stack.enter_context(CaseMaker(Path())) for _ in range(2))
        with WorkerInspector(lambda: new) as inspector:
            sides = HuntSides(request.words, base, new, maker, base_maker, inspector)
        if protect_inputs:
            protect_inputs(maker.files | base_maker.files)
        ask_about_machine()
        spaces = [hunted.space for hunted in sides.spaces]
        allocator = host.allocator_policy(Settings.allocator, request.sides)
        trials = [
            stack.enter_context(closing(Trials(variant, request.timeout, uses_gpus(spaces), allocator=allocator)))
            for variant in request.sides
        ]
        for of_side in trials:
            require_devices(of_side, spaces)
        hunt = _Hunt(request, sides, trials[0], trials[1], started)
        try:
            hunt.run()
        except KeyboardInterrupt:
            return hunt.result(was_interrupted=True)
        return hunt.result(was_interrupted=False)
