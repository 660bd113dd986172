"""Summarises a trace's tables and their reuse."""

from collections.abc import Iterator
from typing import Any

from bagbench.render.outline import Grid, Heading, Part
from bagbench.suites.embeddings.traces.reuse import BIN_FLOORS
from bagbench.units import plural

_CEILINGS = [floor - 1 for floor in BIN_FLOORS[1:]]
_BIN_NAMES = [*(f"{top // 1024}k" if top >= 1024 else str(top) for top in _CEILINGS), "more"]


def outline(tables: list[dict[str, Any]]) -> Iterator[Part]:
    yield Heading(f"{plural(len(tables), 'table')}, {plural(sum(table['lookups'] for table in tables), 'lookup')}")
    sizes = [
        [
            str(table["index"]),
            *(f"{table[key]:,}" for key in ("rows", "lookups", "distinct")),
            f"{table['mean_bag_length']:,.3f}",
        ]
        for table in tables
    ]
    yield Grid("Tables", ["table"], ["rows", "lookups", "distinct ids", "mean bag length"], sizes)
    for key, what in (("distinct_shares", "distinct ids"), ("lookup_shares", "lookups")):
        rows = [
            [str(table["index"]), *(f"{100 * share:.1f}" if share else "." for share in table[key])] for table in tables
        ]
        yield Grid(f"Percent of {what}, by how often the id occurs (up to)", ["table"], _BIN_NAMES, rows)
