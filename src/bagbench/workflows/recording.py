"""Keeps an engine's results on disk while it works, so that an interrupted run can still be read."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from typing import Any

from bagbench.engine.engine import Engine
from bagbench.engine.stopping import Progress, StoppingRule
from bagbench.files import is_stream
from bagbench.formats.writer import write_run
from bagbench.model.run import Run
from bagbench.model.settings import METHOD_VERSION
from bagbench.render.progress import ProgressBar, warn
from bagbench.units import plural
from bagbench.workflows import provenance

# Both constants are choices.
_CHECKPOINT_SECONDS = 1.0  # The least time between two writes. A kill loses the work since the last.
# The next write waits this many times the last one's duration, which keeps the total cost linear.
_WORK_PER_CHECKPOINT = 100


@cache
def ask_about_machine() -> "Future[dict[str, Any]]":
    """Describing the CPU takes a second, which can pass while the first workers start."""
    return ThreadPoolExecutor(1).submit(provenance.machine_info)


def new_runs(engine: Engine) -> list[Run]:
    """Return a run for each variant. They share the engine's outcomes, and so fill up as it works."""
    machine_info = ask_about_machine().result()
    commit_info = provenance.commit_info()
    settings = asdict(engine.plan.settings)
    if sys.platform != "linux":
        settings["pin"] = False  # Only Linux can pin a worker.
    return [
        Run(
            outcomes=pool.outcomes,
            sweep=engine.plan.sweep.name,
            environment=pool.environment,
            settings=dict(settings),
            method=METHOD_VERSION,
            partial=True,
            machine_info=machine_info,
            commit_info=commit_info,
            source=engine.plan.sweep.source,
            shard=engine.plan.sweep.shard,
            overrides=pool.variant.overrides,
            step=engine.plan.sweep.step_for(pool.variant.name),
        )
        for pool in engine.pools
    ]


def _throttling_warnings(run: Run) -> list[str]:
    throttled_cases = 0
    all_causes: set[str] = set()
    for outcome in run.outcomes.values():
        causes = {cause for replicate in outcome.replicates for cause in replicate.cuda.get("throttled_by", ())}
        if causes:
            throttled_cases += 1
            all_causes |= causes
    if not throttled_cases:
        return []
    return [
        f"The GPU lowered its clocks during {plural(throttled_cases, 'case')} "
        f"({', '.join(sorted(all_causes))}), so those times may be too long."
    ]


class Recorder:
    """Stores the runs that have a path, marked as partial until the block ends without an exception."""

    def __init__(self, engine: Engine, runs: Sequence[Run]) -> None:
        self._engine = engine
        self._runs = runs
        self._next_write = 0.0

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for run in self._runs:
            run.partial = error_type is not None or bool(run.having("pending"))
        self._write()
        warn(list(dict.fromkeys(warning for run in self._runs for warning in _throttling_warnings(run))))
        for run in self._runs:
            if error_type is not None and run.path:
                print(f"What was measured so far is in {run.path}, marked as partial.", file=sys.stderr)

    def _write(self) -> None:
        for pool, run in zip(self._engine.pools, self._runs, strict=True):
            run.environment = pool.environment
        for run in self._runs:
            if run.path:
                write_run(run, run.path)

    def checkpoint(self) -> None:
        start = time.monotonic()
        if start < self._next_write:
            return
        if any(run.path and is_stream(run.path) for run in self._runs):
            return  # A pipe cannot take back what was written to it.
        self._write()
        end = time.monotonic()
        self._next_write = end + max(_CHECKPOINT_SECONDS, _WORK_PER_CHECKPOINT * (end - start))


def record(engine: Engine, rule: StoppingRule, runs: Sequence[Run]) -> None:
    """Time the cases until the rule stops, showing the progress and storing the runs on the way."""
    with Recorder(engine, runs) as recorder, ProgressBar() as bar:

        def observe(progress: Callable[[], Progress]) -> None:
            recorder.checkpoint()
            bar.show(progress)

        engine.measure(rule, observe)
