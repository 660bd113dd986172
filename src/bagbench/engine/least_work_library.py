"""Compiles worker/least_work.c for this machine, and keeps the result. It needs nothing of torch's or Python's."""

import hashlib
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bagbench.engine.builds import cache_folder
from bagbench.model.least_work import NoLimit
from bagbench.scratch import scratch_folder

_SOURCE = Path(__file__).parent / "worker" / "least_work.c"
_COMPILERS = ("cc", "gcc", "clang")
_FLAGS = ("-O2", "-shared", "-fPIC")
_FOR_THIS_CPU = ("-march=native", "-mcpu=native")  # Compilers for ARM and POWER may know only the second.
_LONGEST_COMPILATION = 120.0  # A choice. Compiling takes a few seconds.
_FIX = "Install gcc or clang, or name one in CC"


@dataclass(frozen=True)
class LeastWorkLibrary:
    path: str = ""
    why_missing: str = ""


def _compiler() -> list[str]:
    if typed := os.environ.get("CC", "").strip():
        try:
            words = shlex.split(typed)
        except ValueError:
            words = [typed]
        if not shutil.which(words[0]):
            raise NoLimit(f"it needs a C compiler, and CC names '{typed}', which is not there. {_FIX}")
        return words
    if path := next(filter(None, map(shutil.which, _COMPILERS)), None):
        return [path]
    raise NoLimit(f"it needs a C compiler, and there is none. {_FIX}")


def _output_of(compiler: list[str], *words: str) -> str:
    try:
        done = subprocess.run(
            [*compiler, *words], input="", capture_output=True, errors="replace", timeout=_LONGEST_COMPILATION
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoLimit(f"the C compiler {compiler[0]} does not run ({error}). {_FIX}") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise NoLimit(f"the C compiler {compiler[0]} failed ({cause.strip()}). {_FIX}")
    return done.stdout


def _flag_and_macros(compiler: list[str]) -> tuple[str, str]:
    """The macros tell the compiler's version and the CPU's features, so unlike machines can share one cache."""
    usual_flag, other_flag = _FOR_THIS_CPU
    list_macros = "-E", "-dM", "-x", "c", "-"
    try:
        return usual_flag, _output_of(compiler, usual_flag, *list_macros)
    except NoLimit:
        return other_flag, _output_of(compiler, other_flag, *list_macros)


def _compiled() -> Path:
    compiler = _compiler()
    flag, macros = _flag_and_macros(compiler)
    key = repr((_SOURCE.read_bytes(), compiler, _FLAGS, sorted(macros.splitlines())))
    library = cache_folder().with_name("least-work") / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    try:
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(library.parent) as folder:  # Another run must never load half a file.
                _output_of(compiler, flag, *_FLAGS, "-o", str(folder / library.name), str(_SOURCE))
                (folder / library.name).replace(library)
    except OSError as error:
        cause = f"its compiled code cannot be kept in {library.parent} ({error.strerror})"
        raise NoLimit(f"{cause}. Set BAGBENCH_CACHE to a folder that you can write to") from None
    return library


def least_work_library() -> LeastWorkLibrary:
    try:
        return LeastWorkLibrary(str(_compiled()))
    except NoLimit as error:
        return LeastWorkLibrary(why_missing=str(error))
