"""Draws ids that repeat as a reuse histogram says."""

import math
from typing import NamedTuple

import numpy as np

from bagbench.suites.embeddings.inputs.ids import scatter
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.traces.reuse import BIN_FLOORS, BINS

_CEILINGS = (*(floor - 1 for floor in BIN_FLOORS[1:]), 2**62)
# The mean count of an id in each bin, where a histogram does not give it. The factors are choices: counts crowd a bin's
# lower end.
_TYPICAL_COUNTS = (1.0, 2.0, *(1.4 * floor for floor in (2.45, *BIN_FLOORS[3:])))
_LEAST_THOUSANDTHS = 5  # A choice: a preset's smaller shares have too few digits to divide by.
HOT_COUNT = 16  # A choice: ids that occur this often in one batch stay the same in the next.

# A preset holds shares in thousandths, of distinct ids and then of lookups, and the mean count of an id. They come from
# the locality statistics of Meta's dlrm_datasets (MIT licence), for fbgemm_t856_bs65536.pt and
# fbgemm_t788_bs131072_0.pt.
PRESETS = {
    "meta2021": (
        (473, 152, 139, 112, 72, 32, 11, 5, 2, 1, 0, 0, 0, 0, 0, 0, 0),
        (69, 44, 68, 101, 121, 104, 73, 58, 52, 50, 49, 48, 48, 43, 31, 23, 19),
        6.906,
    ),
    "meta2022": (
        (342, 144, 149, 138, 112, 68, 29, 10, 4, 2, 1, 1, 0, 0, 0, 0, 0),
        (27, 23, 40, 68, 105, 120, 99, 70, 59, 54, 40, 72, 64, 47, 21, 17, 76),
        12.744,
    ),
}


class ReuseProfile(NamedTuple):
    shares: list[float]  # Each bin has this share of the lookups.
    counts: list[float]  # An id in each bin occurs this often on average.


def _profile_of_preset(name: str) -> ReuseProfile:
    id_shares, lookup_shares, mean_count = PRESETS[name]
    counts = list(_TYPICAL_COUNTS)
    for number in range(BINS):
        if id_shares[number] >= _LEAST_THOUSANDTHS:
            counts[number] = mean_count * lookup_shares[number] / id_shares[number]
    return ReuseProfile([share / sum(lookup_shares) for share in lookup_shares], counts)


def profile_of(case: Spec) -> ReuseProfile:
    """Return the histogram that a case of one table imitates."""
    if case["distribution"] in PRESETS:
        return _profile_of_preset(case["distribution"])
    lookups = [share * count for share, count in zip(case["data"][0]["shares"], _TYPICAL_COUNTS, strict=True)]
    return ReuseProfile([part / math.fsum(lookups) for part in lookups], list(_TYPICAL_COUNTS))


def plan_bins(profile: ReuseProfile, lookups: int) -> list[tuple[int, int]]:
    """Count the ids and the lookups of each bin. Lookups too few to fill one id of their bin move down to the next."""
    plan = []
    placed = 0
    for number in reversed(range(BINS)):
        from_this_bin_up = lookups if number == 0 else round(math.fsum(profile.shares[number:]) * lookups)
        budget = from_this_bin_up - placed
        # Each id's count must lie inside the bin, which bounds the number of ids on both sides.
        fewest_ids = -(-budget // _CEILINGS[number])
        most_ids = budget // BIN_FLOORS[number]
        ids = min(max(round(budget / profile.counts[number]), fewest_ids), most_ids)
        lookups_in_bin = min(budget, ids * _CEILINGS[number])
        plan.append((ids, lookups_in_bin))
        placed += lookups_in_bin
    return plan[::-1]


def filled_bins(profile: ReuseProfile, lookups: int) -> list[tuple[int, int]]:
    """Count the ids and the lookups of each bin that has any, the hottest first."""
    return [(ids, total) for ids, total in reversed(plan_bins(profile, lookups)) if ids]


def draw_like(random: np.random.RandomState, profile: ReuseProfile, rows: int, batches: int, lookups: int) -> Ints:
    """Draw ids so that each batch on its own has the histogram, if the table has enough rows."""
    bins = filled_bins(profile, lookups)
    # Each bin's lookups are spread over its ids as evenly as whole numbers allow.
    counts = np.concatenate([total // ids + np.where(np.arange(ids) < total % ids, 1, 0) for ids, total in bins])
    hot = min(int((counts >= HOT_COUNT).sum()), rows - 1)
    drawn = np.empty((batches, lookups), dtype=np.int64)
    for number, batch in enumerate(drawn):
        ranks = np.arange(len(counts), dtype=np.int64)
        # The hot ids stay, and the others move on to rows that the last batch did not touch.
        ranks[hot:] = hot + (ranks[hot:] - hot + number * (len(counts) - hot)) % (rows - hot)
        batch[:] = np.repeat(scatter(ranks, rows), counts)
        random.shuffle(batch)
    return drawn
