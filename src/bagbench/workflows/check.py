"""Search for the cases in which a kernel, a benchmark or a build is wrong. Nothing is timed."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagbench.engine import host
from bagbench.engine.builds import variant_for
from bagbench.engine.inspection import WorkerInspector
from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.engine.trials import Trials
from bagbench.formats.findings import to_frame
from bagbench.judge.findings import too_little_tried
from bagbench.limits import require_budget
from bagbench.model.case import Case
from bagbench.model.finding import CheckResult
from bagbench.model.parameters import Point
from bagbench.model.settings import CHECK_BUDGET, Settings
from bagbench.model.variant import Variant
from bagbench.render.progress import ProgressBar, warn
from bagbench.search.faults import FaultSearch
from bagbench.search.space import CaseSpace
from bagbench.sweeps.overrides import SideOverrides
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.words import words_of
from bagbench.workflows.examining import (
    MOST_BYTES,
    MOST_COMPILE_SECONDS,
    WorkerExaminer,
    held_values,
    refusal_of_values,
    require_devices,
    uses_gpus,
    with_operators,
    without_kernels,
)

if TYPE_CHECKING:
    import pandas as pd

# Both are choices.
_SECONDS_TO_FINISH = 1.0  # Starting Python and writing the report are part of the budget.
_MOST_WORKERS = 2  # More would wait for the parent, which draws the cases.


@dataclass(frozen=True)
class CheckRequest:
    words: tuple[str, ...]  # OP and AXIS=VALUE words. Without an operator, the suites choose.
    build: Variant
    base: Variant | None = None
    budget: float = CHECK_BUDGET
    seed: int = 0
    timeout: float = Settings.timeout


class _OperatorCountdown:
    """One operator's part of the budget. Compiling is outside it."""

    def __init__(self, op: str, seconds: float, trials: Trials, bar: ProgressBar) -> None:
        self.seconds = seconds
        self._op = op
        self._trials = trials
        self._bar = bar
        self._started = time.monotonic()
        self._earlier_compile_seconds = trials.compile_seconds

    def seconds_left(self) -> float:
        compile_seconds = self._trials.compile_seconds - self._earlier_compile_seconds
        excused = min(compile_seconds, MOST_COMPILE_SECONDS)
        return self.seconds + excused - (time.monotonic() - self._started)

    def show_progress(self, attempts: int) -> None:
        self._bar.show(lambda: (f"{self._op}, {attempts:,} cases tried", self.seconds_left(), "about"))


def _spaces(request: CheckRequest, maker: CaseMaker, inspector: WorkerInspector) -> list[CaseSpace]:
    grids = held_values(with_operators([*request.words, *request.build.overrides]), maker, inspector)
    return [CaseSpace(benchmark, held, partial(maker.make, benchmark), MOST_BYTES) for benchmark, held in grids]


def _base_case(space: CaseSpace, overrides: SideOverrides, point: Point) -> Case | None:
    case_or_reason = overrides.apply(space.any_case(point))
    return None if isinstance(case_or_reason, str) else case_or_reason


def _started_trials(variant: Variant, request: CheckRequest, spaces: Sequence[CaseSpace]) -> closing[Trials]:
    with_gpus = uses_gpus(spaces)
    workers = 1 if with_gpus else min(len(host.ranked_cores()), _MOST_WORKERS)
    return closing(Trials(variant, request.timeout, with_gpus, workers))


def _search_each(
    spaces: Sequence[CaseSpace], sides: Sequence[Trials], base_overrides: SideOverrides, deadline: float, seed: int
) -> Iterator[tuple[str, FaultSearch]]:
    """Yield each operator's search before it runs, so that an interruption loses nothing."""
    checked, *bases = sides
    with ProgressBar() as bar:
        for place, space in enumerate(spaces):
            op = space.plain_case.op
            seconds = (deadline + checked.compile_seconds - time.monotonic()) / (len(spaces) - place)
            countdown = _OperatorCountdown(op, seconds, checked, bar)
            counterpart = partial(_base_case, space, base_overrides) if bases else without_kernels(space)
            search = FaultSearch(space, WorkerExaminer(checked, sides[-1], counterpart, countdown), seed)
            yield op, search
            search.run()
            if not search.tried:
                raise refusal_of_values(space)


def _why_too_little(result: CheckResult, op: str) -> str:
    coverage = result.coverage[op]
    if result.was_interrupted:
        return f"The check of {op} was interrupted."
    if not coverage.passed:
        return f"No case of {op} passed, so nothing is known to be right."
    return (
        f"The time ran out with {coverage.untried_boundaries:,} boundary values of {op} untried. "
        "Give a longer --budget, or hold some axes."
    )


def run_check(request: CheckRequest, protect_inputs: Callable[[set[Path]], None] | None = None) -> CheckResult:
    """An interruption ends the search, and keeps what was found. `protect_inputs` is told the files that are read."""
    deadline = time.monotonic() + request.budget - min(_SECONDS_TO_FINISH, request.budget / 10)
    with ExitStack() as stack:
        stack.enter_context(terminate_as_interrupt())
        maker = stack.enter_context(CaseMaker(Path()))
        with WorkerInspector(lambda: request.build) as inspector:
            spaces = _spaces(request, maker, inspector)
            base_overrides = SideOverrides("base", request.base.overrides if request.base else (), maker, inspector)
            for space in spaces:
                base_overrides.apply(space.plain_case)  # A slip in --base-set is told before any worker starts.
            base_overrides.refuse_unknown_axes()
        if protect_inputs:
            protect_inputs(maker.files)
        variants = filter(None, (request.build, request.base))
        sides = [stack.enter_context(_started_trials(variant, request, spaces)) for variant in variants]
        for trials in sides:
            require_devices(trials, spaces)
        searches: dict[str, FaultSearch] = {}
        was_interrupted = False
        try:
            searches.update(_search_each(spaces, sides, base_overrides, deadline, request.seed))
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
    budget: float = CHECK_BUDGET,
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
