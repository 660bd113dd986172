"""Search for the cases in which a kernel, a benchmark or a build is wrong. Nothing is timed."""

import itertools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagbench.engine.builds import variant_for
from bagbench.engine.inspection import WorkerInspector
from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.engine.protocol import Tried
from bagbench.engine.trials import Trials
from bagbench.errors import InputError
from bagbench.formats.findings import to_frame
from bagbench.judge.findings import too_little_tried
from bagbench.limits import require_budget
from bagbench.model.case import Case
from bagbench.model.code import names_code
from bagbench.model.finding import CheckResult, FindingKind
from bagbench.model.parameters import Point
from bagbench.model.settings import Settings
from bagbench.model.suite import suites
from bagbench.model.variant import Variant
from bagbench.render.progress import ProgressBar, warn
from bagbench.search.faults import Attempt, FaultSearch, OutOfTime
from bagbench.search.space import CaseSpace
from bagbench.sweeps.files import read_grids
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.words import source_of, words_of

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_BUDGET = 30.0
# All are choices.
_MOST_BYTES = 2**25  # A larger case would take the time of hundreds of small ones.
_SECONDS_TO_FINISH = 1.0  # Starting Python and writing the report are part of the budget.
_SECONDS_TO_TRACE = 1.5
_MOST_COMPILE_SECONDS = 600.0  # A kernel that compiles for every shape would otherwise never be done.


@dataclass(frozen=True)
class CheckRequest:
    words: tuple[str, ...]  # OP and AXIS=VALUE words. Without an operator, the suites choose.
    build: Variant
    base: Variant | None = None
    budget: float = DEFAULT_BUDGET
    seed: int = 0
    timeout: float = Settings.timeout


class _WorkerExaminer:
    """An examiner tries one operator's cases, within that operator's part of the budget."""

    def __init__(self, space: CaseSpace, trials: Trials, base: Trials | None, seconds: float, bar: ProgressBar) -> None:
        self._space = space
        self._trials = trials
        self._base = base
        self._seconds = seconds
        self._bar = bar
        self._started = time.monotonic()
        self._earlier_compile_seconds = trials.compile_seconds
        self._attempts = 0

    def _seconds_left(self) -> float:
        compile_seconds = self._trials.compile_seconds - self._earlier_compile_seconds
        excused = min(compile_seconds, _MOST_COMPILE_SECONDS)
        return self._seconds + excused - (time.monotonic() - self._started)

    def _results(self, trials: Trials, cases: Sequence[Case], in_fresh_process: bool = False) -> list[Tried]:
        # The first case is tried however short the budget is, so that a slip in the code is always told.
        if self._attempts and self._seconds_left() <= 0:
            raise OutOfTime
        results = trials.attempt(cases, self._seconds_left(), in_fresh_process)
        finished = list(itertools.takewhile(lambda tried: tried.outcome != "out of time", results))
        if not finished:
            raise OutOfTime
        return finished

    def _as_attempt(self, case: Case, tried: Tried) -> Attempt:
        if tried.outcome == "code" and not self._attempts:
            raise self._trials.pool.unusable_code(f"{tried.reason} The case is {case.id}.")
        if tried.outcome == "skipped":
            raise InputError(f"{case.id} cannot be checked: {tried.reason}. Free the GPU, and start again.")
        if not tried.is_checked:
            raise InputError(f"{case.op} has nothing to be checked against. Return a Workload with a reference.")
        self._attempts += 1
        if tried.outcome == "passed":
            return Attempt(None, errors=tried.errors)
        kind = FindingKind.UNSUPPORTED if tried.outcome == "unsupported" else FindingKind.FAILED
        return Attempt(kind, tried.reason, has_hung=tried.has_hung)

    def attempt(self, cases: Sequence[Case], in_fresh_process: bool = False) -> list[Attempt]:
        results = self._results(self._trials, cases, in_fresh_process)
        attempts = [self._as_attempt(case, tried) for case, tried in zip(cases, results, strict=False)]
        self._bar.show(lambda: (f"{cases[0].op}, {self._attempts:,} cases tried", self._seconds_left(), "about"))
        return attempts

    def has_time_to_trace(self) -> bool:
        return self._seconds_left() > min(_SECONDS_TO_TRACE, self._seconds / 10)

    def other_side_passes(self, point: Point) -> bool | None:
        benchmark = self._space.benchmark
        without_kernels = {
            axis: benchmark.defaults[axis] for axis in benchmark.code_axes if names_code(point.get(axis))
        }
        if self._base is None and not without_kernels:
            return None
        case = self._space.case(point if self._base else point | without_kernels)
        return case is not None and self._results(self._base or self._trials, [case])[0].outcome == "passed"


