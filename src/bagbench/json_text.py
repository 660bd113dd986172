"""Parses JSON within stated limits, for both runs and table configurations."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bagbench.errors import InputError

# The limit is a choice: a stored run has 7 levels. The parsers have no such option. They stop at a depth that depends
# on the version of Python, and that is too great for the code that copies a run.
DEEPEST = 100

_CHUNK = 2**18  # A choice. Smaller pieces cost more calls, and larger ones more memory.
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE_BY_BYTE = np.zeros(256, dtype=np.int8)
_DEPTH_CHANGE_BY_BYTE[list(b"[{")] = 1
_DEPTH_CHANGE_BY_BYTE[list(b"]}")] = -1


def _without_escaped_quotes(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Leave only the quotes that begin or end a string. An escape may span two pieces."""
    ends_in_escape = False
    for piece in pieces:
        if ends_in_escape:
            piece = b"\\" + piece
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        ends_in_escape = piece.endswith(b"\\")
        yield piece


def _brackets_outside_strings(pieces: Iterable[bytes]) -> Iterator[bytes]:
    in_string = False
    for piece in _without_escaped_quotes(pieces):
        marks = piece.translate(None, _NEITHER_BRACKET_NOR_QUOTE)
        if in_string:
            marks = b'"' + marks
        # Few strings hold a bracket, so dropping the empty ones leaves little to split.
        between_quotes = marks.replace(b'""', b"").split(b'"')
        in_string = len(between_quotes) % 2 == 0
        yield b"".join(between_quotes[::2])


def nests_deeper(pieces: Iterable[bytes], deepest: int) -> bool:
    """Count the brackets a piece at a time, since a parser would first build all that it meets."""
    depth = 0
    for brackets in filter(None, _brackets_outside_strings(pieces)):
        depths = depth + np.cumsum(_DEPTH_CHANGE_BY_BYTE[np.frombuffer(brackets, dtype=np.uint8)])
        if depths.max() > deepest:
            return True
        depth = int(depths[-1])
    return False


def _refuse_deep(path: Path, pieces: Iterable[bytes], remedy: str) -> None:
    if nests_deeper(pieces, DEEPEST):
        raise InputError(f"{path}: is nested too deeply: the limit for JSON is {DEEPEST} levels. {remedy}")


def refuse_deep_file(path: Path, remedy: str) -> None:
    """Check the nesting on disk, for a file so large that holding its bytes and text would make a refusal costly."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        _refuse_deep(path, iter(lambda: file.read(_CHUNK), b""), remedy)


def parse_json(path: Path, text: str, remedy: str) -> Any:
    """Parse the text. `remedy` is the sentence that tells how to get a sound file."""
    import msgspec  # A worker imports this module, and has no msgspec.

    pieces = (text[start : start + _CHUNK].encode(errors="replace") for start in range(0, len(text), _CHUNK))
    _refuse_deep(path, pieces, remedy)
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    try:  # Python's parser is slower, but reads NaN, which Python programs write.
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: is truncated or damaged JSON ({error}). {remedy}") from None
