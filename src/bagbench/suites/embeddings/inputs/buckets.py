"""Draws the inputs of BucketWeighted, and finds which entry of its vector each one selects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.inputs.lookup import Floats, draw_values, lookup_count
from bagbench.suites.embeddings.tables import Spec


@dataclass(frozen=True)
class Scores:
    values: NDArray[Any]  # There is one for each lookup.
    boundaries: Floats | None
    vector: Floats
    grad_output: Floats

    def arrays(self) -> list[NDArray[Any]]:
        return [array for array in (self.values, self.boundaries, self.vector, self.grad_output) if array is not None]


def vector_size(case: Spec) -> int:
    boundaries = case["boundaries"]
    if boundaries:
        return 1 + (len(boundaries) if isinstance(boundaries, tuple) else int(boundaries))
    return int(case["max_score"] or case["categorical_limit"])


def hashed(buckets: Ints, size: int) -> Ints:
    """Compute Caffe2's 32-bit IndexHash with seed 0, as a polynomial in the id's signed bytes."""
    signed_bytes = buckets.astype("<i4").view(np.int8).reshape(-1, 4).astype(np.int64)
    total = signed_bytes @ np.array([pow(65_537, power, 2**32) for power in (3, 2, 1, 0)], dtype=np.int64)
    return np.asarray(((total + 2**31) % 2**32 - 2**31) % size)


def selected_entries(scores: Scores, hash_buckets: bool) -> Ints:
    values = scores.values
    boundaries = scores.boundaries
    buckets = (values if boundaries is None else np.searchsorted(boundaries, values, side="left")).astype(np.int64)
    return hashed(buckets, len(scores.vector)) if hash_buckets else buckets


def draw_scores(case: Spec) -> Scores:
    """Draw floats across the boundaries, floats below `max_score`, or integer keys below `categorical_limit`."""
    random = np.random.RandomState([case["seed"], 1])
    count = lookup_count(case)
    size = vector_size(case)
    boundaries: Floats | None = None
    values: NDArray[Any] = random.randint(0, size, count, dtype=np.int64)
    if case["boundaries"]:
        edges = np.array(
            case["boundaries"] if isinstance(case["boundaries"], tuple) else np.arange(1, size), dtype=np.float64
        )
        boundaries = edges.astype(np.float32)
        fences = np.concatenate([edges[:1] - 1, edges, edges[-1:] + 1])
        values = (fences[values] + random.random_sample(count) * np.diff(fences)[values]).astype(np.float32)
    elif case["max_score"]:
        values = (values + 0.25).astype(np.float32)
    return Scores(values, boundaries, draw_values(random, size), draw_values(random, count))
