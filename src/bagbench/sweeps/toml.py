"""Reads TOML as people type it, and gives errors that point at a line."""

import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from bagbench.errors import InputError, shorten
from bagbench.files import read_text
from bagbench.limits import DEEPEST_TOML, MOST_KEY_PARTS, MOST_TOML_BYTES
from bagbench.model import values

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Every closing quote is optional, so that a string left open costs no backtracking.
_STRING_OR_COMMENT = re.compile(
    r'''("""(?:[^"\\]+|\\[\s\S]|"(?!""))*"{0,5}'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}"""
    r"""|"(?:[^"\\\n]+|\\.)*"?|'[^'\n]*'?|#.*)"""
)
_BOOLEAN = re.compile(r"\b(?:true|false)\b", re.IGNORECASE)
_LONG_KEY = re.compile(rf"(?:\.[^.,=\n]*){{{MOST_KEY_PARTS}}}")
_HEADER = re.compile(r"\s*\[\[\s*(\w+)\s*\]\]")
_GROUPED_NUMBER = re.compile(
    r"(?<![\w.])[1-9][0-9]{0,2}(?:(?:\.[0-9]{3}){2,5}|(?:,[0-9]{3}){0,4},0[0-9]{2}(?:,[0-9]{3}){0,4})(?![\w.])"
)


def _tidied(piece: str) -> str:
    """Outside strings, Python's True and the no-break spaces of a web page mean what they look like."""
    return _BOOLEAN.sub(lambda match: match[0].lower(), piece).replace("\xa0", " ")


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.title = str(path)
        pieces = _STRING_OR_COMMENT.split(read_text(path, MOST_TOML_BYTES))
        pieces[::2] = map(_tidied, pieces[::2])
        text = "".join(pieces)
        pieces[1::2] = ['"' + "\n" * piece.count("\n") for piece in pieces[1::2]]
        # The lines are kept twice: as typed, and without the content of their strings and comments.
        self._lines = text.split("\n")
        self._bare_lines = "".join(pieces).split("\n")
        self._starts: dict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(self._bare_lines):
            if header := _HEADER.match(line):
                self._starts[header[1]].append(number)
        self._check_limits()
        try:
            self.content: dict[str, Any] = tomllib.loads(text, parse_float=values.TypedFloat)
        except ValueError as error:
            raise self._invalid(error) from None

    def _check_limits(self) -> None:
        depth = 0
        for number, line in enumerate(self._bare_lines, 1):
            if _LONG_KEY.search(line):
                raise InputError(
                    f"{self.path}:{number}: a dotted key has more than {MOST_KEY_PARTS} parts, which is the limit. "
                    "Write plain keys, put text in quotes, and group digits with _, as in rows = 10_000."
                )
            for bracket in re.findall(r"[\[\]{}]", line):
                depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
                if depth > DEEPEST_TOML:
                    raise InputError(
                        f"{self.path}:{number}: brackets are nested more than {DEEPEST_TOML} deep, which is the limit. "
                        "Close each list. A value needs at most two, as in rows = [[10, 20]]."
                    )

    def _invalid(self, error: ValueError) -> InputError:
        quoted = ""
        fix = 'Write each key once, as key = value, with text in straight quotes and lists closed: mode = ["sum"].'
        if line := re.search(r"at line (\d+)", str(error)):
            quoted = f", in `{shorten(self._lines[int(line[1]) - 1].strip())}`"
            if grouped := _GROUPED_NUMBER.search(self._bare_lines[int(line[1]) - 1]):
                fix = f"{grouped[0]} is ambiguous. If it has thousands, write {re.sub('[.,]', '_', grouped[0])}."
        return InputError(f"{self.path}: is not valid TOML: {shorten(str(error), 200)}{quoted}. {fix}")

    def place(self, table: str, index: int, key: str | None = None) -> str:
        """Return `file:line: [[table]] n, key`, with the line left out where it cannot be told."""
        starts = self._starts[table]
        where = str(self.path)
        if index < len(starts):
            end = starts[index + 1] if index + 1 < len(starts) else len(self._lines)
            assigned = ((number, self._lines[number].partition("=")[0]) for number in range(starts[index], end))
            lines = (number for number, name in assigned if name.strip(" \t\"'") == key)
            where += f":{next(lines, starts[index]) + 1}"
        return f"{where}: [[{table}]] {index + 1}" + (f", {shorten(key)}" if key else "")
