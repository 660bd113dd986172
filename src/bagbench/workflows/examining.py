"""What `check` and `hunt` share: the spaces that their words give, and the workers that examine a case."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from bagbench.engine.inspection import WorkerInspector
from bagbench.engine.protocol import Tried
from bagbench.engine.trials import Trials
from bagbench.errors import InputError
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.code import names_code
from bagbench.model.finding import FindingKind
from bagbench.model.parameters import Point
from bagbench.model.suite import suites
from bagbench.model.values import Value
from bagbench.search.faults import Attempt, OutOfTime
from bagbench.search.space import CaseSpace
from bagbench.sweeps.files import read_grids
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.words import source_of

# All are choices.
MOST_BYTES = 2**25  # A larger case would take the time of hundreds of small ones.
MOST_COMPILE_SECONDS = 600.0  # A kernel that compiles for every shape would otherwise never be done.
_TRIES_OF_OTHER_SIDE = 5  # A choice. Checks draw their batches, so a fault that both sides share may not always show.
_SECONDS_TO_TRACE = 1.5

Held = Mapping[str, Sequence[Value]]


def with_operators(words: Sequence[str], other_words: Sequence[str] = ()) -> list[str]:
    """Put the suites' choice of operators first, if the words name none."""
    if words and ("=" not in words[0] or any(word.lower().startswith("op=") for word in words)):
        return list(words)
    if any(".py:" in word for word in (*words, *other_words)):
        raise InputError("Name the operator that the kernel stands in for, before the other words.")
    return [",".join(op for suite in suites() for op in suite.searched_operators), *words]


def held_values(words: Sequence[str], maker: CaseMaker, inspector: WorkerInspector) -> Sequence[tuple[Benchmark, Held]]:
    return read_grids(source_of(words), maker, inspector)


def uses_gpus(spaces: Sequence[CaseSpace]) -> bool:
    return any(device != "cpu" for space in spaces for device in space.values.get("device", ()))


def require_devices(trials: Trials, spaces: Sequence[CaseSpace]) -> None:
    cases = [
        space.plain_case.with_values(device=device) for space in spaces for device in space.values.get("device", ())
    ]
    trials.require_devices(cases)


def refusal_of_values(space: CaseSpace) -> InputError:
    reason = space.benchmark.why_invalid(space.plain_case)
    return InputError(f"No case of {space.plain_case.op} has those values: {reason}. Change one of them.")


def as_attempt(tried: Tried) -> Attempt:
    if tried.outcome == "passed":
        return Attempt(None, errors=tried.errors)
    kind = FindingKind.UNSUPPORTED if tried.outcome == "unsupported" else FindingKind.FAILED
    return Attempt(kind, tried.reason, has_hung=tried.has_hung)


class Countdown(Protocol):
    seconds: float

    def seconds_left(self) -> float: ...

    def show_progress(self, attempts: int) -> None: ...


class WorkerExaminer:
    """An examiner tries one operator's cases until the countdown ends."""

    def __init__(
        self,
        trials: Trials,
        other_side: Trials,
        counterpart: Callable[[Point], Case | None] | None,
        countdown: Countdown,
        needs_reference: bool = True,
    ) -> None:
        """`counterpart` gives the case that `other_side` runs for a point. None means that there is no other side."""
        self._trials = trials
        self._other_side = other_side
        self._counterpart = counterpart
        self._countdown = countdown
        self._needs_reference = needs_reference
        self._attempts = 0
        self.has_unchecked_results = False

    def _results(self, trials: Trials, cases: Sequence[Case], in_fresh_process: bool = False) -> list[Tried]:
        # The first case is tried however short the budget is, so that a slip in the code is always told.
        if self._attempts and self._countdown.seconds_left() <= 0:
            raise OutOfTime
        results = trials.attempt(cases, self._countdown.seconds_left(), in_fresh_process)
        finished = list(itertools.takewhile(lambda tried: tried.outcome != "out of time", results))
        if not finished:
            raise OutOfTime
        return finished

    def _as_attempt(self, case: Case, tried: Tried) -> Attempt:
        if tried.outcome == "code" and not self._attempts:
            raise self._trials.pool.unusable_code(f"{tried.reason} The case is {case.id}.")
        if tried.outcome == "skipped":
            raise InputError(f"{case.id} cannot be checked: {tried.reason}. Free the GPU, and start again.")
        self.has_unchecked_results |= not tried.is_checked
        if self.has_unchecked_results and self._needs_reference:
            raise InputError(f"{case.op} has nothing to be checked against. Return a Workload with a reference.")
        self._attempts += 1
        return as_attempt(tried)

    def attempt(self, cases: Sequence[Case], in_fresh_process: bool = False) -> list[Attempt]:
        results = self._results(self._trials, cases, in_fresh_process)
        attempts = [self._as_attempt(case, tried) for case, tried in zip(cases, results, strict=False)]
        self._countdown.show_progress(self._attempts)
        return attempts

    def has_time_to_trace(self) -> bool:
        return self._countdown.seconds_left() > min(_SECONDS_TO_TRACE, self._countdown.seconds / 10)

    def other_side_passes(self, point: Point) -> bool | None:
        if self._counterpart is None:
            return None
        case = self._counterpart(point)
        if case is None:
            return False
        return all(self._results(self._other_side, [case])[0].outcome == "passed" for _ in range(_TRIES_OF_OTHER_SIDE))


def without_kernels(space: CaseSpace) -> Callable[[Point], Case | None] | None:
    """Return what gives a point's case with torch's own function, or None if the space has no user's kernel."""
    benchmark = space.benchmark
    axes = [axis for axis in benchmark.code_axes if any(map(names_code, space.values.get(axis, ())))]
    if not axes:
        return None
    return lambda point: space.valid_case(point | {axis: benchmark.defaults[axis] for axis in axes})
