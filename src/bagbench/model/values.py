"""Each reader here returns the one canonical spelling of an axis value, or says what it expected."""

import re
from collections.abc import Callable

from bagbench.errors import InputError, shorten, suggest

Value = bool | int | float | str | tuple[float | str, ...] | None
Reader = Callable[[object], Value]

LARGEST_COUNT = 2**53


class TypedFloat(float):
    """A number that remembers its spelling, because 100.000 may not be meant as 100."""

    def __init__(self, typed: str) -> None:
        self.typed = typed


def refuse_thousands_dots(typed: str) -> None:
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+", typed):
        raise InputError(
            f"{typed} is ambiguous, because a dot can be a decimal point or separate thousands. "
            f"For thousands, write {typed.replace('.', '_')}. Otherwise write a whole number without a dot."
        )


def show(raw: object) -> str:
    """Spell a value as TOML does."""
    if isinstance(raw, bool):
        return str(raw).lower()
    try:
        return f'"{shorten(raw)}"' if isinstance(raw, str) else shorten(str(raw))
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "The value"


def word_of(raw: object) -> str | None:
    return raw.strip().lower() if isinstance(raw, str) else None


def wrong(raw: object, expected: str) -> InputError:
    return InputError(f"{show(raw)} is not {expected}.")


def whole_number(least: int, most: int = LARGEST_COUNT) -> Callable[[object], int]:
    def read(raw: object) -> int:
        if isinstance(raw, TypedFloat):
            refuse_thousands_dots(raw.typed)
        if isinstance(raw, bool) or not isinstance(raw, int | float) or raw % 1 != 0:
            raise wrong(raw, "a whole number. Write one without quotes, such as 64, 10_000 or 1e6")
        if not least <= raw <= most:
            bound = f"at least {least:,}" if raw < least else f"at most {most:,}"
            raise InputError(f"{show(raw)} is out of range. It must be {bound}.")
        return int(raw)

    return read


def boolean(raw: object) -> bool:
    if isinstance(raw, bool):
        return raw
    if word_of(raw) in ("true", "false"):
        return word_of(raw) == "true"
    raise wrong(raw, "true or false")


def one_of(*choices: str) -> Callable[[object], str]:
    def read(raw: object) -> str:
        word = word_of(raw)
        if word is None or word not in choices:
            raise InputError(f"{show(raw)} is not a known value. {suggest(word or '', choices)}")
        return word

    return read


def share(raw: object) -> float:
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not 0 <= raw < 1:
        raise wrong(raw, "a share from 0 up to, but not including, 1. Write one without quotes, such as 0.25")
    return abs(float(raw))


def or_word(word: str, reader: Reader) -> Reader:
    """TOML has no null, so a word such as "none" or "auto" stands for it."""

    def read(raw: object) -> Value:
        if raw is None or word_of(raw) == word:
            return None
        try:
            return reader(raw)
        except InputError as error:
            raise InputError(f'{error} "{word}" is also allowed.') from None

    return read


def device(raw: object) -> str:
    match = re.fullmatch(r"cuda:([0-9]{1,3})", word_of(raw) or "")
    if not match:
        return one_of("cpu", "cuda")(raw)
    return f"cuda:{int(match[1])}" if int(match[1]) else "cuda"


def number(raw: object) -> float:
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not abs(raw) < 1e308:
        raise wrong(raw, "a finite number. Write one without quotes, such as 0.25")
    return float(raw) + 0.0  # The sum turns a negative zero into the plain one.


def text(raw: object) -> str:
    if not isinstance(raw, str):
        raise wrong(raw, "text. Write it in quotes")
    return raw
