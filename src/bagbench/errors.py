"""The error that users see without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The input or the call is wrong. The message names the cause and the fix."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, and lists them all."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    listing = f"Choose from: {', '.join(choices)}."
    return f"Did you mean '{nearest[0]}'? {listing}" if nearest else listing
