"""A supervisor tries many cases in a forked child. A crash or a hang then costs a fork, and not an import of torch."""

import gc
import importlib
import os
import signal
import time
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


def _try(handlers: Handlers, request: protocol.Try) -> tuple[Tried, bool]:
    """Return the result, and whether the process is unfit for another case."""
    prepare = protocol.Prepare(request.parameters, request.data, request.code, [], check=True, measures_memory=False)
    for axis, code in request.code.items():
        loaded = handlers.answer(protocol.LoadCode(code, is_benchmark=axis == "op", counts_memory=False))
        if isinstance(loaded, Refusal):
            return Tried("code", loaded.reason), True
    reply = handlers.answer(prepare)
    if isinstance(reply, protocol.Prepared):
        tried = Tried("passed", is_checked=reply.is_checked, errors=reply.errors)
        reply = handlers.answer(protocol.Audit(_AUDITED_CALLS, seconds=0.0))
    if not isinstance(reply, Refusal):
        reply = handlers.answer(protocol.Recheck())
    if isinstance(reply, Refusal):
        tried = Tried(reply.error, reply.reason)
    released = handlers.answer(protocol.Release(resets_compiler=False))
    may_have_broken_cuda = tried.outcome == "failed" and request.parameters["device"] != "cpu"
    return tried, may_have_broken_cuda or not isinstance(released, protocol.Released) or released.is_spoiled


def _serve_as_child(pipe: Connection, signs: VitalSigns) -> NoReturn:
    try:
        handlers = Handlers()
        signs.start_ticking()
        while True:
            request = pipe.recv()
            if isinstance(request, protocol.Try):
                pipe.send(_try(handlers, request))
                signs.is_first_case = False
            else:
                pipe.send((handlers.answer(request), False))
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
            if isinstance(request, protocol.Try) and (given_up := self._watch(request)):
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

    def answer(self, request: Request[Any], slot: int = 0) -> object:
        if isinstance(request, protocol.Try) and request.needs_fresh_process:
            self._end_child()
        if self._child is None:
            self._fork()
        self._signs.compile_seconds.value = 0.0
        self._longest_stall = 0.0
        reply = self._exchange(request)
        if not isinstance(request, protocol.Try):
            return reply
        tried = Tried(reply.error, reply.reason) if isinstance(reply, Refusal) else reply
        assert isinstance(tried, Tried)
        tried.compile_seconds = self._signs.compile_seconds.value
        tried.longest_stall = self._longest_stall
        return tried
