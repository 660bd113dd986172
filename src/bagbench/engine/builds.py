"""Turns what the user typed (an interpreter, an environment or a torch version) into an interpreter."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import filelock
import platformdirs

from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.engine.pool import UnusableBuild
from bagbench.errors import InputError
from bagbench.files import expand_home
from bagbench.limits import MOST_REFERENCES
from bagbench.model.variant import Variant

_VERSION = re.compile(r"v?(\d+\.\d+(?:\.\d+)?(?:(?:a|b|rc)\d+)?(?:\.post\d+)?(?:\.dev\d+)?(?:\+[\w.]+)?)")
# Python 3.10 comes with an older one, which refuses packages of PyTorch's index for an "inconsistent Name".
_OLDEST_PIP = "23.2"
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONFIG_FILE")


def cache_folder() -> Path:
    return Path(os.environ.get("BAGBENCH_CACHE") or platformdirs.user_cache_dir("bagbench")).absolute() / "environments"


def _interpreter_in(folder: Path) -> Path | None:
    places = (folder / name for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    return next((place for place in places if place.is_file()), None)


def check_build(typed: str) -> Path | None:
    """Return the interpreter, or None for a version. This catches a typo before minutes go into another install.

    Links are not followed: a venv's python is a link to one that lacks its packages.
    """
    path = expand_home(typed).absolute()
    if path.is_file():
        return path
    if interpreter := path.is_dir() and _interpreter_in(path):
        return interpreter
    if _VERSION.fullmatch(typed):
        return None
    if on_path := shutil.which(typed):
        return Path(on_path).absolute()
    problem = "is a folder with no bin/python in it" if path.is_dir() else "does not exist"
    raise InputError(
        f"'{typed}' {problem}. Give a Python interpreter, an environment, or a torch version such as 2.13.0."
    )


def _step(command: list[str], what: str) -> None:
    """Run a command with its output on stderr as progress."""
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    last: deque[str] = deque(maxlen=4)
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=variables,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in filter(None, map(str.rstrip, process.stdout)):
                last.append(line[:300])
                print(f"  {line[:160]}", file=sys.stderr, flush=True)
        except BaseException:
            process.kill()
            process.wait()
            raise
    if process.returncode:
        raise UnusableBuild("\n  ".join([f"{what} failed, and nothing was cached:", *last]))


def _install(version: str, index_url: str | None, folder: Path) -> None:
    _step([sys.executable, "-m", "venv", str(folder)], "Creating an environment")
    python = str(_interpreter_in(folder))
    index = ["--index-url", index_url] if index_url else []
    if index_url:
        _step([python, "-m", "pip", "install", "--no-input", f"pip>={_OLDEST_PIP}"], "Preparing pip")
    try:
        _step(
            [python, "-m", "pip", "install", "--no-input", *index, f"torch=={version}", "numpy"],
            f"Installing torch {version}",
        )
    except UnusableBuild as error:
        python_version = sysconfig.get_python_version()
        raise UnusableBuild(
            f"{error}\nCheck that the index has it for Python {python_version}. Or give --index-url, or an environment."
        ) from None
    _step([python, "-I", "-c", "import torch, numpy"], f"Importing torch {version}")


def _cached(version: str, index_url: str | None) -> Path:
    # The same version number is a CPU build on one index and a CUDA build on another.
    source = [index_url, *map(os.environ.get, _INDEX_VARIABLES), sys.base_prefix, sysconfig.get_platform()]
    key = hashlib.sha256(repr(source).encode()).hexdigest()[:8]
    home = cache_folder() / f"torch-{version}-py{sysconfig.get_python_version()}-{key}"
    if python := _interpreter_in(home):
        return python
    home.parent.mkdir(parents=True, exist_ok=True)
    with terminate_as_interrupt(), filelock.FileLock(home.parent / ".lock"):
        # An environment gets its name only when it is whole. Whatever lacks one was left by a killed process.
        for leftover in home.parent.glob(".building-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if not _interpreter_in(home):
            print(f"Building an environment for torch {version}, to be kept in {home}", file=sys.stderr)
            with tempfile.TemporaryDirectory(
                prefix=".building-", dir=home.parent, ignore_cleanup_errors=True
            ) as scratch:
                _install(version, index_url, Path(scratch, "environment"))
                shutil.rmtree(home, ignore_errors=True)
                Path(scratch, "environment").rename(home)
    python = _interpreter_in(home)
    assert python
    return python


def resolve_build(typed: str, index_url: str | None = None) -> str:
    try:
        return str(check_build(typed) or _cached(typed.removeprefix("v"), index_url))
    except OSError as error:
        raise InputError(
            f"{cache_folder()}: cannot be used ({error.strerror}). Set BAGBENCH_CACHE to another folder."
        ) from None


def variant_for(
    name: str, typed: str | None, index_url: str | None = None, variables: Mapping[str, str] | None = None
) -> Variant:
    """Make a variant of the typed build, or of this interpreter if none was typed."""
    if typed is None:
        return Variant(name, variables=variables or {})
    return Variant(name, resolve_build(typed, index_url), variables or {}, isolated=True, build=typed)


def reference_variants(typed: Sequence[str], index_url: str | None) -> list[Variant]:
    builds = list(dict.fromkeys(typed))
    if len(builds) > MOST_REFERENCES:
        raise InputError(f"--reference is given {len(builds)} times. Give one build, or the old one and its successor.")
    for build in builds:
        check_build(build)
    return [replace(variant_for("reference", build, index_url), is_reference=True) for build in builds]
