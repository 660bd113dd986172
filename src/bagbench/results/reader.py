"""Opening a stored run, whichever tool wrote it."""

import contextlib
import gc
import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from pathlib import Path

import orjson

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.results import benchmark_json, operator_benchmark
from bagbench.results.run import NotARun, Run

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """A run is millions of objects and no cycles. The collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse_json(path: Path, text: str) -> object:
    with contextlib.suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    try:  # slower, but it reads NaN, which deserves a better message than this one
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is truncated or damaged JSON ({error}). Copy it again, or repeat the run.") from None


def read_run(path: Path) -> Run:
    text = read_text(path)
    if not text or text.isspace():
        raise InputError(f"{path}: is empty. Copy it again, or repeat the run.")
    with _without_gc():
        if re.match(r"\s*(\{|\[\s*[\[\]{\"\d])", text):
            run = benchmark_json.to_run(path, _parse_json(path, text))
        else:
            run = operator_benchmark.to_run(path, text)
    run.path = path
    return run


def candidate_files(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.suffix.lower() in (".json", ".csv") and file.is_file())
    return sorted(file for file in files if not file.name.startswith("."))


def _runs_among(folder: Path, files: Iterable[Path]) -> Iterator[Run]:
    """Verdicts and exports often lie beside runs, and are passed over. A damaged run is not."""
    found = False
    for file in files:
        with contextlib.suppress(NotARun):
            yield read_run(file)
            found = True
    if not found:
        raise InputError(f"{folder}: holds no stored run. Make one with `bagbench run`.")


def _when_made(file: Path) -> datetime:
    """The time inside the file, since a checkout or a download resets the file's own."""
    with contextlib.suppress(OSError, ValueError):
        if stamp := re.search(rb'"datetime":\s*"([^"]+?)Z?"', file.read_bytes()):
            made = datetime.fromisoformat(stamp[1].decode())
            return made if made.tzinfo else made.replace(tzinfo=timezone.utc)
    return datetime.fromtimestamp(file.stat().st_mtime, timezone.utc)


def read_newest(path: Path) -> Run:
    """A file, or a folder's newest run."""
    if not path.is_dir():
        return read_run(path)
    return next(_runs_among(path, reversed(sorted(candidate_files(path), key=_when_made))))  # noqa: C413 - ties go by name


def read_runs(paths: PathLike | Iterable[PathLike]) -> Iterator[Run]:
    """Files, and every run below folders."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        yield from _runs_among(path, candidate_files(path)) if path.is_dir() else [read_run(path)]
