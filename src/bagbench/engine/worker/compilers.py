"""Prepares a worker for a user's code that compiles, by torch.compile, a C++ extension, Triton or numba."""

import hashlib
import importlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

_EXTENSIONS = "TORCH_EXTENSIONS_DIR"


@cache
def _extensions_root() -> Path:
    """Return the folder that torch itself would use. It is cached, since `before_import` changes the variable."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(os.environ.get(_EXTENSIONS) or Path(caches, "torch_extensions"))


def _claim(folder: Path) -> None:
    """Clear the lock files of killed compilations, on which torch would wait for ever.

    Every worker holds a shared lock on its folder, through a descriptor that stays open for as long as it lives. A
    worker that can lock the folder alone therefore knows that nobody is compiling in it.
    """
    if sys.platform == "win32":
        return
    import fcntl

    with suppress(OSError):  # A home may be read-only, and some network disks have no locks.
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for lock in folder.glob("*/lock"):
                lock.unlink()
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def before_import(source: Path | None) -> None:
    """Call this before a user's file is imported. `source` is None for a module that is built in."""
    # Inductor's pool of processes would take the core while calls are timed.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    functorch = importlib.import_module("torch._functorch.config")
    if hasattr(functorch, "donated_buffer"):
        functorch.donated_buffer = False  # type: ignore[attr-defined]  # Backward runs many times on one graph.
    if source is None:
        return
    # torch's own folder is the same for all its releases, so two builds would recompile each other's extension.
    key = repr((torch.__file__, torch.__version__, torch.version.git_version, sys.version, source))
    folder = _extensions_root() / f"bagbench-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    os.environ[_EXTENSIONS] = str(folder)
    _claim(folder)


def hold_to_threads(threads: int) -> None:
    """numba has a pool of its own, which by default has a thread for every core."""
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # torch's comes last, since numba's may share its OpenMP runtime.
