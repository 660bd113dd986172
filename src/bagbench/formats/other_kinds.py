"""Names the files that look like runs and are not, so that a refusal can say what was given."""

from pathlib import Path
from typing import Any

from bagbench.model.run import NotARun
from bagbench.model.suite import suites

_GIVE_A_RUN = "Give a run from bagbench, pytest-benchmark or operator_benchmark."

# Each kind has a key that holds its records, and a key that every record has. The first that fits names the file.
_JSON_KINDS = [
    ("benchmarks", "real_time", "Google Benchmark's JSON"),
    ("benchmarks", "run_type", "Google Benchmark's JSON"),
    ("benchmarks", "runs", "pyperf's JSON"),
    ("benchmarks", "states", "nvbench's JSON"),
    ("results", "command", "hyperfine's JSON"),
    ("cases", "first_slower", "the result of `bagbench bisect`"),
    ("cases", "contributions", "the result of `bagbench explain`"),
    ("cases", "verdict", "a bagbench verdict file"),
    ("traceEvents", "ph", "a profiler's trace"),
]
_CSV_KINDS = [
    ({"name", "real_time", "time_unit"}, "Google Benchmark's CSV"),
    ({"id", "verdict", "ratio"}, "a bagbench verdict file"),
    ({"run", "id", "status", "median"}, "bagbench's own CSV export"),
    ({"name", "min", "max", "mean"}, "pytest-benchmark's CSV table"),
]


def not_a_run(path: Path, kind: str) -> NotARun:
    return NotARun(f"{path}: is {kind}, not a stored run. {_GIVE_A_RUN}")


def first_record(records: object) -> dict[str, Any]:
    """Return the first record, or an empty one unless `records` is a list that starts with an object."""
    return records[0] if isinstance(records, list) and records and isinstance(records[0], dict) else {}


def json_kind(document: dict[str, Any]) -> str | None:
    if "stats" in first_record(document.get("benchmarks")):
        return None  # Users' hooks may add any key to pytest-benchmark's files.
    kinds = [*_JSON_KINDS, *(kind for suite in suites() for kind in suite.json_kinds)]
    for records_key, mark, kind in kinds:
        if mark in first_record(document.get(records_key)):
            return kind
    return None


def csv_kind(header: list[str]) -> str | None:
    for columns, kind in _CSV_KINDS:
        if columns <= set(header):
            return kind
    return None
