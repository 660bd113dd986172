"""Splits a case into the tables that it looks up."""

from collections.abc import Mapping
from typing import Any

from bagbench.suites.embeddings.axes import PER_TABLE_AXES

# A Spec holds a case's values. `data` has an entry for each table whose ids come from a file, and `impl_function` is
# there if `impl` names a user's function.
Spec = Mapping[str, Any]

_SEED_STRIDE = 65_537  # A choice: a prime above any number of tables, so that layers with near seeds share no table.


def row_count(case: Spec) -> int:
    """Count the rows of a case with one table."""
    return int(min(case["rows"], case["max_rows"] or case["rows"]))


def devices_of(case: Spec) -> list[str]:
    """Return the CPU, or a GPU for each of its `devices` or `ranks`, counted from the one that `device` names."""
    if case["device"] == "cpu":
        return ["cpu"]
    first = int(case["device"].partition(":")[2] or 0)
    count = max(case.get("devices", 1), case.get("ranks", 1))
    return [f"cuda:{first + number}" for number in range(count)]


def tables_of(case: Spec) -> list[Spec]:
    """Split a layer into a case for each table. Any other case stays whole."""
    if "tables" not in case:
        return [case]
    devices = devices_of(case)
    tables: list[Spec] = []
    for number in range(case["tables"]):
        table = dict(case)
        for axis in PER_TABLE_AXES:
            if isinstance(case[axis], tuple):
                table[axis] = case[axis][number]
        table["seed"] = (case["seed"] * _SEED_STRIDE + number) % 2**32
        table["device"] = devices[number % len(devices)]
        table["data"] = case["data"][number : number + 1] if case.get("data") else None
        tables.append(table)
    return tables
