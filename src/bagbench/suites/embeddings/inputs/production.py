"""Draws ids that repeat as a reuse histogram says."""

import math
from typing import NamedTuple

import numpy as np

from bagbench.suites.embeddings.inputs.ids import scatter
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.traces.reuse import BIN_FLOORS, BINS

_CEILINGS = (*(floor - 1 for floor in BIN_FLOORS[1:]), 2**62)
_TYPICAL = (1.0, 2.0, *(1.4 * floor for floor in (2.45, *BIN_FLOORS[3:])))  # Counts crowd a bin's lower end.
HOT_COUNT = 16  # Ids that occur this often in one batch stay the same in the next.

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


def profile_of(case: Spec) -> ReuseProfile:
    """Return the histogram that a case of one table imitates."""
    if case["distribution"] in PRESETS:
        distinct, weights, mean = PRESETS[case["distribution"]]
        # A share of under 0.005 has too few digits to divide by.
        counts = [mean * w / d if d >= 5 else usual for d, w, usual in zip(distinct, weights, _TYPICAL, strict=True)]
        return ReuseProfile([weight / sum(weights) for weight in weights], counts)
    lookups = [share * count for share, count in zip(case["data"][0]["shares"], _TYPICAL, strict=True)]
    return ReuseProfile([part / math.fsum(lookups) for part in lookups], list(_TYPICAL))


def plan_bins(profile: ReuseProfile, lookups: int) -> list[tuple[int, int]]:
    """Count the ids and the lookups of each bin. Lookups too few to fill one id of their bin move down to the next."""
    plan = []
    placed = 0
    for number in reversed(range(BINS)):
        budget = (round(math.fsum(profile.shares[number:]) * lookups) if number else lookups) - placed
        floor = BIN_FLOORS[number]
        ceiling = _CEILINGS[number]
        ids = min(max(round(budget / profile.counts[number]), -(-budget // ceiling)), budget // floor)
        plan.append((ids, min(budget, ids * ceiling)))
        placed += plan[-1][1]
    return plan[::-1]


def filled_bins(profile: ReuseProfile, lookups: int) -> list[tuple[int, int]]:
    """Count the ids and the lookups of each bin that has any, the hottest first."""
    return [(ids, total) for ids, total in reversed(plan_bins(profile, lookups)) if ids]


def draw_like(random: np.random.RandomState, profile: ReuseProfile, rows: int, batches: int, lookups: int) -> Ints:
    """Draw ids so that each batch on its own has the histogram, if the table has enough rows."""
    bins = filled_bins(profile, lookups)
    counts = np.concatenate([total // ids + (np.arange(ids) < total % ids) for ids, total in bins])
    hot = min(int((counts >= HOT_COUNT).sum()), rows - 1)
    drawn = np.empty((batches, lookups), dtype=np.int64)
    for number, batch in enumerate(drawn):
        ranks = np.arange(len(counts), dtype=np.int64)
        ranks[hot:] = hot + (ranks[hot:] - hot + number * (len(counts) - hot)) % (rows - hot)
        batch[:] = np.repeat(scatter(ranks, rows), counts)
        random.shuffle(batch)
    return drawn
