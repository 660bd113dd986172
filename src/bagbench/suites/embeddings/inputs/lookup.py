"""Draws everything that a lookup in one table needs."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.inputs.ids import draw_zipf, scatter
from bagbench.suites.embeddings.inputs.lengths import Ints, draw_lengths, filled_bags
from bagbench.suites.embeddings.inputs.production import draw_like, profile_of
from bagbench.suites.embeddings.tables import Spec, row_count, tables_of
from bagbench.suites.embeddings.values import DEFAULT_ZIPF_EXPONENT

Floats = NDArray[np.float32]

# Large matrices repeat a tile of random rows, which fills them at the speed of a copy. The period is prime,
# so a kernel that wraps an address at a power of two still reads the wrong values.
TILE_ROWS = 1021
PADDING_PERIOD = 16  # One id in this many is padding, which exercises that path and leaves most lookups real.
_ROTATED_BYTES = 128 * 2**20  # Batches touch up to this much of a table, which is meant to exceed the caches.
_MOST_ROTATED_IDS = 2**20  # This bounds the time and memory for drawing ids where rows are narrow.


@dataclass(frozen=True)
class Lookup:
    ids: Ints  # The shape is (batches, lookups).
    lengths: Ints  # Each bag has one length, which is the same in every batch.
    weights: Floats  # There is one for each lookup.
    table_tile: Floats
    grad_tile: Floats

    def arrays(self) -> list[NDArray[Any]]:
        return [self.ids, self.lengths, self.weights, self.table_tile, self.grad_tile]


def digest(arrays: Iterable[NDArray[Any]]) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(str(array.shape).encode())
        hasher.update(np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<")).data)
    return hasher.hexdigest()[:16]


def draw_values(random: np.random.RandomState, *shape: int) -> Floats:
    """Draw values that are uniform in [-1, 1) and exact in float32."""
    return random.randint(-(2**23), 2**23, shape, dtype=np.int32).astype(np.float32) / np.float32(2**23)


def bag_count(case: Spec) -> int:
    """Count the bags. A plain embedding counts as bags of one."""
    return int(case["lookups"] if "lookups" in case else case["bags"])


def lookup_count(case: Spec) -> int:
    if case["distribution"].startswith("trace:") and case.get("data"):
        return int(case["data"][0]["lookups"])
    return int(
        case["lookups"] if "lookups" in case else filled_bags(case["bags"], case["empty_bags"]) * case["bag_size"]
    )


def batch_count(case: Spec) -> int:
    """Return how many batches of ids take turns. One batch repeated would stay in cache, however large the table."""
    if case["batches"] is not None or case["distribution"].startswith("trace:"):
        return int(case["batches"] or 1)
    reads_rows = case.get("grad_on_weights") or case.get("per_sample_weights") == "learned"
    if case["phase"] == "backward" and not (reads_rows or case.get("pooled")):
        return 4  # Backward never reads the table, and each batch keeps a graph alive.
    lookups = lookup_count(case)
    rows_to_touch = min(row_count(case), _ROTATED_BYTES // (case["dim"] * ITEM_BYTES[case["dtype"]]), _MOST_ROTATED_IDS)
    return int(min(max(math.ceil(rows_to_touch / lookups), 4), 4096))


def layer_tables(case: Spec) -> list[Spec]:
    """Return the case's tables, with one number of batches for all. They share the cache, so each needs fewer."""
    tables = tables_of(case)
    if len(tables) > 1 and not case["batches"] and not case["distribution"].startswith("trace"):
        batches = min(max(4, math.ceil(max(map(batch_count, tables)) / len(tables))), 256)
        tables = [{**table, "batches": batches} for table in tables]
    if "own_tables" in case:  # A rank holds only these.
        return [tables[number] for number in case["own_tables"]]
    return tables


def zipf_exponent(case: Spec) -> float:
    return float(case["distribution"].partition(":")[2] or DEFAULT_ZIPF_EXPONENT)


def _some_places(random: np.random.RandomState, lookups: int, share: float) -> Ints:
    return random.permutation(lookups)[: round(share * lookups)]


def _draw_ids(random: np.random.RandomState, case: Spec) -> Ints:
    shape = row_count(case), batch_count(case), lookup_count(case)
    if case["distribution"] == "uniform":
        ids = random.randint(0, shape[0], shape[1:], dtype=np.int64)
    elif case["distribution"].startswith("zipf"):
        ids = draw_zipf(random, zipf_exponent(case), *shape)
    else:
        ids = draw_like(random, profile_of(case), *shape)
    if case["hot_share"]:
        places = _some_places(random, shape[2], case["hot_share"])
        ids[:, places] = scatter(random.randint(0, case["hot_ids"], (shape[1], len(places)), dtype=np.int64), shape[0])
    if case.get("padding_share") is not None:
        padding = case["padding_idx"] % shape[0]
        ids[ids == padding] = (padding + 1) % shape[0]  # Chance would add to the share.
        ids[:, _some_places(random, shape[2], case["padding_share"])] = padding
    elif case.get("padding_idx") is not None:
        ids[:, 1::PADDING_PERIOD] = case["padding_idx"] % row_count(case)
    return ids


def draw_lookup(case: Spec) -> Lookup:
    random = np.random.RandomState(case["seed"])
    lookups = lookup_count(case)
    bags = bag_count(case)
    if case["distribution"].startswith("trace:"):
        with np.load(case["data"][0]["file"]) as saved:
            ids = saved["ids"][None] % row_count(case)
            lengths = saved["lengths"] if "bags" in case else np.ones(bags, dtype=np.int64)
    else:
        # Ids come first: with the right seed they are then those of PyTorch's operator_benchmark.
        ids = _draw_ids(random, case)
        lengths = draw_lengths(random, case) if "bags" in case else np.ones(bags, dtype=np.int64)
    lookup = Lookup(
        ids=ids,
        lengths=lengths,
        weights=draw_values(random, lookups),
        table_tile=draw_values(random, min(row_count(case), TILE_ROWS), case["dim"]),
        grad_tile=draw_values(random, min(bags, TILE_ROWS), case["dim"]),
    )
    if case.get("grad_layout") == "expanded":
        lookup.grad_tile[:] = 1  # This is the gradient of a sum of the output.
    return lookup
