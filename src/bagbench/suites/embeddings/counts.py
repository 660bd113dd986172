"""Counts a case's bags, lookups and batches from its values alone, without drawing any input."""

import math

from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.tables import Spec, row_count, tables_of

# All of these are choices. Changing one would change the inputs of existing cases.
_ROTATED_BYTES = 128 * 2**20  # Batches touch up to this much of a table, which is meant to exceed the caches.
_MOST_ROTATED_IDS = 2**20  # Where rows are narrow, more ids would take too much time and memory to draw.
_LEAST_BATCHES = 4
_MOST_BATCHES = 4096
_MOST_BATCHES_OF_A_LAYER = 256


def filled_bags(bags: int, empty_share: float) -> int:
    return bags - math.floor(bags * empty_share)


def bag_count(case: Spec) -> int:
    """A plain embedding counts as bags of one."""
    return int(case["lookups"] if "lookups" in case else case["bags"])


def lookup_count(case: Spec) -> int:
    if case["distribution"].startswith("trace:") and case.get("data"):
        return int(case["data"][0]["lookups"])
    if "lookups" in case:
        return int(case["lookups"])
    return int(filled_bags(case["bags"], case["empty_bags"]) * case["bag_size"])


def row_bytes(table: Spec) -> int:
    return int(table["dim"] * ITEM_BYTES[table["dtype"]])


def batch_count(case: Spec) -> int:
    """Return how many batches of ids take turns. One batch repeated would stay in cache, however large the table."""
    if case["batches"] is not None:
        return int(case["batches"])
    if case["distribution"].startswith("trace:"):
        return 1
    gradient_needs_rows = (
        case.get("grad_on_weights") or case.get("per_sample_weights") == "learned" or case.get("pooled")
    )
    if case["phase"] == "backward" and not gradient_needs_rows:
        return _LEAST_BATCHES  # The call never reads the table, and each batch keeps a graph alive.
    rows_to_touch = min(row_count(case), _ROTATED_BYTES // row_bytes(case), _MOST_ROTATED_IDS)
    batches = math.ceil(rows_to_touch / lookup_count(case))
    return min(max(batches, _LEAST_BATCHES), _MOST_BATCHES)


def layer_tables(case: Spec) -> list[Spec]:
    """Return the case's tables, with one number of batches for all. They share the cache, so each needs fewer."""
    tables = tables_of(case)
    if len(tables) > 1 and not case["batches"] and not case["distribution"].startswith("trace"):
        batches = math.ceil(max(map(batch_count, tables)) / len(tables))
        batches = min(max(batches, _LEAST_BATCHES), _MOST_BATCHES_OF_A_LAYER)
        tables = [{**table, "batches": batches} for table in tables]
    if "tables_of_rank" in case:
        return [tables[number] for number in case["tables_of_rank"]]
    return tables


def vector_size(case: Spec) -> int:
    """Count the entries of BucketWeighted's learned vector."""
    boundaries = case["boundaries"]
    if not boundaries:
        return int(case["max_score"] or case["categorical_limit"])
    if isinstance(boundaries, tuple):
        return len(boundaries) + 1
    return int(boundaries) + 1
