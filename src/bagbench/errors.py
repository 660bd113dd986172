"""Defines the error that users see without a traceback, and explains any other to them."""

import difflib
import errno
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Exit statuses, as docs/limits.md states them.
WRONG_INPUT = 2
BROKE = 3

TRACEBACK_VARIABLE = "BAGBENCH_TRACEBACK"
BROKE_PREFIX = "bagbench itself broke"

# The system gives these errors for a path or a disk that the user chose.
_ABOUT_A_PATH = {
    errno.ENAMETOOLONG,
    errno.ELOOP,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EACCES,
    errno.EROFS,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
}
_LONGEST_CAUSE = 300  # A choice of how many characters of an error's text are shown.


class InputError(ValueError):
    """The input or the call is wrong. The message names the cause and the fix."""


@contextmanager
def errors_at(place: str | Callable[[], str]) -> Iterator[None]:
    """Begin the message of an InputError with its place. A place that is costly to find is given as a function."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place() if callable(place) else place}: {error}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, and lists them all."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    listing = f"Choose from: {', '.join(choices)}."
    return f"Did you mean '{nearest[0]}'? {listing}" if nearest else listing


def shorten(text: str, most: int = 80) -> str:
    """Cut a quotation so that a message stays one readable line."""
    line = " ".join(text.splitlines())
    return line if len(line) <= most else f"{line[: most - 3]}..."


def explain_failure(error: Exception) -> tuple[str, int]:
    """Return the message and the exit status. The status is never 1, which would pass for a regression."""
    if os.environ.get(TRACEBACK_VARIABLE, "0") not in ("", "0"):
        traceback.print_exception(error)
    if isinstance(error, InputError):
        return str(error), WRONG_INPUT
    if isinstance(error, OSError) and error.errno in _ABOUT_A_PATH:
        name = f"{error.filename}: " if error.filename else ""
        return f"{name}{error.strerror}. Check the path, its permissions and the space on its disk.", WRONG_INPUT
    frames = traceback.extract_tb(error.__traceback__)
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    cause = shorten(f"{type(error).__name__}{place}: {error}".rstrip(": ."), _LONGEST_CAUSE)
    return f"{BROKE_PREFIX}, so there is no answer: {cause}. {TRACEBACK_VARIABLE}=1 shows the traceback.", BROKE
