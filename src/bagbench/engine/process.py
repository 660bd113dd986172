"""The parent's handle on one worker process."""

import contextlib
import math
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from bagbench.engine import host
from bagbench.engine.protocol import REPLY_MARK, TIED_MARK, Refusal, Reply, Request
from bagbench.model.samples import Status

COMPILE_SLACK = 10  # A choice: a call that may compile gets this many times the timeout.
BOOT = Path(__file__).parent / "worker" / "boot.py"
_POLL_SECONDS = 0.25  # A choice. Longer polls would miss a short stop of the job.
_FIRST_NOTICE_SECONDS = 5.0  # Both are choices, for telling the user that a worker is taking long.
_NOTICE_SECONDS = 30.0
_MOST_RESTARTS = 2  # A choice: a third death in a row is no accident.
_LONGEST_BOOT_SECONDS = 60.0  # Python starts in a fraction of a second, unless a site's own code delays it.


class CaseError(Exception):
    """The current case cannot go on in this worker's build. The other side of a comparison may."""

    def __init__(self, status: Status, reason: str, is_in_code: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.is_in_code = is_in_code  # A user's code is unusable as it is written.


class WorkerKilled(CaseError):
    """A signal ended the worker, which need not be the fault of its build or its case."""


def _listen(output: IO[bytes], replies: "queue.SimpleQueue[bytes | None]", tied: threading.Event) -> None:
    """Queue a worker's replies. The worker is tied once it has arranged to die with its parent."""
    mark = REPLY_MARK.encode()
    with output as lines:
        for line in lines:
            if line.startswith(mark) and line.endswith(b"\n"):
                replies.put(line[len(mark) :])
            elif line.startswith(TIED_MARK.encode()):
                tied.set()
    tied.set()
    replies.put(None)


class Worker:
    def __init__(self, python: str, variables: Mapping[str, str], under: Sequence[str] = ()) -> None:
        """`under` is the command of a tool that runs the interpreter."""
        self._command = [*under, python, str(BOOT), str(os.getpid())]
        self._variables = variables
        self._start()

    def restart(self) -> None:
        self.close()
        self._start()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - It is closed with the worker.
        with host.on_all_cores():
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._variables,
            )
        self.suspended_seconds = 0.0  # The job was stopped for this long during the latest request, as by Ctrl-Z.
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._paused = False
        self._tied = threading.Event()
        threading.Thread(target=_listen, args=(self._process.stdout, self._replies, self._tied), daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = [line for line in self._log.read().decode(errors="replace").splitlines() if line.strip()]
        fatal = [number for number, line in enumerate(lines) if line.startswith("Fatal Python error")]
        telling = lines[fatal[-1] : fatal[-1] + 4] if fatal else lines[-2:]
        return "".join(f"\n  {line[:200]}" for line in telling)

    def _death(self) -> CaseError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self._process.kill()
        code = self._process.wait()
        if code >= 0:
            return CaseError("failed", f"the worker exited with status {code}{self._last_words()}")
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return WorkerKilled("failed", f"the worker crashed ({signal.strsignal(-code)}{hint}){self._last_words()}")

    def _await_reply(self, timeout: float, notice: str | None) -> bytes | None:
        """Poll for the reply. A poll that lasts far too long shows that the job was stopped, and does not count."""
        self.suspended_seconds = 0.0
        next_notice = _FIRST_NOTICE_SECONDS
        for polls in range(math.ceil(timeout / _POLL_SECONDS)):
            if notice and polls * _POLL_SECONDS >= next_notice:
                print(f"{notice} ({next_notice:.0f} s of at most {timeout:.0f} s)", file=sys.stderr, flush=True)
                next_notice += _NOTICE_SECONDS
            start = time.monotonic()
            try:
                return self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            finally:
                if (waited := time.monotonic() - start) > 2 * _POLL_SECONDS:
                    self.suspended_seconds += waited
        self.kill()
        raise CaseError("failed", f"hung: no answer in {timeout:.0f} s (--case-timeout allows more)")

    def ask(self, request: Request[Reply], timeout: float, slot: int = 0) -> Reply:
        self.send(request, slot)
        return self.receive(request, timeout)

    def send(self, request: Request[Reply], slot: int) -> None:
        assert self._process.stdin
        self.resume()
        with contextlib.suppress(OSError):  # `receive` notices a dead worker.
            self._process.stdin.write(request.encode(slot))
            self._process.stdin.flush()

    def receive(self, request: Request[Reply], timeout: float, notice: str | None = None) -> Reply:
        """`notice` is shown from time to time while the reply is long in coming."""
        if (line := self._await_reply(timeout, notice)) is None:
            raise self._death()
        reply = request.read_reply(line)
        if not isinstance(reply, Refusal):
            return reply
        if reply.error == "code":
            raise CaseError("failed", reply.reason, is_in_code=True)
        raise CaseError(reply.error, reply.reason)

    def ask_fresh(self, request: Request[Reply], timeout: float, notice: str | None = None) -> Reply:
        """Ask a worker that holds no case yet, and so can be started again if it is killed."""
        for _ in range(_MOST_RESTARTS):
            try:
                self.send(request, slot=0)
                return self.receive(request, timeout, notice)
            except WorkerKilled:
                self.restart()
        self.send(request, slot=0)
        return self.receive(request, timeout, notice)

    def pause(self) -> None:
        """Stop the worker until the next request, or its spinning OpenMP threads would take cores from the other side.

        This happens only on Linux, where a stopped worker still dies with its parent.
        """
        if sys.platform == "linux" and not self._paused:
            self._tied.wait(_LONGEST_BOOT_SECONDS)
            self._paused = True
            self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._log.close()
