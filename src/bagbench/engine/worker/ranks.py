"""A worker that holds a case on several ranks is rank 0, and leads the others through torch.distributed.

The other ranks are fresh processes, which wait in a collective between calls, and so take no core from another side.
Under torchrun, an agent on each host starts them. Otherwise the worker does, and they listen on the loopback interface.
"""

import contextlib
import gc
import itertools
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.distributed as dist

from bagbench.engine.protocol import Profile
from bagbench.engine.worker import memory, rendezvous
from bagbench.engine.worker.clocks import CpuClock
from bagbench.engine.worker.profiling import CaseProfiler
from bagbench.engine.worker.rendezvous import FOREVER
from bagbench.engine.worker.unsupported import is_unsupported
from bagbench.model.operator import Call, WrongResult
from bagbench.model.ranks import joins_torchrun

_LONGEST_COMMAND = 1800  # A rank on another host has no parent that would notice its hanging.
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_LACKS_A_FEATURE = 4  # A rank exits with this status if its build does not support the case.
_METHOD = -1  # The code for a call of a method. Any other code is the number of a timed call.


class RankPart(Protocol):
    """One rank's part of a case."""

    calls: list[Call]  # Every rank must make the same one at the same time.
    gpus: list[str]

    def run(self, call: int) -> object:
        """Take part in a timed call."""

    def own_seconds(self) -> float:
        """Return the time of a call, less that of communicating and of waiting for the others."""


def start_rank(*words: object, **options: Any) -> "subprocess.Popen[bytes]":
    command = [sys.executable, Path(__file__).with_name("boot.py"), os.getpid(), *words]
    return subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options)


def _threads() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").glob("*")}


class Member:
    """Every rank runs these methods at the same time."""

    def __init__(self, rank: int, size: int, store: Any) -> None:
        if not joins_torchrun():
            os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
        store.set(f"started/{rank}", "")
        earlier = _threads()
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=FOREVER)
        # gloo's socket thread spins while another holds its lock. If it could preempt that one, a time slice is lost.
        if sys.platform == "linux":
            for thread in _threads() - earlier:
                with contextlib.suppress(OSError):
                    os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
        self.rank = rank
        self.size = size
        self._code = torch.zeros(1, dtype=torch.int64)
        self.shard: Any = None

    def agree(self, code: int = 0) -> int:
        """Tell everyone rank 0's code. Unlike a broadcast, a sum lets all ranks go on at about the same moment."""
        dist.all_reduce(self._code.fill_(code))
        return int(self._code)

    def build(self, name: str, argument: Any, cores: Sequence[int], threads: int) -> None:
        self.shard = None
        gc.collect()
        if sys.platform == "linux" and not joins_torchrun() and len(cores) >= self.size:
            for thread in _threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, cores[self.rank :: self.size])
        torch.set_num_threads(threads)
        self._build = partial(pkgutil.resolve_name(name), argument)
        self.shard = self._build()
        self._rotation = itertools.count()
        self._profiler = CaseProfiler(self._next_calls, CpuClock().wall, self.shard.gpus)

    def measure_memory(self) -> dict[str, float]:
        """Build the shard again under a meter, which then sees none of the messages between the ranks."""
        gpus = self.shard.gpus
        self.shard = None
        gc.collect()
        self.shard, exact = memory.build_and_measure(self._build, lambda part: part.calls[0](), memory.Meter(gpus))
        return exact

    def _next_calls(self, count: int) -> list[Call]:
        calls = self.shard.calls
        return [calls[number % len(calls)] for number in itertools.islice(self._rotation, count)]

    def profile(self, request: Profile) -> dict[str, Any]:
        return self._profiler.profile(request) | {"own": self.shard.own_seconds()}

    def method(self, message: Any = None) -> list[Any]:
        """Call a method on every rank, and return all their results. A wrong result is one of them."""
        box = [message]
        dist.broadcast_object_list(box)
        name, arguments = box[0]
        try:
            result = getattr(self if hasattr(self, name) else self.shard, name)(*arguments)
        except WrongResult as error:
            result = error
        results: list[Any] = [None] * self.size
        dist.all_gather_object(results, result)
        return results


