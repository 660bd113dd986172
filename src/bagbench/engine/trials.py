"""Tries cases in one build, many a second, in supervisors that survive a crash or a hang."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, replace

from bagbench.engine import capacity
from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.process import COMPILE_SLACK, CaseError
from bagbench.engine.protocol import Reply, Request, Tried, Try
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

# All are choices.
_LEAST_PATIENCE = 5.0  # A call on a small case that stands still for this long hangs.
_SLOWEST_BYTES_PER_SECOND = 10e6  # A larger case gets as much longer as its bytes take at this speed.
_SUPERVISOR_SLACK = 60.0  # The supervisor keeps the limits, so it hangs only if bagbench is broken.


class Trials:
    def __init__(
        self, variant: Variant, timeout: float, with_gpus: bool, workers: int = 1, allocator: str = "system"
    ) -> None:
        if workers > 1:  # Idle OpenMP threads would spin, and take the cores from the other workers.
            variant = replace(variant, variables={"OMP_WAIT_POLICY": "passive", **variant.variables})
        self.pool = WorkerPool(variant, allocator, with_gpus, supervises=True)
        self.compile_seconds = 0.0
        self._compile_limit = COMPILE_SLACK * timeout
        self._keys = [WorkerKey(large_blocks=allocator == "retain", number=number) for number in range(workers)]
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

    def request_for(self, case: Case, seconds_left: float, in_fresh_process: bool = False) -> Try:
        code = {axis: asdict(function) for axis, function in case.code.items()}
        if self._patience is None:  # The first case may compile, and is finished however short the budget is.
            seconds_left = self._compile_limit
        patience = (self._patience or self._compile_limit) + case.estimated_bytes / _SLOWEST_BYTES_PER_SECOND
        return Try(case.to_dict(), case.data, code, seconds_left, patience, self._compile_limit, in_fresh_process)

    def begin(self, case: Case, request: Try, worker: int = 0) -> None:
        key = self._keys[worker]
        self.pool.launch([key])
        self.pool.await_ready()
        self.pool.used.add(key)
        # A user's function may change anything in its process, so it never shares one with other code.
        if case.origins != self._origins.get(key, case.origins):
            request = replace(request, needs_fresh_process=True)
        self._origins[key] = case.origins
        self.send(request, worker)

    def send(self, request: Request[Reply], worker: int = 0) -> None:
        self.pool.workers[self._keys[worker]].send(request, slot=0)

    def receive(self, case: Case, request: Request[Reply], worker: int = 0) -> Reply:
        """Raise CaseError if the case cannot go on."""
        notice = None
        if case.code or case.benchmark.compiles(case):
            notice = f"{', '.join(case.code_names) or case.op} is still in one case, and may be compiling"
        return self.pool.workers[self._keys[worker]].receive(request, self._compile_limit + _SUPERVISOR_SLACK, notice)

    def outcome(self, case: Case, request: Request[Tried], worker: int = 0) -> Tried:
        waiting_since = time.monotonic()
        try:
            tried = self.receive(case, request, worker)
        except CaseError as error:
            tried = Tried("failed", error.reason)
        # Two workers that compile at the same time delay the search only once.
        self.compile_seconds += min(tried.compile_seconds, time.monotonic() - waiting_since)
        self._patience = max(self._patience or _LEAST_PATIENCE, 2 * tried.longest_stall)
        return tried

    def attempt(self, cases: Sequence[Case], seconds_left: float, in_fresh_process: bool = False) -> list[Tried]:
        """Build, check and audit each case. The list is shorter than `cases` if the time runs out."""
        deadline = time.monotonic() + seconds_left - self.compile_seconds
        idle = deque(range(len(self._keys)))
        busy: deque[tuple[Case, Try, int]] = deque()
        waiting = deque(cases)
        results: list[Tried] = []
        while waiting or busy:
            seconds_left = deadline + self.compile_seconds - time.monotonic()
            if seconds_left <= 0 and (results or busy):
                waiting.clear()
            if waiting and idle:
                worker = idle.popleft()
                case = waiting.popleft()
                request = self.request_for(case, seconds_left, in_fresh_process)
                self.begin(case, request, worker)
                busy.append((case, request, worker))
            elif busy:
                case, request, worker = busy.popleft()
                results.append(self.outcome(case, request, worker))
                idle.append(worker)
        return results
