"""Draws everything that a lookup in one table needs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.counts import bag_count, batch_count, lookup_count
from bagbench.suites.embeddings.inputs.ids import draw_zipf, scatter
from bagbench.suites.embeddings.inputs.lengths import Ints, draw_lengths
from bagbench.suites.embeddings.inputs.production import draw_like, profile_of
from bagbench.suites.embeddings.tables import Spec, row_count
from bagbench.suites.embeddings.values import DEFAULT_ZIPF_EXPONENT

Floats = NDArray[np.float32]

# Large matrices repeat a tile of random rows, which fills them at the speed of a copy. The period is prime,
# so a kernel that wraps an address at a power of two still reads the wrong values.
TILE_ROWS = 1021
PADDING_PERIOD = 16  # A choice: one id in this many is padding, which exercises that path and leaves most lookups real.


@dataclass(frozen=True)
class Lookup:
    ids: Ints  # The shape is (batches, lookups).
    lengths: Ints  # Each bag has one length, which is the same in every batch.
    weights: Floats  # One for each lookup.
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


def zipf_exponent(case: Spec) -> float:
    return float(case["distribution"].partition(":")[2] or DEFAULT_ZIPF_EXPONENT)


def _some_places(random: np.random.RandomState, lookups: int, share: float) -> Ints:
    return random.permutation(lookups)[: round(share * lookups)]


def _draw_ids(random: np.random.RandomState, case: Spec) -> Ints:
    rows = row_count(case)
    batches = batch_count(case)
    lookups = lookup_count(case)
    if case["distribution"] == "uniform":
        ids = random.randint(0, rows, (batches, lookups), dtype=np.int64)
    elif case["distribution"].startswith("zipf"):
        ids = draw_zipf(random, zipf_exponent(case), rows, batches, lookups)
    else:
        ids = draw_like(random, profile_of(case), rows, batches, lookups)
    if case["hot_share"]:
        places = _some_places(random, lookups, case["hot_share"])
        hot_ranks = random.randint(0, case["hot_ids"], (batches, len(places)), dtype=np.int64)
        ids[:, places] = scatter(hot_ranks, rows)
    if case.get("padding_share") is not None:
        padding = case["padding_idx"] % rows
        ids[ids == padding] = (padding + 1) % rows  # Ids that hit the padding row by chance would add to the share.
        ids[:, _some_places(random, lookups, case["padding_share"])] = padding
    elif case.get("padding_idx") is not None:
        ids[:, 1::PADDING_PERIOD] = case["padding_idx"] % rows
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
        lookup.grad_tile[:] = 1  # A sum of the output has a gradient of ones.
    return lookup
