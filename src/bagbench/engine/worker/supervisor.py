"""A supervisor tries many cases in a forked child. A crash or a hang then costs a fork, and not an import of torch."""

import gc
import importlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from bagbench.engine import protocol
from bagbench.engine.protocol import Refusal, Request, Tried
from bagbench.engine.worker.handlers import Handlers
from bagbench.engine.worker.vital_signs import VitalSigns

_POLL_SECONDS = 0.1
# Both are choices.
_AUDITED_CALLS = 17  # So many results are held at once, which shows a ring of up to 16 buffers.
_MOST_RECOMPILATIONS = 10_000


class _Child:
    """The forked process. Each answer comes with whether the process is now unfit for another case."""

    def __init__(self) -> None:
        self._handlers = Handlers()
        self._is_on_cuda = False

    def _release(self, reply: object) -> tuple[Tried, bool]:
        tried = Tried(reply.error, reply.reason) if isinstance(reply, Refusal) else reply
        assert isinstance(tried, Tried)
        released = self._handlers.answer(protocol.Release(resets_compiler=False))
        may_have_broken_cuda = tried.outcome == "failed" and self._is_on_cuda
        return tried, may_have_broken_cuda or not isinstance(released, protocol.Released) or released.is_spoiled

    def _check_and_release(self, tried: Tried, checks: Sequence[Request[Any]]) -> tuple[Tried, bool]:
        for request in checks:
            reply = self._handlers.answer(request)
            if isinstance(reply, Refusal):
                return self._release(reply)
        return self._release(tried)

    def _try(self, request: protocol.Try) -> tuple[Tried, bool]:
        self._is_on_cuda = request.parameters["device"] != "cpu"
        for axis, code in request.code.items():
            loaded = self._handlers.answer(protocol.LoadCode(code, is_benchmark=axis == "op", counts_memory=False))
            if isinstance(loaded, Refusal):
                return Tried("code", loaded.reason), True
        prepared = self._handlers.answer(
            protocol.Prepare(
                request.parameters, request.data, request.code, request.cores, request.check, measures_memory=False
            )
        )
        if not isinstance(prepared, protocol.Prepared):
            return self._release(prepared)
        passed = Tried("passed", is_checked=prepared.is_checked, errors=prepared.errors)
        if request.stays_built:
            return passed, False
        return self._check_and_release(passed, [protocol.Audit(_AUDITED_CALLS, seconds=0.0), protocol.Recheck()])

    def answer(self, request: Request[Any]) -> tuple[object, bool]:
        if isinstance(request, protocol.Try):
            return self._try(request)
        if isinstance(request, protocol.Finish):
            return self._check_and_release(Tried("passed"), [protocol.Recheck()] if request.recheck else [])
        reply = self._handlers.answer(request)
        return reply, isinstance(reply, Refusal)


def _serve_as_child(pipe: Connection, signs: VitalSigns) -> NoReturn:
    try:
        child = _Child()
        signs.start_ticking()
        while True:
            request = pipe.recv()
            pipe.send(child.answer(request))
            if isinstance(request, protocol.Try):
                signs.is_first_case = False
    finally:
        os._exit(1)


class Supervisor:
    def __init__(self) -> None:
        # Optimizers and the first backward pass import the compiler, which each child would otherwise do again.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        dynamo = importlib.import_module("torch._dynamo.config")
        # Past its limit, torch.compile would silently run a user's kernel uncompiled.
        dynamo.cache_size_limit = _MOST_RECOMPILATIONS  # type: ignore[attr-defined]
        dynamo.accumulated_cache_size_limit = _MOST_RECOMPILATIONS  # type: ignore[attr-defined]
        gc.freeze()
        self._signs = VitalSigns()
        self._child: int | None = None
        self._longest_stall = 0.0
        self._latest_try: protocol.Try | None = None

    def _fork(self) -> None:
        self._pipe, far_end = Pipe()
        self._child = os.fork()
        if self._child == 0:
            self._pipe.close()
            _serve_as_child(far_end, self._signs)
        far_end.close()

    def _end_child(self) -> int:
        """Return the child's exit code, which is negative for a signal."""
        if self._child is None:
            return 0
        os.kill(self._child, signal.SIGKILL)
        _, status = os.waitpid(self._child, 0)
        self._child = None
        self._pipe.close()
        return os.waitstatus_to_exitcode(status)

    def _exchange(self, request: Request[Any]) -> object:
        try:
            self._pipe.send(request)
            if self._latest_try and (given_up := self._watch(self._latest_try)):
                self._end_child()
                return given_up
            reply, is_spoiled = self._pipe.recv()
        except (EOFError, OSError):
            code = self._end_child()
            cause = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
            return Refusal("failed", f"the worker {cause}")
        if is_spoiled:
            self._end_child()
        return reply

    def _watch(self, request: protocol.Try) -> Tried | None:
        """Wait until the child has answered or died. Return a result if it has to be given up instead."""
        start = self._signs.last_progress.value = time.monotonic()
        while not self._pipe.poll(_POLL_SECONDS):
            now = time.monotonic()
            stall = now - self._signs.last_progress.value
            if stall > request.patience or now - start > request.compile_limit:
                self._signs.compile_seconds.value = 0.0
                self._longest_stall = 0.0
                return Tried("failed", f"hung: a call did not return in {stall:.0f} s", has_hung=True)
            self._longest_stall = max(self._longest_stall, stall)
            if now - start - self._signs.compile_seconds.value > request.seconds_left:
                return Tried("out of time")
        return None

    def _signal_child(self, number: int) -> None:
        """A child that waits for its turn is stopped, or its spinning OpenMP threads would slow the other side.

        Only on Linux is a stopped child sure to end with the command.
        """
        if self._child and self._latest_try and self._latest_try.stays_built and sys.platform == "linux":
            os.kill(self._child, number)

    def answer(self, request: Request[Any], slot: int = 0) -> object:
        self._signal_child(signal.SIGCONT)
        if isinstance(request, protocol.Try):
            self._latest_try = request
            if request.needs_fresh_process:
                self._end_child()
        if self._child is None:
            self._fork()
        self._signs.compile_seconds.value = 0.0
        self._longest_stall = 0.0
        reply = self._exchange(request)
        self._signal_child(signal.SIGSTOP)
        if not isinstance(request, protocol.Try | protocol.Finish):
            if isinstance(reply, Tried):  # The watch gave the case up.
                return Refusal("failed" if reply.has_hung else "skipped", reply.reason)
            return reply
        tried = Tried(reply.error, reply.reason) if isinstance(reply, Refusal) else reply
        assert isinstance(tried, Tried)
        tried.compile_seconds = self._signs.compile_seconds.value
        tried.longest_stall = self._longest_stall
        return tried
