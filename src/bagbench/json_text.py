"""Parses JSON within stated limits, for both runs and table configurations."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bagbench.errors import InputError

DEEPEST = 100  # This limits the levels of arrays and objects. A stored run has 7.

_CHUNK = 2**18  # This balances numpy's cost per call against the memory that a piece takes.
_QUOTE = ord('"')
_OTHER_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, dtype=np.int8)
_STEPS[list(b"[{")] = 1
_STEPS[list(b"]}")] = -1


def nests_deeper(pieces: Iterable[bytes], deepest: int) -> bool:
    """Count the brackets outside strings, a piece at a time, since a parser would first build all that it meets."""
    depth = 0
    in_string = False
    escape = b""
    for piece in pieces:
        piece = escape + piece
        escape = b""
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"")
            escape = b"\\" * piece.endswith(b"\\")
            piece = piece.replace(b'\\"', b"")
        marks = np.frombuffer(piece.translate(None, _OTHER_BYTES), dtype=np.uint8)
        if not len(marks):
            continue
        # Before the n-th bracket stand n brackets, and the rest are quotes.
        brackets = np.flatnonzero(marks != _QUOTE)
        outside = brackets[(brackets - np.arange(len(brackets))) & 1 == in_string]
        depths = depth + np.cumsum(_STEPS[marks[outside]])
        if depths.max(initial=0) > deepest:
            return True
        depth = int(depths[-1]) if len(depths) else depth
        in_string ^= bool((len(marks) - len(brackets)) & 1)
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
    import orjson  # A worker imports this module, and has no orjson.

    pieces = (text[start : start + _CHUNK].encode(errors="replace") for start in range(0, len(text), _CHUNK))
    _refuse_deep(path, pieces, remedy)
    with contextlib.suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    try:  # This is slower, but it reads NaN, which Python programs write.
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: is truncated or damaged JSON ({error}). {remedy}") from None