def _spaces(request: CheckRequest, maker: CaseMaker) -> list[CaseSpace]:
    words = [*request.words, *request.build.overrides]
    if not words or ("=" in words[0] and not any(word.lower().startswith("op=") for word in words)):
        if any(".py:" in word for word in words):
            raise InputError("Name the operator that the kernel stands in for, before the other words.")
        words.insert(0, ",".join(op for suite in suites() for op in suite.searched_operators))
    with WorkerInspector(lambda: request.build) as inspector:
        grids = read_grids(source_of(words), maker, inspector)
    return [CaseSpace(benchmark, grid, partial(maker.make, benchmark), _MOST_BYTES) for benchmark, grid in grids]


def _why_too_little(result: CheckResult, op: str) -> str:
    coverage = result.coverage[op]
    if result.was_interrupted:
        return f"The check of {op} was interrupted."
    if not coverage.passed:
        return f"No case of {op} passed, so nothing is known to be right."
    return f"The time ran out before every boundary value of {op} was tried. Give a longer --budget, or hold some axes."


def run_check(request: CheckRequest, protect_inputs: Callable[[set[Path]], None] | None = None) -> CheckResult:
    """An interruption ends the search, and keeps what was found. `protect_inputs` is told the files that are read."""
    deadline = time.monotonic() + request.budget - min(_SECONDS_TO_FINISH, request.budget / 10)
    with ExitStack() as stack:
        stack.enter_context(terminate_as_interrupt())
        maker = stack.enter_context(CaseMaker(Path()))
        spaces = _spaces(request, maker)
        if protect_inputs:
            protect_inputs(maker.files)
        devices = {str(device) for space in spaces for device in space.values.get("device", ())}
        sides = [
            stack.enter_context(closing(Trials(variant, request.timeout, with_gpus=bool(devices - {"cpu"}))))
            for variant in filter(None, (request.build, request.base))
        ]
        for trials in sides:
            trials.require_devices(
                [space.plain_case.with_values(device=device) for space in spaces for device in devices]
            )
        bar = stack.enter_context(ProgressBar())
        searches: dict[str, FaultSearch] = {}
        was_interrupted = False
        try:
            for place, space in enumerate(spaces):
                seconds = (deadline + sides[0].compile_seconds - time.monotonic()) / (len(spaces) - place)
                examiner = _WorkerExaminer(space, sides[0], sides[1] if request.base else None, seconds, bar)
                op = space.plain_case.op
                searches[op] = FaultSearch(space, examiner, request.seed)
                searches[op].run()
                if not searches[op].coverage.tried:
                    reason = space.benchmark.why_invalid(space.plain_case)
                    raise InputError(f"No case of {op} has those values: {reason}. Change one of them.")
        except KeyboardInterrupt:
            was_interrupted = True
    result = CheckResult(
        findings=[finding for search in searches.values() for finding in search.findings],
        coverage={op: search.coverage for op, search in searches.items()},
        seed=request.seed,
        torch=str(sides[0].pool.environment.torch),
        has_base_build=request.base is not None,
        was_interrupted=was_interrupted,
    )
    return replace(result, warnings=[_why_too_little(result, op) for op in too_little_tried(result)])


def check(
    op: str | None = None,
    *,
    build: str | os.PathLike[str] | None = None,
    budget: float = DEFAULT_BUDGET,
    seed: int = 0,
    **axes: Any,
) -> "pd.DataFrame":
    """Find where a kernel, a benchmark or a build is wrong, and return a row for each finding.

    An axis that is given, as in `check("embedding_bag", impl="mine.py:my_bag")`, is held to those values, and the
    others are explored. `budget` is in seconds. `attrs["tried"]` counts the cases, and `attrs["warnings"]` says if they
    were too few.
    """
    require_budget(budget)
    held: Mapping[str, Any] = axes if op is None else {"op": op, **axes}
    variant = variant_for("current", None if build is None else os.fspath(build))
    result = run_check(CheckRequest(tuple(words_of(held)), variant, budget=budget, seed=seed))
    if result.was_interrupted:
        raise KeyboardInterrupt
    warn(result.warnings)
    return to_frame(result)
