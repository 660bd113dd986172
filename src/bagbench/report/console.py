"""Terminal output that treats text from users' files as text."""

import io
import shutil
import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

WIDTH = 120


def table(title: str, left: Iterable[str], right: Iterable[str] = ()) -> Table:
    """Text columns, which may wrap, then figures, which may not."""
    columns = [Column(name, overflow="fold") for name in left]
    columns += [Column(name, justify="right", no_wrap=True) for name in right]
    return Table(
        *columns, title=title or None, title_justify="left", title_style="bold", min_width=min(len(title), WIDTH),
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True,
    )  # fmt: skip


def render(parts: Iterable[RenderableType]) -> str:
    """With colour and at the terminal's width if stdout is one, else plain at 120 columns."""
    on_terminal = sys.stdout.isatty()
    buffer = io.StringIO()
    width = shutil.get_terminal_size().columns if on_terminal else WIDTH
    console = Console(file=buffer, width=width, force_terminal=on_terminal, markup=False, highlight=False, emoji=False)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))
    text = "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("─", "-").replace("µ", "u").replace("±", "~").encode(encoding, "replace").decode(encoding)
    return text
