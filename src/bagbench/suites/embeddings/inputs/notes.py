"""Warns of a workload that is probably not what its author meant."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from bagbench.suites.embeddings.counts import lookup_count
from bagbench.suites.embeddings.inputs.buckets import hashed
from bagbench.suites.embeddings.inputs.production import plan_bins, profile_of
from bagbench.suites.embeddings.tables import Spec, row_count
from bagbench.suites.embeddings.traces.reuse import BIN_FLOORS

# Both constants are choices.
_MOST_HASHED = 2**16  # Hashing only this many buckets keeps the warning cheap for a large vector.
_NOTICEABLE_SHARE = 0.02  # A smaller share of misplaced lookups is not worth a warning.


@cache
def _entries_reached(tried: int, size: int) -> int:
    return len(np.unique(hashed(np.arange(tried), size)))


def about_hashing(size: int) -> Iterator[str]:
    tried = min(size, _MOST_HASHED)
    reached = _entries_reached(tried, size)
    if reached <= tried / 2:
        yield (
            f"Hashing collapses bucket_weighted's buckets: {tried:,} of them select only {reached:,} of the vector's "
            f"{size:,} entries. Choose a size that 7 does not divide, or hash_buckets = false."
        )


def about_imitation(table: Spec) -> Iterator[str]:
    profile = profile_of(table)
    lookups = lookup_count(table)
    name = table["distribution"]
    bins = plan_bins(profile, lookups)
    top = max(number for number, (ids, _) in enumerate(bins) if ids)
    lost = sum(profile.shares[top + 1 :])
    if lost > _NOTICEABLE_SHARE:
        yield (
            f"A batch of {lookups:,} lookups is too small to reach the top bins of {name}: {lost:.0%} of its lookups "
            f"go to ids that occur {BIN_FLOORS[top + 1]:,} times or more, and here go to cooler ones."
        )
    distinct = sum(ids for ids, _ in bins)
    if distinct > row_count(table):
        yield f"{name} needs {distinct:,} rows for one batch. With {row_count(table):,}, ids repeat more often."
