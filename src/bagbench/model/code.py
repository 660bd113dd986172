"""Records where a user's function is, and never imports it."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from bagbench.errors import InputError, shorten

_REFERENCE = re.compile(r"(?P<source>[^\0]+\.py|[^\W\d]\w*(\.[^\W\d]\w*)*):(?P<attribute>[^\W\d]\w*(\.[^\W\d]\w*)*)")


class CodeError(InputError):
    """A user's code cannot be used at all. The message gives its file and line."""


def names_code(value: object) -> bool:
    """Tell whether a value names a user's function. No built-in operator or implementation has a colon in its name."""
    return isinstance(value, str) and ":" in value


@dataclass(frozen=True)
class Code:
    source: str  # A file's path or a module's name, as the user typed it.
    attribute: str
    folder: str = ""  # The path is relative to this absolute folder, and a module is also looked for in it.

    @classmethod
    def parse(cls, typed: str, folder: str = "") -> "Code":
        if not (match := _REFERENCE.fullmatch(typed.strip())):
            raise InputError(f'"{shorten(typed)}" does not name a function. Write FILE.py:NAME or MODULE:NAME.')
        return cls(match["source"], match["attribute"], folder)

    @property
    def path(self) -> PurePath | None:
        """Return the file's path, or None for a module."""
        return PurePath(self.folder, self.source) if self.source.endswith(".py") else None

    @property
    def name(self) -> str:
        """Return the name that cases and ids use. It has no folder, so it is the same on every machine."""
        return f"{self.path.name if self.path else self.source}:{self.attribute}"

    @property
    def origin(self) -> str:
        """Return a key that tells this function from any other, even from its namesake in another folder."""
        return f"{self.path or PurePath(self.folder, self.source)}:{self.attribute}"
