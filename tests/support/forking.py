"""Workers that are forked from a server which has imported torch, since that import would take most of the tests' time.

Each is still a process of its own, behind the same pipes. It lacks only what is fixed when an interpreter starts, such
as the allocator's settings. Tests about that have the mark `fresh_workers`.
"""

import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import types
from multiprocessing.connection import Connection
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")


def start_server():
    CONTEXT.set_forkserver_preload(["torch", "torch._dynamo"])
    multiprocessing.forkserver.ensure_running()


def _boot(command, variables, cores, *streams):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(variables)
    os.sched_setaffinity(0, cores)
    sys.orig_argv = command
    sys.argv = command[1:]
    folders = list(filter(None, variables.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[:0] = [str(Path(command[1]).parent), *folders]
    if any(Path(folder, "sitecustomize.py").exists() for folder in folders):
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")
    runpy.run_path(command[1], run_name="__main__")


class _Forked:
    """As much of a Popen as a worker uses."""

    def __init__(self, command, log, variables):
        its_input, requests = os.pipe()
        replies, its_output = os.pipe()
        streams = list(map(Connection, (its_input, its_output, os.dup(log.fileno()))))
        self._process = CONTEXT.Process(target=_boot, args=(command, variables, os.sched_getaffinity(0), *streams))
        self._process.start()
        for stream in streams:
            stream.close()
        self.stdin = os.fdopen(requests, "wb")
        self.stdout = os.fdopen(replies, "rb")
        self.pid = self._process.pid
        self.kill = self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _popen(command, **options):
    if command[0] != sys.executable:
        return subprocess.Popen(command, **options)
    return _Forked(command, options["stderr"], dict(options["env"]))


SUBPROCESS = types.SimpleNamespace(**{**vars(subprocess), "Popen": _popen})
