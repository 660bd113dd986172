"""Chooses which rows are looked up."""

import functools
import itertools
import math

import numpy as np

from bagbench.suites.embeddings.inputs.lengths import Ints

RANKS_PER_STEP = 256  # A choice. A group of ranks spans at most 1/256 of its first rank, and is uniform inside.


@functools.lru_cache(maxsize=32)
def zipf_groups(rows: int, exponent: float) -> tuple[Ints, Ints]:
    """Return the edges of the rank groups and their running weights, as integers that hide the last bits of pow()."""
    edges = [0]
    while edges[-1] < rows:
        edges.append(min(rows, edges[-1] + max(1, edges[-1] // RANKS_PER_STEP)))
    weights = [(end - start) * ((start + end + 1) / 2) ** -exponent for start, end in itertools.pairwise(edges)]
    scale = 2**31 / math.fsum(weights)
    return np.array(edges, dtype=np.int64), np.cumsum([round(weight * scale) for weight in weights], dtype=np.int64)


def scatter_stride(rows: int) -> int:
    """Return a step near the golden section of the table that visits every row."""
    stride = max(1, min(rows * 618 // 1000, 2**62 // rows))
    while math.gcd(stride, rows) != 1:
        stride += 1
    return stride


def scatter(ranks: Ints, rows: int) -> Ints:
    """Map ranks to rows by a fixed permutation that puts neighbouring ranks far apart."""
    return (ranks * scatter_stride(rows) + rows // 2) % rows


def draw_zipf(random: np.random.RandomState, exponent: float, rows: int, batches: int, lookups: int) -> Ints:
    """Draw an array of shape (batches, lookups)."""
    edges, running = zipf_groups(rows, exponent)
    count = batches * lookups
    group = np.searchsorted(running, random.randint(0, running[-1], count, dtype=np.int64), side="right")
    within = (random.random_sample(count) * np.diff(edges)[group]).astype(np.int64)
    return scatter(edges[group] + within, rows).reshape(batches, lookups)
