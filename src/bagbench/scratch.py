"""Makes temporary files and folders, which a later call clears if a kill leaves them behind.

Their maker holds a lock on them, which the system drops when it dies. So one that can be locked is a leftover, and no
process id or age has to be trusted.
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# No other program would choose the scratch names, since an output may go to a shared folder such as /tmp.
_SCRATCH_NAME = re.compile(r"\..*\.(bagbench-|json\.)[0-9a-f]{8}\.tmp|\.preparing-[a-z0-9_]{8}", re.DOTALL)
_KEPT_OF_A_NAME = 40  # Keeping only this many characters gives the longest legal name a legal scratch name.


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[bool]:
    """Yield whether this process got the lock. It never does where the system has none."""
    is_held = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                # NFS locks only what is open for writing, which a folder cannot be.
                access = os.O_RDONLY if path.is_dir() else os.O_RDWR
                descriptor = os.open(path, access | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_held = True
        yield is_held


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def clear_leftovers(folder: Path) -> None:
    """Remove what killed calls left in `folder`. Clearing is a courtesy, so it never fails."""
    with suppress(OSError), os.scandir(folder) as entries:
        for path in [Path(entry.path) for entry in entries if _SCRATCH_NAME.fullmatch(entry.name)]:
            with suppress(OSError), _locked(path, wait=False) as is_abandoned:
                if is_abandoned:
                    _remove(path)


@contextmanager
def _scratch(folder: Path, prefix: str, suffix: str, create: Callable[[Path], None]) -> Iterator[Path]:
    clear_leftovers(folder)
    while True:
        path = folder / f"{prefix}{secrets.token_hex(4)}{suffix}"
        create(path)
        with _locked(path, wait=True):
            if path.exists():  # Another call may have cleared it just before it was locked.
                try:
                    yield path
                finally:
                    _remove(path)
                return


@contextmanager
def scratch_file(beside: Path) -> Iterator[Path]:
    """Yield an empty hidden file next to `beside`. It is removed at the end, unless it has been renamed."""
    with _scratch(beside.parent, f".{beside.name[:_KEPT_OF_A_NAME]}.bagbench-", ".tmp", Path.touch) as path:
        yield path


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty `.preparing-*` folder in `parent`. It is removed at the end, with all that is still in it."""
    with _scratch(parent, ".preparing-", "", Path.mkdir) as path:
        yield path
