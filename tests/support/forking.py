"""Starts Python programs as forks of a server that has imported their libraries, which would take most of their time.

Each is still a process of its own, with its own streams, variables and folder. It is the server's child, and lacks what
is fixed when an interpreter starts or torch is imported, such as the allocator's settings. Tests about either have the
mark `fresh_workers`, or start a command through `subprocess`.
"""

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SERVERS = "BAGBENCH_TEST_SERVERS"  # The variable names the folder of the servers' sockets. Without it, nothing forks.
MODULES = {
    "workers": [
        *("numpy.random", "torch", "torch._dynamo"),
        *(f"bagbench.engine.worker.{name}" for name in ("serve", "supervisor")),
        *(f"bagbench.suites.embeddings.{name}" for name in ("suite", "auditing.auditor", "timed.one_table")),
    ],
    "commands": ["click", "filelock", "jinja2", "pandas", "psutil", "pytest", "rich.table", "scipy.special"],
}
_COMMANDS = (["-m", "bagbench"], ["-m", "pytest"], ["-m", "pytest_benchmark"])
_PLANTED_BUILD = re.compile(rf'#!/bin/sh\nPYTHONPATH="(.*)" exec "{re.escape(sys.executable)}" "\$@"\n')
_SERVER = Path(__file__).with_name("fork_server.py")
_server_pids = []


@contextmanager
def servers():
    """Yield the value for SERVERS. A server ends when its input closes, and imports nothing until it is first asked."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for name, modules in MODULES.items():
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{name}")
                listener.listen()
                command = [sys.executable, _SERVER, str(listener.fileno()), *modules]
                server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
            _server_pids.append(stack.enter_context(server).pid)
        yield folder


def running():
    """Return the forks that are alive. Their command lines and variables in /proc are still the servers'."""
    import psutil  # A fork inherits this module's imports, and workers must do without psutil.

    return [fork for pid in _server_pids for fork in psutil.Process(pid).children()]


def _variables_of_build(python):
    """Return what a build adds to this interpreter, or None for any other program."""
    if python == sys.executable:
        return {}
    with suppress(OSError), Path(python).open(errors="replace") as file:
        if planted := _PLANTED_BUILD.fullmatch(file.read(4096)):
            return {"PYTHONPATH": planted[1]}
    return None


class Popen(subprocess.Popen):
    """Only the making of the process and the wait for it are replaced. Other programs than Python start as usual."""

    _server = None

    def _may_fork(self, words):
        return True

    def _execute_child(self, *arguments):
        command, _, _, _, _, folder, variables, _, _, is_shell, *ends = arguments[:16]
        python, *words = [None] if is_shell or isinstance(command, str) else map(str, command)
        may_fork = SERVERS in os.environ and words and self._may_fork(words)
        if not may_fork or (added := _variables_of_build(python)) is None:
            super()._execute_child(*arguments)
            return
        request = {
            "words": words,
            "folder": str(Path(folder or ".").absolute()),
            "variables": {**(os.environ if variables is None else variables), **added},
            "cores": list(os.sched_getaffinity(0)),
        }
        its_input, _, _, its_output, _, its_errors = ends
        streams = [number if end == -1 else end for number, end in enumerate([its_input, its_output, its_errors])]
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(f"{os.environ[SERVERS]}/{'commands' if words[:2] in _COMMANDS else 'workers'}")
        socket.send_fds(self._server, [b" "], streams)
        self._server.sendall(json.dumps(request).encode() + b"\n")
        self._close_pipe_fds(*ends)
        self.pid = self._receive_number()

    def _receive_number(self):
        received = self._server.recv(4, socket.MSG_WAITALL)
        if not received:
            raise ChildProcessError("The fork server has ended.")
        return int.from_bytes(received, "big")

    def _try_wait(self, flags):
        if not self._server:
            return super()._try_wait(flags)
        if flags & os.WNOHANG and not select.select([self._server], [], [], 0)[0]:
            return 0, 0
        status = self._receive_number()
        self._server.close()
        return self.pid, status

    def _internal_poll(self, **options):
        if not self._server:
            return super()._internal_poll(**options)
        with suppress(subprocess.TimeoutExpired):
            self._wait(0)
        return self.returncode


class WorkersPopen(Popen):
    """Forks workers and their ranks, and starts everything else as usual."""

    def _may_fork(self, words):
        return words[0].endswith("boot.py")


def run(command, *, timeout=240, **options):
    """As `subprocess.run`, with text, and with both outputs captured unless they are given."""
    with Popen(command, text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}) as process:
        try:
            outputs = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *outputs)


def write_command(folder):
    """Write a `bagbench` that forks, for a shell or for torchrun, and return a PATH that has it first."""
    folder.mkdir()
    (folder / "bagbench").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" -m bagbench "$@"\n')
    (folder / "bagbench").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


if __name__ == "__main__":
    sys.exit(Popen([sys.executable, *sys.argv[1:]]).wait())
