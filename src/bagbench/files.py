"""Reads users' text files, and writes ours so that a reader never sees half of one."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bagbench.errors import InputError
from bagbench.scratch import scratch_file
from bagbench.units import format_bytes

MOST_TEXT_BYTES = 500_000_000  # A choice, which holds a stored run of the largest sweep.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits is taken.
_CHUNK_BYTES = 2**24  # A choice. Smaller reads are slower, and larger ones go further past the limit.


def _read_bytes(path: Path, most_bytes: int) -> bytes:
    """A pipe or a device has no size, so what arrives is counted too."""
    chunks = []
    arrived = 0
    with path.open("rb") as file:
        stated_size = os.fstat(file.fileno()).st_size
        is_too_large = stated_size > most_bytes
        while not is_too_large and (chunk := file.read(stated_size or _CHUNK_BYTES)):
            chunks.append(chunk)
            arrived += len(chunk)
            is_too_large = arrived > most_bytes
    if is_too_large:
        raise InputError(
            f"{path}: is larger than {format_bytes(most_bytes)}, the limit for such a file. "
            "Check the path, or split the file."
        )
    return b"".join(chunks)


def read_text(path: Path, most_bytes: int = MOST_TEXT_BYTES) -> str:
    """Decode UTF-8, UTF-16 with a BOM, or Windows-1252, and turn every line end into LF."""
    from charset_normalizer import from_bytes  # Workers import this module, and lack the library.

    try:
        raw = _read_bytes(path, most_bytes)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    # The library's own ranking, by how much the text looks like a language, garbles short UTF-8 files.
    fitting = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False, steps=1)
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"{path}: is not a text file in UTF-8. Check the path, or save the file as UTF-8.")
    if match.encoding == "cp1252":
        print(
            f"Warning: {path} is not Unicode, and was read as Windows-1252 (cp1252). "
            "If its letters come out wrong, save it as UTF-8.",
            file=sys.stderr,
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def expand_home(name: str) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise InputError(f"{name}: begins with ~, but there is no such user. Write the path in full.") from None


def refuse_undecodable(words: Iterable[object]) -> None:
    """Names end up in stored runs and reports, which are UTF-8 and cannot hold other bytes."""
    for word in map(str, words):
        if any("\udc80" <= letter <= "\udcff" for letter in word):
            shown = os.fsencode(word).decode(errors="backslashreplace")
            raise InputError(f"'{shown}' is not valid UTF-8. Rename the file, or retype the word, in UTF-8.")


def is_stream(path: Path) -> bool:
    """/dev/stdout, /dev/null and named pipes must be written to, never replaced."""
    return path.parent == Path("/dev") or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a part of the path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path}: cannot be written ({cause}). Choose another path.") from None


def _real_file(path: Path) -> Path:
    """Return the file that a symbolic link stands for, and make its folder."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.stat()  # The call fails on a name that is too long, and on a loop of links.
    return target


def ensure_writable(path: Path) -> None:
    """Fail now, not after the measuring. The folder is created, and an existing file is left alone."""
    with _writing(path):
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give the path of a file.")
        if not is_stream(path):
            with scratch_file(_real_file(path)):
                pass


def is_same_file(one: Path, other: Path) -> bool:
    """Tell whether two paths name one file, through a link of either kind or a disk that ignores letter case."""
    try:
        return one.samefile(other) and one.is_file()
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def refuse_overwriting(path: Path, inputs: Iterable[Path | None]) -> None:
    if any(source and is_same_file(source, path) for source in inputs):
        raise InputError(f"{path}: is also an input, and would be lost. Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    with _writing(path):
        target = _real_file(path)
        with scratch_file(target) as scratch:
            yield scratch
            scratch.replace(target)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically. A reader that closes its pipe early has had all that it wants."""
    content = text.encode(errors="replace")  # The name of a file found in a folder may not be Unicode.
    with _writing(path):
        if is_stream(path):
            with suppress(BrokenPipeError):
                path.write_bytes(content)
            return
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
