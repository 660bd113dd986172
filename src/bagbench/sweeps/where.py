"""Reads words such as `phase=backward threads=1,2` into the values that they allow for each axis."""

import re
from collections.abc import Collection
from contextlib import suppress

from bagbench.errors import InputError, errors_at, suggest
from bagbench.model import values
from bagbench.model.axis import COMMON_AXES
from bagbench.model.code import Code, names_code
from bagbench.model.suite import built_in, known_axes
from bagbench.model.values import Reader, Value
from bagbench.sweeps.user_code import or_code, reader_of

_EXAMPLE = "phase=backward threads=1,2"
_ITEM = re.compile(r"\[[^\[\]]*\]|[^,]+")
_NUMBER = re.compile(r"[-+]?[0-9.][0-9_.]*(e[-+]?[0-9]+)?", re.IGNORECASE)
# Digits such as 1,000, in which a comma cannot separate two values, since no number begins with a zero.
_THOUSANDS = re.compile(r"(?<![0-9._])[0-9]{1,3}(,[0-9]{3})*?,0[0-9]{2}(,[0-9]{3})*(?![0-9._])")
# An id shows a long list, and the ids that came from a file, as a digest.
_DIGEST = re.compile(r"\[[0-9]+x[0-9a-f]{8}\]|[a-z]+:[0-9a-f]{12}")


def _literal(text: str) -> object:
    """Return what TOML would make of the text, except that a word needs no quotes."""
    if re.fullmatch(r"\[[^\[\]]+\]", text):
        return [_literal(entry) for entry in re.split(r",|(?<![eE])\+", text[1:-1])]
    if not _NUMBER.fullmatch(text):
        return text
    try:
        return values.TypedFloat(text) if re.search("[.eE]", text) else int(text)
    except ValueError:
        values.refuse_thousands_dots(text)
        return text


def read_typed(reader: Reader, text: str) -> Value:
    """Read a value from the command line, where text that looks like a number needs no quotes either."""
    return reader(text if reader is values.text else _literal(text))


def _built_in_value(axis: str, text: str) -> Value:
    """Read the text as the first operator does whose axis of this name takes it."""
    owners = [benchmark for benchmark in built_in().values() if axis in benchmark.axes]
    is_op = not owners
    readers = [or_code(values.one_of(*built_in()))] if is_op else [reader_of(owner.axes[axis]) for owner in owners]
    takes_code = is_op or owners[0].axes[axis].takes_code
    errors = []
    for reader in readers:
        try:
            value = read_typed(reader, text)
        except InputError as error:
            errors.append(error)
            continue
        if takes_code and isinstance(value, str) and names_code(value):
            return Code.parse(value).name
        if owners and owners[0].input_files.names_a_file(axis, value):
            raise InputError("a case knows its file by a digest. Copy that from an id, which `bagbench list` shows.")
        return value
    raise errors[0]


def _readings(axis: str, text: str, is_users_own: bool) -> list[Value]:
    """List what the text may stand for. The type of a user's axis is not known here, so it gets every reading."""
    if _DIGEST.fullmatch(text):
        return [text]
    if not is_users_own:
        return [_built_in_value(axis, text)]
    readings: list[Value] = [text]
    for reader in (values.boolean, values.number):
        with suppress(InputError):
            readings.append(read_typed(reader, text))
    if axis in known_axes():
        with suppress(InputError):
            readings.append(_built_in_value(axis, text))
    return readings


def split_values(text: str) -> list[str]:
    if text.startswith("[[") and text.endswith("]]"):  # A sweep file spells lists in this way.
        text = text[1:-1]
    if grouped := _THOUSANDS.search(text):
        raise InputError(
            f"{grouped[0]} is ambiguous, because a comma separates values. "
            f"For one number, write {grouped[0].replace(',', '_')}."
        )
    if not (items := _ITEM.findall(text)):
        raise InputError("has no value. Write one after the = sign.")
    return items


def _words(text: str) -> list[str]:
    unquoted = re.sub("[\"']", "", text)
    single_spaced = " ".join(unquoted.split())
    closed_up = re.sub(" ?([=,]) ?", r"\1", single_spaced).replace("[ ", "[").replace(" ]", "]")
    return closed_up.split()


def read_where(text: str, users_axes: Collection[str] = ()) -> dict[str, list[Value]]:
    """Return the values that each named axis may have. Quotes, and spaces beside = or a comma, mean nothing.

    `users_axes` belong to users' benchmarks. So may any axis, if the words name such a benchmark as `op`.
    """
    words = _words(text)
    if not words:
        raise InputError(f"names no axis. Write AXIS=VALUE words, as in '{_EXAMPLE}'.")
    allowed: dict[str, list[Value]] = {}
    names_users_op = any(word.lower().startswith("op=") and names_code(word) for word in words)
    known = ["op", *known_axes(), *(axis for axis in users_axes if axis not in known_axes())]
    for word in words:
        name, _, typed = word.partition("=")
        keeps_letter_case = name in users_axes or (names_users_op and name.lower() not in known)
        axis = name if keeps_letter_case else name.lower()
        is_users_own = (axis in users_axes or names_users_op) and axis not in ("op", *COMMON_AXES)
        if word.count("=") != 1 or not axis.isidentifier():
            raise InputError(
                f"'{word}' is not AXIS=VALUE. Separate such words by spaces, as in '{_EXAMPLE}'. All of them must hold."
            )
        if axis not in known and not is_users_own:
            raise InputError(
                f"there is no axis '{name}'. {suggest(name, known)} "
                "For an axis of your own benchmark, add op=FILE.py:NAME."
            )
        if axis in allowed:
            raise InputError(f"{axis} is named twice. For either of two values, write {axis}=A,B.")
        with errors_at(axis):
            allowed[axis] = [value for item in split_values(typed) for value in _readings(axis, item, is_users_own)]
    return allowed
