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
# A number with separators of thousands, as in 1.000.000 or 1,000.
_GROUPED_NUMBER = re.compile(
    r"(?<![\w.])[1-9][0-9]{0,2}(?:(?:\.[0-9]{3}){2,5}|(?:,[0-9]{3}){0,4},0[0-9]{2}(?:,[0-9]{3}){0,4})(?![\w.])"
)


def _tidied(piece: str) -> str:
    """Outside strings, Python's True and the no-break spaces of a web page mean what they look like."""
    return _BOOLEAN.sub(lambda match: match[0].lower(), piece).replace("\xa0", " ")


def _tidied_and_bare(typed: str) -> tuple[str, str]:
    """Return the text to parse, and the same lines with each string and comment cut down to one quote."""
    tidied = []
    bare = []
    for number, piece in enumerate(_STRING_OR_COMMENT.split(typed)):
        is_string_or_comment = number % 2 == 1
        if is_string_or_comment:
            tidied.append(piece)
            bare.append('"' + "\n" * piece.count("\n"))
        else:
            tidied.append(_tidied(piece))
            bare.append(tidied[-1])
    return "".join(tidied), "".join(bare)


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.title = str(path)
        text, bare_text = _tidied_and_bare(read_text(path, MOST_TOML_BYTES))
        self._lines = text.split("\n")
        self._bare_lines = bare_text.split("\n")
        self._header_lines: dict[str, list[int]] = defaultdict(list)  # The lines of each [[table]], counted from 0.
        for number, line in enumerate(self._bare_lines):
            if header := _HEADER.match(line):
                self._header_lines[header[1]].append(number)
        self._check_limits()
        try:
            self.content: dict[str, Any] = tomllib.loads(text, parse_float=values.TypedFloat)
        except ValueError as error:
            raise self._invalid(error) from None

    def _check_limits(self) -> None:
        """Python's parser has no limits of its own: it runs out of memory or of stack, and names no line."""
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
        if at_line := re.search(r"at line (\d+)", str(error)):
            index = int(at_line[1]) - 1
            quoted = f", in `{shorten(self._lines[index].strip())}`"
            if grouped := _GROUPED_NUMBER.search(self._bare_lines[index]):
                fix = f"{grouped[0]} is ambiguous. If it has thousands, write {re.sub('[.,]', '_', grouped[0])}."
        return InputError(f"{self.path}: is not valid TOML: {shorten(str(error), 200)}{quoted}. {fix}")

    def _line_of(self, table: str, index: int, key: str | None) -> int | None:
        """Return the number of the key's line, or else of its table's header. An inline table has no header."""
        bounds = [*self._header_lines[table], len(self._lines)]
        if index + 1 >= len(bounds):
            return None
        for number in range(bounds[index], bounds[index + 1]):
            name, _, _ = self._lines[number].partition("=")
            if name.strip(" \t\"'") == key:
                return number + 1
        return bounds[index] + 1

    def place(self, table: str, index: int, key: str | None = None) -> str:
        """Return `file:line: [[table]] n, key`, with the line left out where it cannot be told."""
        line = self._line_of(table, index, key)
        location = f"{self.path}:{line}" if line else str(self.path)
        block = f"{location}: [[{table}]] {index + 1}"
        return f"{block}, {shorten(key)}" if key else block
