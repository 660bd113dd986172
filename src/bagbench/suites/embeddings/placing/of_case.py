"""Gives each table of a sharded case its rank."""

from collections.abc import Sequence

from bagbench.suites.embeddings.counts import layer_tables, lookup_count, row_bytes
from bagbench.suites.embeddings.placing.rules import TableToPlace, place
from bagbench.suites.embeddings.tables import Spec, row_count


def ranks_of_tables(case: Spec, seconds: Sequence[float] = ()) -> list[int]:
    """Without each table's `seconds`, the rule `measured` is taken to balance the sizes."""
    if isinstance(case["placement"], tuple):
        return list(case["placement"])
    tables = [
        TableToPlace(
            size=row_count(table) * row_bytes(table),
            dim=table["dim"],
            pooling_factor=lookup_count(table) // table["bags"],
            seconds=seconds[number] if seconds else 0.0,
        )
        for number, table in enumerate(layer_tables(case))
    ]
    return place(case["placement"], tables, case["ranks"], seed=case["seed"])
