"""Tries cases in one build, many a second. Each is built, checked and audited, and nothing is timed."""

from collections.abc import Sequence
from dataclasses import asdict

from bagbench.engine import capacity
from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.process import COMPILE_SLACK, CaseError
from bagbench.engine.protocol import Tried, Try
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

_SUPERVISOR_SLACK = 60.0  # A choice. The supervisor keeps the limits, so it hangs only if bagbench is broken.


class Trials:
    def __init__(self, variant: Variant, timeout: float, with_gpus: bool) -> None:
        self.pool = WorkerPool(variant, "system", with_gpus, supervises=True)
        self.compile_seconds = 0.0
        self._compile_limit = COMPILE_SLACK * timeout
        self._key = WorkerKey()
        self._origins: tuple[str, ...] | None = None  # The latest case ran these functions of the user's.
        self.pool.launch([self._key])

    def close(self) -> None:
        self.pool.close()

    def require_devices(self, cases: Sequence[Case]) -> None:
        self.pool.await_ready()
        environment = self.pool.environment
        sweep = Sweep("axes", tuple(cases), required_devices=frozenset(case["device"] for case in cases))
        capacity.missing_devices(sweep, cases, environment.gpus, f"torch {environment.torch}")

    def attempt(self, case: Case, seconds_left: float, in_fresh_process: bool = False) -> Tried:
        self.pool.launch([self._key])
        self.pool.await_ready()
        self.pool.used.add(self._key)
        # A user's function may change anything in its process, so it never shares one with other code.
        is_fresh = in_fresh_process or case.origins != self._origins
        self._origins = case.origins
        code = {axis: asdict(function) for axis, function in case.code.items()}
        request = Try(case.to_dict(), case.data, code, seconds_left, self._compile_limit, is_fresh)
        worker = self.pool.workers[self._key]
        try:
            worker.send(request, slot=0)
            notice = f"{', '.join(case.code_names) or case.op} is still in one case, and may be compiling"
            tried = worker.receive(request, self._compile_limit + _SUPERVISOR_SLACK, notice)
        except CaseError as error:
            return Tried("failed", error.reason)
        self.compile_seconds += tried.compile_seconds
        return tried
