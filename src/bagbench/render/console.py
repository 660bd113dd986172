"""Renders terminal output, and never takes text from users' files for markup."""

import io
import shutil
import sys
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

_WIDTH = 120  # A choice, for output that goes to a log or a pipe.


def render(parts: Iterable[RenderableType]) -> str:
    """Render in colour if stdout is a terminal. The width is that of COLUMNS, or of the terminal, or else 120."""
    on_terminal = sys.stdout.isatty()
    buffer = io.StringIO()
    width = shutil.get_terminal_size((_WIDTH, 0)).columns
    console = Console(file=buffer, width=width, force_terminal=on_terminal, markup=False, highlight=False, emoji=False)
    for part in parts:
        is_one_line = isinstance(part, str) or (isinstance(part, Text) and bool(part.no_wrap))
        console.print(part, soft_wrap=is_one_line)  # With soft_wrap, rich adds no line breaks.
    text = "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("─", "-").replace("µ", "u").replace("±", "~")
    return text.encode(encoding, "replace").decode(encoding)
