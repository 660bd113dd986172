"""Reading users' text files, and writing ours so that a reader never sees half of one."""

import codecs
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bagbench.errors import InputError


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 with a BOM, or Windows-1252, and turn every line end into LF."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    raise InputError(f"{path}: is not a text file. Check the path, or save the file as UTF-8.")


def is_stream(path: Path) -> bool:
    """/dev/stdout, /dev/null and named pipes must be written to, never replaced."""
    return path.parent == Path("/dev") or (path.exists() and not path.is_file() and not path.is_dir())


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def _unwritable(path: Path, error: OSError) -> InputError:
    cause = "a part of the path is a file" if isinstance(error, FileExistsError) else error.strerror
    return InputError(f"{path}: cannot be written ({cause}). Choose another path.")


def ensure_writable(path: Path) -> None:
    """Fail now, not after the measuring. Creates the folder, and leaves an existing file alone."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give the path of a file.")
        if not is_stream(path):
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch = _scratch_beside(target)
            scratch.touch()
            scratch.unlink()
    except OSError as error:
        raise _unwritable(path, error) from None


def refuse_overwriting(path: Path, inputs: Iterable[Path | None]) -> None:
    if any(source and source.resolve() == path.resolve() for source in inputs):
        raise InputError(f"{path}: is also an input, and would be lost. Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    target = path.resolve()
    scratch = _scratch_beside(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically."""
    if is_stream(path):
        path.write_text(text, encoding="utf-8")
        return
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
