"""TOML as people type it, and errors that point at a line."""

import re
import sys
from pathlib import Path
from typing import Any

from bagbench.errors import InputError
from bagbench.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_STRING_COMMENT_OR_BOOLEAN = re.compile(r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*|\b((?i:true|false))\b""")


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = _STRING_COMMENT_OR_BOOLEAN.sub(lambda match: match[0].lower() if match[1] else match[0], read_text(path))
        self._lines = text.split("\n")
        try:
            self.content: dict[str, Any] = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            quoted = f"\n    {self._lines[int(line[1]) - 1].strip()[:200]}" if line else ""
            raise InputError(
                f"{path}: is not valid TOML: {error}{quoted}\n"
                'Write each key once, as key = value, with text in straight quotes and lists closed: mode = ["sum"].'
            ) from None

    def place(self, table: str, index: int, key: str | None = None) -> str:
        """`file:line: [[table]] n, key`, with the line left out where it cannot be told."""
        header = re.compile(rf"\s*\[\[\s*{table}\s*\]\]")
        starts = [number for number, line in enumerate(self._lines) if header.match(line)]
        where = str(self.path)
        if index < len(starts):
            end = starts[index + 1] if index + 1 < len(starts) else len(self._lines)
            assignment = re.compile(rf"""\s*["']?{re.escape(key or "")}["']?\s*=""")
            lines = (number for number in range(starts[index], end) if assignment.match(self._lines[number]))
            where += f":{next(lines, starts[index]) + 1}"
        return f"{where}: [[{table}]] {index + 1}" + (f", {key}" if key else "")
