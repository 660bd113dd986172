"""Opening a stored run, whichever tool wrote it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.results import benchmark_json
from bagbench.results.run import Run

PathLike = str | os.PathLike[str]


def _parse_json(path: Path, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is truncated or damaged JSON ({error}). Copy it again, or repeat the run.") from None


def read_run(path: Path) -> Run:
    text = read_text(path).lstrip()
    if not text:
        raise InputError(f"{path}: is empty. Copy it again, or repeat the run.")
    run = benchmark_json.to_run(path, _parse_json(path, text))
    run.path = path
    return run


def run_files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.rglob("*.json") if not file.name.startswith("."))
    if not files:
        raise InputError(f"{folder}: holds no stored run. Make one with `bagbench run`.")
    return files


def read_runs(paths: PathLike | Iterable[PathLike]) -> list[Run]:
    """Files, and every run below folders."""
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return [read_run(file) for path in given for file in (run_files(path) if path.is_dir() else [path])]
