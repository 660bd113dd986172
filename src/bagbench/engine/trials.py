"""Tries cases in one build, many a second. Each is built, checked and audited, and nothing is timed."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, replace

from bagbench.engine import capacity, host
from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.process import COMPILE_SLACK, CaseError
from bagbench.engine.protocol import Tried, Try
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

# All are choices.
_LEAST_PATIENCE = 5.0  # The cases are small, so a call that stands still for this long hangs.
_SUPERVISOR_SLACK = 60.0  # The supervisor keeps the limits, so it hangs only if bagbench is broken.
_MOST_WORKERS = 2  # More would wait for the parent, which draws the cases.


class Trials:
    def __init__(self, variant: Variant, timeout: float, with_gpus: bool) -> None:
        # Idle OpenMP threads would spin, and take the cores from the other worker.
        variant = replace(variant, variables={"OMP_WAIT_POLICY": "passive", **variant.variables})
        self.pool = WorkerPool(variant, "system", with_gpus, supervises=True)
        self.compile_seconds = 0.0
        self._compile_limit = COMPILE_SLACK * timeout
        workers = 1 if with_gpus else min(len(host.ranked_cores()), _MOST_WORKERS)
        self._keys = [WorkerKey(number=number) for number in range(workers)]
        self._origins: dict[WorkerKey, tuple[str, ...]] = {}  # The user's functions that each worker ran last.
        self._patience: float | None = None  # The first case shows how long a call may stand still.
        self.pool.launch(self._keys)

    def close(self) -> None:
        self.pool.close()

    def require_devices(self, cases: Sequence[Case]) -> None:
        self.pool.await_ready()
        environment = self.pool.environment
        sweep = Sweep("axes", tuple(cases), required_devices=frozenset(case["device"] for case in cases))
        capacity.missing_devices(sweep, cases, environment.gpus, f"torch {environment.torch}")

    def _send(self, key: WorkerKey, case: Case, seconds_left: float, in_fresh_process: bool) -> Try:
        self.pool.launch([key])
        self.pool.await_ready()
        self.pool.used.add(key)
        # A user's function may change anything in its process, so it never shares one with other code.
        is_fresh = in_fresh_process or case.origins != self._origins.get(key, case.origins)
        self._origins[key] = case.origins
        code = {axis: asdict(function) for axis, function in case.code.items()}
        if self._patience is None:  # The first case may compile, and is finished however short the budget is.
            seconds_left = self._compile_limit
        patience = self._patience or self._compile_limit
        request = Try(case.to_dict(), case.data, code, seconds_left, patience, self._compile_limit, is_fresh)
        self.pool.workers[key].send(request, slot=0)
        return request

    def _receive(self, key: WorkerKey, case: Case, request: Try) -> Tried:
        notice = f"{', '.join(case.code_names) or case.op} is still in one case, and may be compiling"
        try:
            return self.pool.workers[key].receive(request, self._compile_limit + _SUPERVISOR_SLACK, notice)
        except CaseError as error:
            return Tried("failed", error.reason)

    def attempt(self, cases: Sequence[Case], seconds_left: float, in_fresh_process: bool = False) -> list[Tried]:
        """The workers take the cases in turn. The list is shorter than `cases` if the time runs out."""
        deadline = time.monotonic() + seconds_left - self.compile_seconds
        idle = deque(self._keys)
        busy: deque[tuple[WorkerKey, Case, Try]] = deque()
        waiting = deque(cases)
        results: list[Tried] = []
        while waiting or busy:
            seconds_left = deadline + self.compile_seconds - time.monotonic()
            if seconds_left <= 0 and (results or busy):
                waiting.clear()
            if waiting and idle:
                key = idle.popleft()
                case = waiting.popleft()
                busy.append((key, case, self._send(key, case, seconds_left, in_fresh_process)))
            elif busy:
                key, case, request = busy.popleft()
                waiting_since = time.monotonic()
                results.append(self._receive(key, case, request))
                # Two workers that compile at the same time delay the search only once.
                self.compile_seconds += min(results[-1].compile_seconds, time.monotonic() - waiting_since)
                self._patience = max(self._patience or _LEAST_PATIENCE, 2 * results[-1].longest_stall)
                idle.append(key)
        return results
