"""Reads the CSV files of PyTorch's operator_benchmark, even after a spreadsheet has saved them again."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from bagbench.errors import InputError
from bagbench.formats import operator_cases
from bagbench.formats.operator_cases import ListedCase, checked_time, full_name
from bagbench.formats.other_kinds import csv_kind, not_a_run
from bagbench.model.run import NotARun, Run

LARGEST_CSV = 16 * 10**6  # A choice, in bytes, which holds about 100,000 cases.

_HEADER_WITHIN = 2**16  # A choice of how many characters are searched for the header.
_MODULE = "benchmarking module name"
_NAME = "case name"
_BACKWARD = "run_backward"
_TIME = "execution time"
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Both 1,234 and 1.234 can mean a thousand or so, or just over one.
_OTHER_GROUPING_MARKS = "' \u00a0\u202f\u2019"  # Apostrophes and spaces separate thousands in some locales.


class _CsvRow(NamedTuple):
    line: int
    cells: dict[str, str]  # The keys are the header's names, in lower case.

    @property
    def time(self) -> str:
        return self.cells[_TIME]


def too_large(path: Path, start: bytes) -> InputError:
    """Return the error for an oversized CSV.

    A large table of another kind may lie beside runs, and must not stop their folder from being read.
    """
    message = (
        f"{path}: is too large: the limit for CSV is {LARGEST_CSV // 10**6} MB. Check the path, or split it into runs."
    )
    has_time_column = _TIME.encode() in start.replace(b"\0", b"").lower()  # UTF-16 has a zero beside each letter.
    return InputError(message) if has_time_column else NotARun(message)


def _column_name(cell: str) -> str:
    return " ".join(cell.strip('" \ufeff').lower().split())


def _table(path: Path, text: str) -> tuple[str, list[_CsvRow]]:
    """Return the delimiter and the rows. Whatever stands above the header is a title."""
    for header_index, line in enumerate(text[:_HEADER_WITHIN].split("\n")):
        for delimiter in ",;\t|":
            header = [_column_name(cell) for cell in line.split(delimiter)]
            if kind := csv_kind(header):
                raise not_a_run(path, kind)
            if _NAME in header and _TIME in header:
                if len(text) > LARGEST_CSV:
                    raise too_large(path, line.encode())
                return delimiter, _rows(path, text.split("\n"), header_index, header, delimiter)
    raise NotARun(
        f"{path}: is neither a JSON run nor operator_benchmark's CSV, which has the columns 'Case Name' and "
        "'Execution Time'. Check the path."
    )


def _records(path: Path, lines: list[str], header_index: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each record below the header."""
    header_line = header_index + 1
    reader = csv.reader(io.StringIO("\n".join(lines[header_line:])), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(header_line + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}: is damaged CSV ({error}). Copy it again.") from None


def _rows(path: Path, lines: list[str], header_index: int, header: list[str], delimiter: str) -> list[_CsvRow]:
    width = max(number for number, name in enumerate(header, 1) if name)
    unended_line = len(lines)  # A record on this line has no line end, so the file may have been cut there.
    rows = []
    for line, cells in _records(path, lines, header_index, delimiter):
        by_column = dict(zip(header, cells, strict=False))
        repeats_header = by_column.get(_NAME, "").lower() == _NAME
        if not any(cells) or repeats_header:
            continue
        is_cut_off = len(cells) < width and line == unended_line
        if is_cut_off or not by_column.get(_NAME) or _TIME not in by_column:
            raise InputError(
                f"{path}:{line}: the row is truncated, or is no case. Copy the file again, or remove the row."
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}:{line}: has more cells than the header. Put quotes around cells with '{delimiter}'."
            )
        rows.append(_CsvRow(line, by_column))
    if not rows:
        raise InputError(f"{path}: has a header and no case. Copy it again, or repeat the run.")
    last = rows[-1]
    ends_in_a_time = last.line == unended_line and header[-1] == _TIME
    lacks_its_decimals = last.time.rstrip(".,").isdigit() and not rows[0].time.isdigit()
    if ends_in_a_time and lacks_its_decimals:
        raise InputError(f"{path}:{last.line}: looks truncated inside its last time. If it is whole, add a line end.")
    return rows


def _decimal_mark(path: Path, delimiter: str, rows: list[_CsvRow]) -> str:
    """Choose one decimal mark for the whole file, from the times that can be read in only one way."""
    marked_rows = [row for row in rows if "." in row.time or "," in row.time]
    if not marked_rows:
        return "."
    clear_row_by_mark: dict[str, _CsvRow] = {}
    for row in marked_rows:
        if not _GROUPED.fullmatch(row.time):
            last_mark = re.findall("[.,]", row.time)[-1]
            clear_row_by_mark[last_mark] = row
    if len(clear_row_by_mark) == 1:
        return next(iter(clear_row_by_mark))
    is_as_first_written = delimiter == "," and not any("," in row.time for row in marked_rows)
    if is_as_first_written:
        return "."
    unclear = clear_row_by_mark.get(",", marked_rows[0])
    raise InputError(
        f"{path}:{unclear.line}: cannot tell the decimal mark of '{unclear.time}'. Save it with decimal points only."
    )


def _seconds(path: Path, row: _CsvRow, decimal_mark: str) -> float:
    grouping_mark = "." if decimal_mark == "," else ","
    before_three_digits = rf"[{grouping_mark}{_OTHER_GROUPING_MARKS}](?=\d{{3}}(\D|$))"
    try:
        microseconds = float(re.sub(before_three_digits, "", row.time).replace(decimal_mark, "."))
    except ValueError:
        raise InputError(
            f"{path}:{row.line}: the time '{row.time}' is not a number. Correct or remove the row."
        ) from None
    return checked_time(path, f"line {row.line}", microseconds) * 1e-6


def is_our_export(start: bytes) -> bool:
    """Recognise our own export. operator_benchmark always fills in the peak memory, and never uses our tag."""
    return bool(re.match(rb"Benchmarking Framework,.*\n.*(,bagbench,\w*,[^,\n]*,[^,\n]*|,),[^,\n]*\n", start))


def to_run(path: Path, text: str) -> Run:
    delimiter, rows = _table(path, text)
    decimal_mark = _decimal_mark(path, delimiter, rows)
    listings = []
    for row in rows:
        is_backward = row.cells.get(_BACKWARD, "").lower() == "true"
        name = full_name(row.cells[_NAME], is_backward)
        listings.append(ListedCase(name, row.cells.get(_MODULE, ""), [_seconds(path, row, decimal_mark)]))
    return operator_cases.to_run(path, listings)
