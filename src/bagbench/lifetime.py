"""Ends a child process with its command, and the child's descendants with the child.

A killed process cannot clean up, so a guard does: a small process that sleeps until the child or the command has ended.
The guard knows the descendants by a mark that they inherit. A process group would not do, because a program can leave
it, as torchrun's workers do, and because a script in a group of its own could neither read the terminal nor get Ctrl-C.
"""

import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

_PR_SET_PDEATHSIG = 1  # From linux/prctl.h.
_SYS_PIDFD_OPEN = 434  # Many builds of Python lack os.pidfd_open, so the call goes by its number.
# The mark is a value of the limit on file locks, which Linux has not enforced since 2.4.25. Unlike a variable or an
# open file, a limit survives every way of starting a program.
_RLIMIT_LOCKS = 10
_GRACE_SECONDS = 0.5  # A choice. Programs such as multiprocessing's resource tracker need time to remove their files.

if sys.platform == "linux":
    import resource

    def tie_to_parent(parent_pid: int) -> None:
        """Make this process die with its parent, and its descendants with it, however either of them ends.

        Call it first thing in a new process, from the main thread, while the process is still cheap to fork. The parent
        must have started the process from a thread that outlives it. Before Linux 5.3, only this process is tied.
        """
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            os.kill(parent_pid, 0)
        except ProcessLookupError:
            os._exit(1)
        with suppress(OSError, ValueError):  # A sandbox may refuse a step, and the work can go on without a guard.
            _start_guard(parent_pid)

    def _start_guard(parent_pid: int) -> None:
        child_pid = os.getpid()
        mark = 2**61 + int.from_bytes(os.urandom(7), "big")
        _, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
        resource.setrlimit(_RLIMIT_LOCKS, (mark, hard_limit))
        starter_pid = os.fork()
        if starter_pid:
            os.waitpid(starter_pid, 0)
            return
        try:
            os.setsid()  # A signal to the whole job must not reach the guard.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            _close_all_files()
            process_handles = [_open_process(parent_pid), _open_process(child_pid)]
            if os.fork() == 0:  # The guard is a grandchild, so that code which waits for all its children can end.
                select.select(process_handles, [], [])
                _end_marked_processes(mark, child_pid)
        finally:
            os._exit(0)

    def _close_all_files() -> None:
        """Whoever reads the child's pipes must see them end when the child does."""
        descriptors = [int(name) for name in os.listdir("/proc/self/fd")]  # noqa: PTH208 - pathlib is slow to import.
        os.closerange(0, max(descriptors) + 1)

    def _open_process(pid: int) -> int:
        """Return a descriptor that becomes readable when the process has ended."""
        descriptor: int = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, pid, 0)
        if descriptor < 0:
            raise OSError(f"Process {pid} cannot be watched.")
        return descriptor

    def _marked_pids(mark: int) -> set[int]:
        all_pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208
        marked_pids = set()
        for pid in all_pids:
            with suppress(OSError):  # The process has ended, or is another user's.
                soft_limit, _ = resource.prlimit(pid, _RLIMIT_LOCKS)
                if soft_limit == mark:
                    marked_pids.add(pid)
        return marked_pids - {os.getpid()}

    def _signal_all(pids: Iterable[int], signal_number: int) -> None:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal_number)

    def _end_marked_processes(mark: int, child_pid: int) -> None:
        descendant_pids = _marked_pids(mark) - {child_pid}
        if descendant_pids:
            _signal_all(descendant_pids, signal.SIGTERM)
            time.sleep(_GRACE_SECONDS)
        killed_pids: set[int] = set()
        while remaining_pids := _marked_pids(mark) - killed_pids:  # A process may have forked since the last search.
            _signal_all(remaining_pids, signal.SIGKILL)
            killed_pids |= remaining_pids

else:

    def tie_to_parent(parent_pid: int) -> None:
        """Do nothing, since only Linux has the means."""
