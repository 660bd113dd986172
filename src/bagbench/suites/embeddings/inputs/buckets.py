"""Draws the inputs of BucketWeighted, and finds which entry of its vector each one selects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.counts import lookup_count, vector_size
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.inputs.lookup import Floats, draw_values
from bagbench.suites.embeddings.tables import Spec


@dataclass(frozen=True)
class Scores:
    values: NDArray[Any]  # One for each lookup.
    boundaries: Floats | None
    vector: Floats
    grad_output: Floats

    def arrays(self) -> list[NDArray[Any]]:
        return [array for array in (self.values, self.boundaries, self.vector, self.grad_output) if array is not None]


def hashed(buckets: Ints, size: int) -> Ints:
    """Compute Caffe2's 32-bit IndexHash with seed 0, as a polynomial in the id's signed bytes."""
    signed_bytes = buckets.astype("<i4").view(np.int8).reshape(-1, 4).astype(np.int64)
    total = signed_bytes @ np.array([pow(65_537, power, 2**32) for power in (3, 2, 1, 0)], dtype=np.int64)
    as_int32 = (total + 2**31) % 2**32 - 2**31
    return np.asarray(as_int32 % size)


def selected_entries(scores: Scores, hash_buckets: bool) -> Ints:
    if scores.boundaries is None:
        buckets = scores.values.astype(np.int64)
    else:
        buckets = np.searchsorted(scores.boundaries, scores.values, side="left").astype(np.int64)
    return hashed(buckets, len(scores.vector)) if hash_buckets else buckets


def draw_scores(case: Spec) -> Scores:
    """Draw floats across the boundaries, floats below `max_score`, or integer keys below `categorical_limit`."""
    random = np.random.RandomState([case["seed"], 1])
    count = lookup_count(case)
    size = vector_size(case)
    boundaries: Floats | None = None
    values: NDArray[Any] = random.randint(0, size, count, dtype=np.int64)
    if case["boundaries"]:
        if isinstance(case["boundaries"], tuple):
            edges = np.array(case["boundaries"], dtype=np.float64)
        else:
            edges = np.arange(1, size, dtype=np.float64)
        boundaries = edges.astype(np.float32)
        # The outer buckets are open on one side, and get a width of 1 to draw from.
        fences = np.concatenate([edges[:1] - 1, edges, edges[-1:] + 1])
        values = (fences[values] + random.random_sample(count) * np.diff(fences)[values]).astype(np.float32)
    elif case["max_score"]:
        values = (values + 0.25).astype(np.float32)
    return Scores(values, boundaries, draw_values(random, size), draw_values(random, count))
