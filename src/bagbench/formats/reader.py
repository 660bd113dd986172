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
# A file over this many bytes is skimmed first, since reading takes twice its size in memory.
_SKIMMED_FROM = 200 * 10**6
_HEAD = 2**16  # This many bytes hold a CSV's header and its first row.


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
        is_json = re.match(r"\s*(\{|\[\s*[\[\]{\"\d])", text)
        run = _from_json(path, text) if is_json else operator_benchmark.to_run(path, text)
    run.path = path
    return run


def candidate_files(folder: Path) -> list[Path]:
    """List the files that may be runs.

    Beside a run of ours, its export as operator_benchmark's CSV would pass for a later run, and is left out.
    """
    found = (file for file in folder.rglob("*") if file.suffix.lower() in (".json", ".csv") and file.is_file())
    files = sorted(file for file in found if not file.name.startswith("."))
    tables = {file for file in files if file.suffix.lower() == ".csv"}
    exports = {file for file in tables if operator_benchmark.is_our_export(_bytes_of(file, _HEAD))}
    if exports and any(b'"benchmarks"' in _bytes_of(file) for file in files if file not in tables):
        return [file for file in files if file not in exports]
    return files


def _runs_among(folder: Path, files: Iterable[Path]) -> Iterator[Run]:
    """Yield the runs, passing over the verdicts and exports that often lie beside them. A damaged run is an error."""
    found = False
    other = ""
    for file in files:
        try:
            yield read_run(file)
            found = True
        except NotARun as refusal:
            other = f"Passed over {refusal}"
    if not found:
        raise InputError(f"{folder}: holds no stored run. {other or 'Make one with `bagbench run`.'}")


def _when_made(file: Path) -> datetime:
    """Prefer the time inside the file, since a checkout or a download resets the file's own."""
    with contextlib.suppress(ValueError):
        stamps = re.findall(rb'"datetime":\s*"([^"]+)"', _bytes_of(file))
        # A user's extra_info may have a `datetime` too, and then only parsing tells which is the run's.
        stamp = stamps[0].decode() if len(stamps) == 1 else read_run(file).started if stamps else ""
        made = datetime.fromisoformat(stamp.removesuffix("Z"))
        return made if made.tzinfo else made.replace(tzinfo=timezone.utc)
    return datetime.fromtimestamp(file.stat().st_mtime, timezone.utc)


def _whole_of(shard: Run) -> tuple[object, ...]:
    """Return what the shards of one run have in common, and those of another night or side do not."""
    split = shard.shard and (shard.shard.count, shard.shard.plan)
    return split, shard.sweep, shard.side, shard.environment.torch, shard.environment.torch_commit


def _with_other_shards(folder: Path, newest: Run, files: list[Path]) -> Run:
    assert newest.shard
    plan = str(newest.shard.plan).encode()
    runs = _runs_among(folder, (file for file in files if file == newest.path or plan in _bytes_of(file)))
    shards = [run for run in runs if _whole_of(run) == _whole_of(newest)]
    try:
        merged = merge_runs(list({run.id: run for run in shards}.values()))[0]  # A copy of a shard counts once.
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
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        yield from _runs_among(path, candidate_files(path)) if path.is_dir() else [read_run(path)]
