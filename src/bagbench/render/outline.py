"""A report is made of headings, sentences and tables, so that the terminal and Markdown say the same thing."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import RenderableType
from rich.text import Text

from bagbench.render.columns import ColumnLayout
from bagbench.render.console import render


@dataclass(frozen=True)
class Heading:
    text: str


class CaseFigure(str):
    """A table's cell that knows its case, so that the page can link to it."""

    case_id: str

    @classmethod
    def of(cls, case_id: str, text: str) -> "CaseFigure":
        figure = cls(text)
        figure.case_id = case_id
        return figure


@dataclass(frozen=True)
class Grid:
    title: str
    labels: Sequence[str]  # The headers of the text columns.
    figures: Sequence[str]  # The headers of the columns of figures, which follow the text.
    rows: Sequence[Sequence[str]]
    # Whether the one text column holds ids. A terminal shows them last and unbroken, so they can be copied.
    has_ids: bool = False


@dataclass(frozen=True)
class BulletList:
    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class CodeBlock:
    title: str
    text: str
    language: str = ""


Part = Heading | Grid | BulletList | CodeBlock | str

_ROWS_UNFOLDED = 10  # A choice: a longer table would push the rest of a pull request's comment off the screen.
_END_OF_FOLD = "</details>"
_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])")  # An underscore inside a word is no markup.
COMMENT_LIMIT = 65_000  # In bytes. GitHub takes 65,536 characters in a comment, and more in a job summary.


def shortened(rows: list[list[str]], most: int | None, total: int = 0) -> list[list[str]]:
    """Keep `most` rows, and count the rest in a last row. `total` is the number of rows, if `rows` is already cut."""
    if most is None:
        return rows
    hidden = max(total, len(rows)) - most
    if hidden <= 0:
        return rows
    blank_cells = [""] * (len(rows[0]) - 1)
    return [*rows[:most], [f"and {hidden:,} more", *blank_cells]]


def shortened_lines(lines: Iterable[str], most: int | None) -> list[str]:
    return [line for (line,) in shortened([[line] for line in lines], most)]


def _printable(text: str) -> str:
    """Clean text from users' files, which must not steer the terminal. A file's own name may not be Unicode."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text).encode(errors="replace").decode()


def _id_lines(grid: Grid) -> Iterator[str]:
    rows = [[*grid.labels, *grid.figures], *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:]
    for name, *figures in rows:
        yield _printable("  ".join([*map(str.rjust, figures, widths), name]))


def terminal_parts(parts: Iterable[Part]) -> Iterator[RenderableType]:
    for part in parts:
        if isinstance(part, Heading):
            yield Text(_printable(part.text), style="bold", no_wrap=True)  # Scripts read the conclusion as one line.
        elif isinstance(part, Grid) and part.has_ids:
            yield from ("", Text(_printable(part.title), style="bold"))
            yield from _id_lines(part)
        elif isinstance(part, Grid):
            labels = list(map(_printable, part.labels))
            figures = list(map(_printable, part.figures))
            rows = [list(map(_printable, row)) for row in part.rows]
            yield from ("", ColumnLayout(_printable(part.title), labels, figures, rows))
        elif isinstance(part, BulletList):
            yield from ("", Text(_printable(part.title), style="bold"))
            yield from (f"  {_printable(item)}" for item in part.items)
        elif isinstance(part, CodeBlock):
            yield from ("", Text(_printable(part.title), style="bold"))
            yield _printable(part.text)
        else:
            yield _printable(part)


def to_terminal(parts: Iterable[Part]) -> str:
    return render(terminal_parts(parts))


def _plain(text: str) -> str:
    """Escape text so that Markdown shows it as it is. A zero-width space keeps @ from mentioning anyone."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(_printable(text).split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")


def _titled(title: str, lines: list[str], rows: int) -> str:
    if rows <= _ROWS_UNFOLDED:
        return "\n".join([f"**{_plain(title)}**", "", *lines])
    summary = html.escape(" ".join(_printable(title).split())).replace("@", "@&#8203;")
    return "\n".join([f"<details><summary>{summary}</summary>", "", *lines, "", _END_OF_FOLD])


def _markdown_block(part: Part) -> str:
    if isinstance(part, Heading):
        return f"## {_plain(part.text)}"
    if isinstance(part, CodeBlock):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", part.text))])
        return f"**{_plain(part.title)}**\n\n{fence}{part.language}\n{_printable(part.text).rstrip()}\n{fence}"
    if isinstance(part, BulletList):
        return _titled(part.title, [f"- {_plain(item)}" for item in part.items], len(part.items))
    if isinstance(part, Grid):
        rule = ["---"] * len(part.labels) + ["--:"] * len(part.figures)
        header = list(map(_plain, [*part.labels, *part.figures]))
        rows = [list(map(_plain, row)) for row in part.rows]
        return _titled(part.title, [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)], len(rows))
    return _plain(part)


def _cut(block: str, room: int) -> str:
    """Keep the whole lines that fit into `room` bytes, and close a fold that they open."""
    fitting = block.encode()[: max(room, 0)].decode(errors="ignore")
    whole_lines = fitting.rpartition("\n")[0]
    if whole_lines.startswith("<details>"):
        return f"{whole_lines}\n\n{_END_OF_FOLD}"
    return whole_lines


def to_markdown(parts: Iterable[Part], limit: int | None = None) -> str:
    """Render Markdown. With a `limit` in bytes, cut off the end, but never inside a row or a block of code."""
    text = ""
    for part in filter(None, parts):
        block = _markdown_block(part)
        if limit and len((text + block).encode()) > limit:
            kept = "" if isinstance(part, CodeBlock) else _cut(block, limit - len(text.encode()))
            return f"{text}{kept}\n\nCut short here, to fit a comment.\n"
        text += f"{block}\n\n"
    return text.removesuffix("\n")
