"""Tables that fit any terminal without losing a digit or a column."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

_GAP = 2  # The spaces between two columns.
_LONGEST_WORD = 30  # A choice: a longer word is a name, not a figure, and may be folded.


def _least_width(cells: Sequence[str]) -> int:
    return min(max((cell_len(word) for cell in cells for word in cell.split()), default=0), _LONGEST_WORD)


def _packed(items: Sequence[str], width: int) -> Iterator[str]:
    """Yield indented lines that are broken only between items."""
    line = ""
    for item in items:
        if line and cell_len(line) + _GAP + cell_len(item) > width:
            yield line
            line = ""
        line += " " * _GAP + item
    yield line


@dataclass(frozen=True)
class ColumnLayout:
    """A table has labels, which may wrap between words, and then figures, which may not.

    Where that is too wide, the labels share one column. Where even that is, each row becomes a paragraph.
    """

    title: str
    labels: Sequence[str]
    figures: Sequence[str]
    rows: Sequence[Sequence[str]]
    sizes: Collection[str] = ()  # The labels whose cells are numbers.

    def _with_one_label(self) -> "ColumnLayout":
        def joined(row: Sequence[str]) -> str:
            named = zip(self.labels, row, strict=False)
            return " ".join(f"{name}:{cell}" if name in self.sizes else cell for name, cell in named if cell)

        header = ", ".join(name for name in self.labels if name not in self.sizes)
        rows = [[joined(row), *row[len(self.labels) :]] for row in self.rows]
        return ColumnLayout(self.title, [header], self.figures, rows)

    def _widths(self, available: int) -> list[int] | None:
        """Narrow the widest label columns until the table fits. Return None if it cannot."""
        columns = list(zip([*self.labels, *self.figures], *self.rows, strict=True))
        widths = [max(map(cell_len, cells)) for cells in columns]
        least = [*map(_least_width, columns[: len(self.labels)]), *widths[len(self.labels) :]]
        available -= _GAP * (len(columns) - 1)
        if sum(least) > available:
            return None
        widths = [min(width, available) for width in widths]
        while sum(widths) > available:
            shrinkable = [column for column, width in enumerate(widths) if width > least[column]]
            widest = max(shrinkable, key=lambda column: widths[column])
            widths[widest] -= 1
        return widths

    def _table(self, console: Console, widths: Sequence[int]) -> Table:
        def wrapped(row: Sequence[str]) -> list[Text]:
            return [
                Text(cell) if cell_len(cell) <= width else _folded(console, cell, width)
                for cell, width in zip(row, widths, strict=True)
            ]

        headers = wrapped([*self.labels, *self.figures])
        columns = [Column(header, justify="right", no_wrap=True) for header in headers]
        for name, column in zip(self.labels, columns, strict=False):
            if name not in self.sizes:
                column.justify = "left"
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        for row in self.rows:
            table.add_row(*wrapped(row))
        return table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.title:
            yield Text(self.title, style="bold")
        narrow = self._with_one_label()
        for layout in (self, narrow):
            if widths := layout._widths(options.max_width):
                yield layout._table(console, widths)
                return
        for label, *figures in narrow.rows:
            yield Text(f"{self.labels[0]}: {label}" if len(self.labels) == 1 else label, overflow="fold")
            named = [f"{name}: {cell}" for name, cell in zip(self.figures, figures, strict=True) if cell]
            yield from (Text(line, overflow="fold") for line in _packed(named, options.max_width))


def _folded(console: Console, cell: str, width: int) -> Text:
    return Text("\n".join(line.plain.rstrip() for line in Text(cell).wrap(console, width, overflow="fold")))
