"""A sweep of one block can be typed as words, such as `op=NAME threads=1,2`, in place of a file."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bagbench.errors import InputError, errors_at, shorten
from bagbench.sweeps.where import split_values

_FORM = "Write OP AXIS=VALUE[,VALUE]..., with no space inside a word."


class Typed(str):
    """A value from the command line. Only its axis can tell whether it is a number or a text."""


def are_words(source: str) -> bool:
    return source.startswith("op=")


def _quoted(word: str) -> str:
    axis, sign, text = word.partition("=")
    return "".join(shlex.quote(part) if re.search(r"""[\s'"\\]""", part) else part for part in (axis, sign, text))


def source_of(words: Sequence[str]) -> str:
    """Join the words into one text that --sweep also takes, so that a stored run can tell how to repeat it."""
    named = list(words)
    if "=" not in named[0]:
        named[0] = f"op={named[0]}"
    op_word = next((word for word in named if word.lower().startswith("op=")), None)
    if op_word is None:
        raise InputError(f"'{shorten(' '.join(words), 200)}' names no operator. {_FORM}")
    named.remove(op_word)
    _, _, op = op_word.partition("=")
    return " ".join(map(_quoted, [f"op={op}", *named]))


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _spelled(value: Any) -> str:
    if _is_list(value):
        return f"[{','.join(map(_spelled, value))}]"
    if not isinstance(value, str | os.PathLike):
        return str(value).lower()
    if "," in str(value):
        raise InputError(f"'{shorten(str(value))}' holds a comma, which separates values. Put it in a sweep file.")
    return str(value)


def words_of(axes: Mapping[str, Any]) -> list[str]:
    """Spell Python's values as words. A list, a range or an array is swept."""
    swept = {axis: value if _is_list(value) else [value] for axis, value in axes.items()}
    return [f"{axis}={','.join(map(_spelled, values))}" for axis, values in swept.items()]


class Words:
    """Typed words offer what a TomlFile does, so that both are checked in the same way."""

    def __init__(self, source: str) -> None:
        self.title = f"'{shorten(source, 200)}'"
        block: dict[str, list[Typed]] = {}
        try:
            words = shlex.split(source)
        except ValueError as error:
            raise InputError(f"{self.title}: {error}. {_FORM}") from None
        for word in words:
            axis, sign, text = word.partition("=")
            if not sign or not axis.isidentifier():
                raise InputError(f"'{shorten(word)}' is not AXIS=VALUE. {_FORM}")
            if axis in block:
                raise InputError(f"{axis} is named twice. To sweep two values, write {axis}=A,B.")
            with errors_at(axis):
                block[axis] = list(map(Typed, split_values(text)))
        self.content: dict[str, Any] = {"sweep": [block]}

    def place(self, table: str, index: int, key: str | None = None) -> str:
        return shorten(key) if key else self.title
