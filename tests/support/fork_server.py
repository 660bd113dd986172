"""The server behind forking.py. Its arguments are the descriptor of a listening socket, and the modules to import.

A client sends its three streams and a request, and gets the fork's pid and later its status. If the client goes away
first, the fork is killed.
"""

import gc
import importlib
import io
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import forking


def _tell(client, number):
    with suppress(OSError):
        client.sendall(number.to_bytes(4, "big"))


def _await_readable(*sources):
    """End the server if the tests have ended."""
    readable = select.select([sys.stdin, *sources], [], [])[0]
    if sys.stdin in readable:
        os._exit(0)
    return readable


def _report_ended(clients):
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            if client := clients.pop(pid, None):
                _tell(client, status)
                client.close()


def _serve(listener):
    """Return only in a fork, with its request and its streams."""
    woken, waker = socket.socketpair()  # The end of a fork makes `woken` readable.
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients = {}
    while True:
        readable = _await_readable(listener, woken, *clients.values())
        abandoned_pids = [pid for pid, client in clients.items() if client in readable]
        for pid in abandoned_pids:
            os.kill(pid, signal.SIGKILL)
            clients.pop(pid).close()
        if woken in readable:
            woken.recv(4096)
            _report_ended(clients)
        if listener not in readable:
            continue
        client, _ = listener.accept()
        line = b""
        streams = []
        with suppress(OSError), client.makefile("rb") as lines:
            streams = socket.recv_fds(client, 1, 3)[1]
            line = lines.readline()
        if not line.endswith(b"\n"):  # The client was killed as it asked.
            client.close()
        elif pid := os.fork():
            clients[pid] = client
            _tell(client, pid)
        else:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for connection in (listener, woken, waker, client, *clients.values()):
                connection.close()
            return json.loads(line), streams
        for stream in streams:
            os.close(stream)


def _take_streams(streams):
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        old = getattr(sys, name)
        raw = io.FileIO(number, old.mode, closefd=False)
        new = io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _take_surroundings(folder, variables, cores):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    os.sched_setaffinity(0, cores)
    tempfile.tempdir = None
    subprocess.Popen = forking.WorkersPopen


def _run_program(words):
    """Do what `python WORDS` does."""
    sys.orig_argv = [sys.executable, *words]
    path = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    is_customized = any(Path(place, "sitecustomize.py").exists() for place in path)
    sys.path[:1] = path
    if words[0].endswith("boot.py") and not is_customized:  # A plain worker keeps the server's bagbench.
        from bagbench.engine.worker.serve import serve

        sys.argv = words
        serve(parent=int(words[1]), role=words[2:])  # `serve` ends the process.
    sys.path.insert(0, str(Path.cwd() if words[0] in ("-c", "-m") else Path(words[0]).parent))
    # Any other program imports bagbench itself, after what a test has planted.
    for name in [name for name in sys.modules if name.partition(".")[0] == "bagbench"]:
        del sys.modules[name]
    if is_customized:
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    match words:
        case ["-m", module, *arguments]:
            sys.argv = ["-m", *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv = words
            runpy.run_path(script, run_name="__main__")


def main():
    listener = socket.socket(fileno=int(sys.argv[1]))
    _await_readable(listener)
    gc.disable()
    for module in sys.argv[2:]:
        importlib.import_module(module)
    gc.freeze()  # A collection in a fork would otherwise walk, and so copy, all that was imported.
    gc.enable()
    request, streams = _serve(listener)
    _take_streams(streams)
    _take_surroundings(request["folder"], request["variables"], request["cores"])
    _run_program(request["words"])


if __name__ == "__main__":
    main()
