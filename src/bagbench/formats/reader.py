"""Opens a stored run, whichever tool wrote it."""

import contextlib
import gc
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from bagbench.errors import InputError
from bagbench.files import MOST_TEXT_BYTES, read_text
from bagbench.formats import benchmark_json, operator_benchmark, operator_json, plain_json
from bagbench.formats.merge import merge_runs
from bagbench.formats.other_kinds import json_kind, not_a_run
from bagbench.json_text import parse_json, refuse_deep_file
from bagbench.model.run import NotARun, Run

PathLike = str | os.PathLike[str]

_REMEDY = "Copy it again, or repeat the run."
# A choice. A larger file's nesting is checked on disk first, since reading takes twice its size in memory.
_SKIMMED_FROM = 200 * 10**6
_HEAD = 2**16  # A choice of how many bytes hold a CSV's header and its first row.
# A CSV's title may begin with a bracket too, so an array counts only if a value or its end follows.
_START_OF_JSON = re.compile(r"\s*(\{|\[\s*[\[\]{\"\d])")


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """Pause the collector, which would walk a run's millions of objects again and again, and find no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _from_document(path: Path, document: Any) -> Run:
    if isinstance(document, list):
        return operator_json.to_run(path, document)
    if "bagbench" in document:
        return benchmark_json.to_run(path, document)
    if (kind := json_kind(document)) or "benchmarks" not in document:
        raise not_a_run(path, kind or "JSON of some other kind")
    return plain_json.to_run(path, document)


def _from_json(path: Path, text: str) -> Run:
    document = parse_json(path, text, _REMEDY)
    try:
        return _from_document(path, document)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path}: is a damaged run ({cause}). {_REMEDY}") from None


def _size(file: Path) -> int:
    """Return the size, or 0 for a pipe and for a missing file, which `read_text` will report."""
    with contextlib.suppress(OSError):
        return file.stat().st_size
    return 0


def _bytes_of(file: Path, most: int | None = None) -> bytes:
    """Read the file or its start, for a quick look. One that is unreadable or too large is left for `read_run`."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        if most or _size(file) <= MOST_TEXT_BYTES:
            return stream.read(most)
    return b""


def _text_of(path: Path) -> str:
    size = _size(path)
    if path.suffix.lower() == ".csv" and size > operator_benchmark.LARGEST_CSV:
        raise operator_benchmark.too_large(path, _bytes_of(path, _HEAD))
    if _SKIMMED_FROM < size <= MOST_TEXT_BYTES:
        refuse_deep_file(path, _REMEDY)
    return read_text(path)


def read_run(path: Path) -> Run:
    text = _text_of(path)
    if not text or text.isspace():
        raise InputError(f"{path}: is empty. {_REMEDY}")
    with _without_gc():
        run = _from_json(path, text) if _START_OF_JSON.match(text) else operator_benchmark.to_run(path, text)
    run.path = path
    return run


def candidate_files(folder: Path) -> list[Path]:
    """List the files that may be runs.

    Beside a run of ours, its export as operator_benchmark's CSV would pass for a later run, and is left out.
    """
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in (".json", ".csv"))
    files = sorted(path for path in paths if path.is_file() and not path.name.startswith("."))
    tables = {file for file in files if file.suffix.lower() == ".csv"}
    exports = {file for file in tables if operator_benchmark.is_our_export(_bytes_of(file, _HEAD))}
    if exports and any(b'"benchmarks"' in _bytes_of(file) for file in files if file not in tables):
        return [file for file in files if file not in exports]
    return files


def _runs_among(folder: Path, files: Iterable[Path]) -> Iterator[Run]:
    """Yield the runs, passing over the verdicts and exports that often lie beside them. A damaged run is an error."""
    has_run = False
    advice = "Make one with `bagbench run`."
    for file in files:
        try:
            yield read_run(file)
            has_run = True
        except NotARun as refusal:
            advice = f"Passed over {refusal}"
    if not has_run:
        raise InputError(f"{folder}: holds no stored run. {advice}")


def _stored_time(file: Path) -> str:
    """Return the run's `datetime`, or nothing, without parsing the file if that can be avoided."""
    stamps: list[bytes] = re.findall(rb'"datetime":\s*"([^"]+)"', _bytes_of(file))
    if len(stamps) > 1:  # A user's extra_info has the key too, and only parsing tells which is the run's.
        return read_run(file).started
    return stamps[0].decode() if stamps else ""


def _when_made(file: Path) -> datetime:
    """Prefer the time inside the file, since a checkout or a download resets the file's own."""
    with contextlib.suppress(ValueError):
        made = datetime.fromisoformat(_stored_time(file).removesuffix("Z"))
        return made if made.tzinfo else made.replace(tzinfo=timezone.utc)
    return datetime.fromtimestamp(file.stat().st_mtime, timezone.utc)


def _shared_by_shards(run: Run) -> tuple[object, ...]:
    """Return what the shards of one run have in common, and those of another night or side do not."""
    split = (run.shard.count, run.shard.plan) if run.shard else None
    return split, run.sweep, run.side, run.environment.torch, run.environment.torch_commit


def _with_other_shards(folder: Path, newest: Run, files: list[Path]) -> Run:
    assert newest.shard
    plan = str(newest.shard.plan).encode()
    runs = _runs_among(folder, (file for file in files if file == newest.path or plan in _bytes_of(file)))
    shards = [run for run in runs if _shared_by_shards(run) == _shared_by_shards(newest)]
    without_copies = {run.id: run for run in shards}
    try:
        merged, _ = merge_runs(list(without_copies.values()))
    except InputError as error:
        problems = " ".join(str(error).split())
        raise InputError(
            f"{folder}: its newest run is a shard. {problems}. Join the right ones with `bagbench merge`, "
            "and give the file that it writes."
        ) from None
    return replace(merged, path=folder, parts=tuple(run.path for run in shards if run.path))


def read_newest(path: Path) -> Run:
    """Read a file, or a folder's newest run. If that is a shard, merge it with the others of its run."""
    if not path.is_dir():
        return read_run(path)
    files = sorted(candidate_files(path), key=_when_made)  # Ties go by name.
    newest = next(_runs_among(path, reversed(files)))
    return _with_other_shards(path, newest, files) if newest.shard else newest


def read_runs(paths: PathLike | Iterable[PathLike]) -> Iterator[Run]:
    """Read the given files, and every run below the given folders."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    for path in map(Path, paths):
        if path.is_dir():
            yield from _runs_among(path, candidate_files(path))
        else:
            yield read_run(path)
