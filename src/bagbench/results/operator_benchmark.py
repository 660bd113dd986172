"""Reading the CSV files of PyTorch's operator_benchmark, also after a spreadsheet has saved them again."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from bagbench.cases.case import Case
from bagbench.errors import InputError
from bagbench.measure.samples import Outcome, Visit
from bagbench.results.benchmark_json import checked_times
from bagbench.results.run import NotARun, Run

_MODULE, _NAME, _BACKWARD, _TIME = "benchmarking module name", "case name", "run_backward", "execution time"
_OPERATORS = {"embeddingbag": "embedding_bag"}
_AXES_IN_NAMES = {
    "rows": r"_(?:embeddingbags|num_embeddings)(\d+)",
    "dim": r"_dim(\d+)",
    "lookups": r"_input_size(\d+)",
    "sparse": r"_sparse(True|False)",
    "include_last_offset": r"_include_last_offset(True|False)",
}
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234: a thousand or so, or just over one

Row = tuple[int, dict[str, str]]  # line number, cells by column


def _table(path: Path, text: str) -> tuple[str, list[Row]]:
    """The delimiter and the rows. Whatever stands above the header is a title."""
    lines = text.split("\n")
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            header = [" ".join(cell.strip('" \ufeff').lower().split()) for cell in line.split(delimiter)]
            if _NAME in header and _TIME in header:
                return delimiter, _rows(path, lines, start, header, delimiter)
    raise NotARun(
        f"{path}: is neither a JSON run nor operator_benchmark's CSV, which has the columns 'Case Name' and "
        "'Execution Time'. Check the path."
    )


def _rows(path: Path, lines: list[str], start: int, header: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO("\n".join(lines[start + 1 :])), delimiter=delimiter, skipinitialspace=True)
    width = max(number for number, name in enumerate(header, 1) if name)
    rows = []
    try:
        records = [(start + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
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
    """One mark for the whole file, taken from the times that can be read in only one way."""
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


def _case(row: dict[str, str]) -> Case:
    name = row[_NAME].replace("TRUE", "True").replace("FALSE", "False")
    module = row.get(_MODULE, "").lower() or name.partition("_")[0]
    is_backward = name.endswith("_BACKWARD") or row.get(_BACKWARD, "").lower() == "true"
    if is_backward and not name.endswith("_BACKWARD"):
        name += "_BACKWARD"
    axes: dict[str, Any] = {}
    if module in ("embedding", "embeddingbag"):
        found = {axis: match[1] for axis, pattern in _AXES_IN_NAMES.items() if (match := re.search(pattern, name))}
        axes = {axis: int(value) if value.isdigit() else value == "True" for axis, value in found.items()}
    return Case(
        {"op": _OPERATORS.get(module, module), "name": name, "phase": "backward" if is_backward else "forward", **axes}
    )


def to_run(path: Path, text: str) -> Run:
    delimiter, rows = _table(path, text)
    mark = _decimal_mark(path, delimiter, rows)
    cases, times = {}, defaultdict(list)
    for line, row in rows:  # a case that is listed twice was measured twice
        case = _case(row)
        cases[case.id] = case
        times[case.id].append(_seconds(path, line, row[_TIME], mark))
    outcomes = {name: Outcome(case, "measured", "", visits=[Visit(0, times[name])]) for name, case in cases.items()}
    return Run(outcomes, id=path.stem, started="")
