"""Starts Python programs as forks of a server that has imported their libraries, which would take most of their time.

Each is still a process of its own, with its own streams, variables and folder. It is the server's child, and lacks what
is fixed when an interpreter starts or torch is imported, such as the allocator's settings. Tests about either have the
mark `fresh_workers`, or start a command through `subprocess`.

A test calls `run` or `Popen` to fork a command. Workers fork unasked, since conftest.py puts `WorkersPopen` in
the place of `subprocess.Popen`.
"""

import inspect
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
from types import SimpleNamespace

SERVERS = "BAGBENCH_TEST_SERVERS"  # The variable names the folder of the servers' sockets. Without it, nothing forks.
MODULES = {  # Each server, and what it imports. A command's server has no torch, as the command has none.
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
    """Overrides the three private methods in which Popen makes a process and waits for it, and inherits the rest.

    A program that is not Python, or that needs options which a fork does not get, starts as usual.
    """

    _server = None

    def _may_fork(self, words):
        return True

    def _request_for(self, options):
        """Return what the server needs to know, or None if the program must start as usual."""
        if SERVERS not in os.environ or isinstance(options.args, str):
            return None
        if options.shell or options.preexec_fn or options.pass_fds or options.start_new_session:
            return None
        python, *words = map(str, options.args)
        if not words or not self._may_fork(words):
            return None
        added = _variables_of_build(python)
        if added is None:
            return None
        variables = os.environ if options.env is None else options.env
        return {
            "words": words,
            "folder": str(Path(options.cwd or ".").absolute()),
            "variables": {**variables, **added},
            "cores": list(os.sched_getaffinity(0)),
        }

    def _execute_child(self, *arguments):
        usual_start = super()._execute_child
        options = SimpleNamespace(**inspect.signature(usual_start).bind(*arguments).arguments)
        request = self._request_for(options)
        if request is None:
            usual_start(*arguments)
            return
        # Popen has made a pipe for each stream that is redirected, and marks the others with -1.
        its_ends = [options.p2cread, options.c2pwrite, options.errwrite]
        streams = [number if end == -1 else end for number, end in enumerate(its_ends)]
        server_name = "commands" if request["words"][:2] in _COMMANDS else "workers"
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(f"{os.environ[SERVERS]}/{server_name}")
        socket.send_fds(self._server, [b" "], streams)
        self._server.sendall(json.dumps(request).encode() + b"\n")
        self._close_pipe_fds(
            options.p2cread, options.p2cwrite, options.c2pread, options.c2pwrite, options.errread, options.errwrite
        )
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