def _die_after(seconds: int) -> None:
    """Zero cancels the alarm. Windows has none, and a watchdog thread for each call would slow the calls."""
    if sys.platform != "win32":
        signal.alarm(seconds)


def follow(rank: int, size: int, meeting: int) -> None:
    """Obey rank 0 until it is gone. Any error ends this rank, which makes the others' collectives fail."""
    member = Member(rank, size, rendezvous.join(meeting))
    while True:
        try:
            code = member.agree()
        except RuntimeError:
            os._exit(0)
        _die_after(_LONGEST_COMMAND)
        try:
            if code == _METHOD:
                member.method()
            else:
                member.shard.run(code)
        except Exception as error:
            traceback.print_exc()
            os._exit(_LACKS_A_FEATURE if is_unsupported(error) else 1)
        _die_after(0)


class Leader:
    def __init__(self, size: int) -> None:
        self._others: list[tuple[subprocess.Popen[bytes], Any]] = []
        meeting, store = rendezvous.convene()
        if not joins_torchrun():
            for rank in range(1, size):
                log = tempfile.TemporaryFile()  # noqa: SIM115 - It lasts as long as the worker.
                self._others.append((start_rank("rank", rank, size, meeting, stdout=log, stderr=log), log))
            self._await_ranks(store, size)
        self._member = Member(0, size, store)

    def _raise_for_the_dead(self) -> None:
        for rank, (process, log) in enumerate(self._others, 1):
            if status := process.poll():
                log.seek(0)
                words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                if status == _LACKS_A_FEATURE:
                    raise NotImplementedError(f"{words} (on rank {rank})") from None
                cause = signal.strsignal(-status) if status < 0 else words
                raise ChildProcessError(f"rank {rank} crashed ({cause})") from None

    def _await_ranks(self, store: Any, size: int) -> None:
        """torch would wait for ever for a rank that died before it could join."""
        while not store.check([f"started/{rank}" for rank in range(1, size)]):
            self._raise_for_the_dead()
            time.sleep(0.02)

    @contextlib.contextmanager
    def _naming_the_dead(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError:
            time.sleep(0.5)  # A rank's connections close before it has ended.
            self._raise_for_the_dead()
            raise

    def everywhere(self, method: str, *arguments: Any) -> list[Any]:
        with self._naming_the_dead():
            self._member.agree(_METHOD)
            results = self._member.method((method, arguments))
        for rank, result in enumerate(results):
            if isinstance(result, WrongResult):
                raise type(result)(f"{result} (on rank {rank})")
        return results

    def build(self, shard: Callable[[Any], RankPart], argument: Any) -> None:
        """Build a shard on every rank, each on its own share of this worker's cores."""
        cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
        self.everywhere("build", f"{shard.__module__}:{shard.__name__}", argument, cores, torch.get_num_threads())

    def exact_metrics(self) -> dict[str, float]:
        """Each is that of the rank with the most."""
        by_rank = self.everywhere("measure_memory")
        return {name: max(metrics[name] for metrics in by_rank) for name in by_rank[0]}

    def run(self, call: int) -> object:
        with self._naming_the_dead():
            self._member.agree(call)
            return self._member.shard.run(call)


@cache
def leader_of(size: int) -> Leader:
    """A worker has one group, since it holds only cases with the same number of ranks."""
    if not (dist.is_available() and dist.is_gloo_available()):
        raise NotImplementedError("this torch was built without distributed support, which several ranks need")
    return Leader(size)


def act_as_agent() -> None:
    """On each rank of torchrun but the first, start a fresh process for each of rank 0's workers."""
    store = rendezvous.torchrun_store()
    rank = int(os.environ["RANK"])
    number = 1
    started = []
    while not store.check(["done"]):
        if store.check([f"start/{number}"]):
            started.append(start_rank("rank", rank, os.environ["WORLD_SIZE"], number))
            number += 1
        started = [process for process in started if process.poll() is None]
        time.sleep(0.2)
    for process in started:
        process.kill()
    store.set(f"left/{rank}", "")


def main(role: str, *words: str) -> None:
    if role == "rank":
        follow(int(words[0]), int(words[1]), int(words[2]))
    elif role == "agent":
        act_as_agent()
    elif role == "store":
        rendezvous.host_torchrun_store()
    else:
        rendezvous.torchrun_store().set("done", "")
