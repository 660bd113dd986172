"""Reads the CSV files of PyTorch's operator_benchmark, even after a spreadsheet has saved them again."""

import csv
import io
import re
from pathlib import Path

from bagbench.errors import InputError
from bagbench.formats import operator_cases
from bagbench.formats.benchmark_json import checked_times
from bagbench.formats.operator_cases import ListedCase, full_name
from bagbench.formats.other_kinds import csv_kind, not_a_run
from bagbench.model.run import NotARun, Run

LARGEST_CSV = 16 * 10**6  # This many bytes hold about 100,000 cases.

_HEADER_WITHIN = 2**16  # The header must lie within this many characters of the start.
_MODULE = "benchmarking module name"
_NAME = "case name"
_BACKWARD = "run_backward"
_TIME = "execution time"
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Both 1,234 and 1.234 can mean a thousand or so, or just over one.

Row = tuple[int, dict[str, str]]  # A row is its line number and its cells by column.


def too_large(path: Path, start: bytes) -> InputError:
    """Return the error for an oversized CSV.

    A large table of another kind may lie beside runs, and must not stop their folder from being read.
    """
    is_theirs = _TIME.encode() in start.replace(b"\0", b"").lower()
    return (InputError if is_theirs else NotARun)(
        f"{path}: is too large: the limit for CSV is {LARGEST_CSV // 10**6} MB. Check the path, or split it into runs."
    )


def _table(path: Path, text: str) -> tuple[str, list[Row]]:
    """Return the delimiter and the rows. Whatever stands above the header is a title."""
    for start, line in enumerate(text[:_HEADER_WITHIN].split("\n")):
        for delimiter in ",;\t|":
            header = [" ".join(cell.strip('" \ufeff').lower().split()) for cell in line.split(delimiter)]
            if kind := csv_kind(header):
                raise not_a_run(path, kind)
            if _NAME in header and _TIME in header:
                if len(text) > LARGEST_CSV:
                    raise too_large(path, line.encode())
                return delimiter, _rows(path, text.split("\n"), start, header, delimiter)
    raise NotARun(
        f"{path}: is neither a JSON run nor operator_benchmark's CSV, which has the columns 'Case Name' and "
        "'Execution Time'. Check the path."
    )


def _rows(path: Path, lines: list[str], start: int, header: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO("\n".join(lines[start + 1 :])), delimiter=delimiter, skipinitialspace=True)
    width = max(number for number, name in enumerate(header, 1) if name)
    rows = []
    try:
        records = [(start + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader if cells]
    except csv.Error as error:
        raise InputError(f"{path}: is damaged CSV ({error}). Copy it again.") from None
    for line, cells in records:
        row = dict(zip(header, cells, strict=False))
        if not any(cells) or row.get(_NAME, "").lower() == _NAME:
            continue
        is_cut_off = len(cells) < width and line == len(lines)
        if is_cut_off or not row.get(_NAME) or _TIME not in row:
            raise InputError(
                f"{path}:{line}: the row is truncated, or is no case. Copy the file again, or remove the row."
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}:{line}: has more cells than the header. Put quotes around cells with '{delimiter}'."
            )
        rows.append((line, row))
    if not rows:
        raise InputError(f"{path}: has a header and no case. Copy it again, or repeat the run.")
    line, last = rows[-1]
    if (
        line == len(lines)
        and header[-1] == _TIME
        and last[_TIME].rstrip(".,").isdigit()
        and not rows[0][1][_TIME].isdigit()
    ):
        raise InputError(f"{path}:{line}: looks truncated inside its last time. If it is whole, add a line end.")
    return rows


def _decimal_mark(path: Path, delimiter: str, rows: list[Row]) -> str:
    """Choose one decimal mark for the whole file, from the times that can be read in only one way."""
    marked = [(line, row[_TIME]) for line, row in rows if re.search("[.,]", row[_TIME])]
    marks = {re.findall("[.,]", time)[-1]: (line, time) for line, time in marked if not _GROUPED.fullmatch(time)}
    if len(marks) == 1:
        return str(next(iter(marks)))
    if not marks and (not marked or (delimiter == "," and not any("," in time for _, time in marked))):
        return "."
    line, time = marks.get(",", marked[0])
    raise InputError(f"{path}:{line}: cannot tell the decimal mark of '{time}'. Save it with decimal points only.")


def _seconds(path: Path, line: int, text: str, mark: str) -> float:
    grouping = "[.' \u00a0\u202f\u2019]" if mark == "," else "[,' \u00a0\u202f\u2019]"
    try:
        microseconds = float(re.sub(rf"{grouping}(?=\d{{3}}(\D|$))", "", text).replace(mark, "."))
    except ValueError:
        raise InputError(f"{path}:{line}: the time '{text}' is not a number. Correct or remove the row.") from None
    return checked_times(path, f"line {line}", [microseconds])[0] * 1e-6


def is_our_export(start: bytes) -> bool:
    """Recognise our own export. operator_benchmark always fills in the peak memory, and never uses our tag."""
    return bool(re.match(rb"Benchmarking Framework,.*\n.*(,bagbench,\w*,[^,\n]*,[^,\n]*|,),[^,\n]*\n", start))


def to_run(path: Path, text: str) -> Run:
    delimiter, rows = _table(path, text)
    mark = _decimal_mark(path, delimiter, rows)
    listings = (
        ListedCase(
            full_name(row[_NAME], row.get(_BACKWARD, "").lower() == "true"),
            row.get(_MODULE, ""),
            [_seconds(path, line, row[_TIME], mark)],
        )
        for line, row in rows
    )
    return operator_cases.to_run(path, listings)
