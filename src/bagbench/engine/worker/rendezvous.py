"""The stores through which ranks find each other.

A store lasts as long as its ranks, because NCCL passes its id through it at the first collective. None is a file, so a
kill leaves nothing behind.
"""

import contextlib
import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed

from bagbench.model.ranks import joins_torchrun

dist: Any = torch.distributed  # A build without distributed support has the module, but none of its classes.

FOREVER = timedelta(days=7)  # The parent knows when a case has hung, and then ends the worker.
_TIME_TO_CONNECT = timedelta(minutes=5)  # torch's own default.
_TIME_TO_LEAVE = timedelta(seconds=10)  # A choice. An agent looks at the store five times a second.
_LOOPBACK = "127.0.0.1"


def _connect(address: str, port: int, **options: object) -> Any:
    store = dist.TCPStore(address, port, timeout=_TIME_TO_CONNECT, wait_for_workers=False, **options)
    store.set_timeout(FOREVER)
    return store


def torchrun_store(is_master: bool = False) -> Any:
    store = _connect(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=is_master)
    return dist.PrefixStore(f"bagbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def host_torchrun_store() -> None:
    """Serve the store until rank 0 is done, and the agents of the other ranks have seen that."""
    store = torchrun_store(is_master=True)
    store.wait(["done"], FOREVER)
    agents = [f"left/{rank}" for rank in range(1, int(os.environ["WORLD_SIZE"]))]
    with contextlib.suppress(RuntimeError):  # An agent that has died does not leave.
        store.wait(agents, _TIME_TO_LEAVE)


def convene() -> tuple[int, Any]:
    """On rank 0, open a meeting. Return the number by which the other ranks join it, and its store."""
    if joins_torchrun():
        shared = torchrun_store()
        meeting = shared.add("workers", 1)
        shared.set(f"start/{meeting}", "")
        return meeting, dist.PrefixStore(str(meeting), shared)
    listener = socket.create_server((_LOOPBACK, 0))  # Left to itself, the store would listen on every interface.
    port = listener.getsockname()[1]
    return port, _connect(_LOOPBACK, port, is_master=True, master_listen_fd=listener.detach())


def join(meeting: int) -> Any:
    if joins_torchrun():
        return dist.PrefixStore(str(meeting), torchrun_store())
    return _connect(_LOOPBACK, meeting)
