"""Finds the axes whose drawn ids and bag lengths are like those that were seen. It keeps no id."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.capture.journal import Sample
from bagbench.suites.embeddings.inputs.ids import zipf_groups

# All of these are choices.
_EXPONENTS = (0.0, *(step / 20 for step in range(6, 41)), 2.5, 3.0, 4.0, 6.0)  # Zero stands for uniform ids.
# Laws are compared on the lookups that each of these numbers of hottest rows gets.
_TOP_ROWS = np.array([*range(1, 8), *(2**power for power in range(3, 20))])
_PARTLY_HOT = 0.7  # Hot rows are also tried with this part of their lookups, which leaves the rest to Zipf's law.
_MOST_EMPTY_BY_CHANCE = 0.25  # Lengths that are not fixed draw up to this share of empty bags by themselves.
_LEAST_COUNT = 3  # Among rarer ids, the order is mostly chance.
_PRICE_OF_AN_AXIS = 0.03  # A law must fit this much better for each further axis that it needs.
_MOST_FITTED = 10**6  # More ids would take long to sort, and tell no more.
# Lengths are told apart by their deviation over their mean, which is 0 if they are fixed and 0.58 if they are uniform.
_LENGTH_LAWS = ((0.2, "fixed"), (0.9, "uniform"), (math.inf, "heavy_tailed"))
_ROUNDING = 0.05  # A whole `bag_size` may miss the number of lookups by this share.


def _rounded(share: float) -> float:
    """An axis takes only a share below 1."""
    return min(round(float(share), 3), 0.999)


def fit_lengths(samples: Sequence[Sample], bags: int, lookups: float) -> dict[str, Any]:
    """`bags` and `lookups` are the means over the calls."""
    if all(sample.is_2d for sample in samples):
        return {"bags": bags, "bag_size": max(round(lookups / bags), 1), "input_2d": True}
    lengths = np.concatenate([np.diff(sample.offsets) for sample in samples if sample.offsets is not None])
    filled = lengths[lengths > 0]
    law = next(name for most, name in _LENGTH_LAWS if filled.std() < most * filled.mean())
    empty_share = 1 - len(filled) / len(lengths)
    if law != "fixed" and empty_share <= _MOST_EMPTY_BY_CHANCE:
        empty_share = 0.0
    mean = lookups / (bags * (1 - empty_share))
    size = max(round(mean), 1)
    if abs(size / mean - 1) > _ROUNDING:  # Longer bags, of which some are empty, give the right number of lookups.
        size = math.ceil(mean)
        empty_share = 1 - lookups / (bags * size)
    return {"bags": bags, "bag_size": size, "lengths": law, "empty_bags": _rounded(empty_share)}


def _coverage(ids: NDArray[Any]) -> NDArray[Any]:
    """Return the share of the lookups that the hottest rows get, which a cache of so many rows would serve.

    Half of the ids rank the rows and the other half are counted, or chance would make any rows look hot.
    """
    first, second = np.array_split(np.random.RandomState(0).permutation(ids), 2)
    rows, counts = np.unique(first, return_counts=True)
    ranked = rows[np.argsort(-counts)][: np.count_nonzero(counts >= _LEAST_COUNT)]
    tops = _TOP_ROWS[len(ranked) >= _TOP_ROWS]
    return np.array([np.isin(second, ranked[:top]).mean() for top in tops])


def _laws(ids: NDArray[Any], rows: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield each Zipf law, alone and beside hot rows, with how far it misses the coverage and the distinct rows."""
    coverage = _coverage(ids)
    distinct = len(np.unique(ids))
    tops = _TOP_ROWS[: len(coverage)]
    # Each row of these two columns is one candidate. The first has no hot rows.
    hot_ids = np.concatenate([[1], tops, tops])[:, None]
    hot_shares = np.concatenate([[0.0], coverage, _PARTLY_HOT * coverage])[:, None]
    axes_for_hot_rows = np.where(hot_shares[:, 0] > 0, 2, 0)
    for exponent in _EXPONENTS:
        edges, running = zipf_groups(rows, exponent)
        group_sizes = np.diff(edges)
        covered = np.concatenate([[0], running / running[-1]])
        # The probability that one lookup hits a given row of each group of ranks.
        by_zipf = (1 - hot_shares) * np.diff(covered) / group_sizes
        as_hot_row = np.where(edges[:-1] < hot_ids, hot_shares / hot_ids, 0.0)
        probabilities = (by_zipf + as_hot_row).clip(max=1)

        expected_distinct = (1 - (1 - probabilities) ** len(ids)) @ group_sizes
        expected_coverage = (1 - hot_shares) * np.interp(tops, edges, covered)
        expected_coverage += hot_shares * np.minimum(tops / hot_ids, 1)
        misses = np.abs(expected_coverage - coverage).max(axis=1, initial=0)
        misses += np.abs(np.log(expected_distinct / distinct))
        axes_for_zipf = 1 if exponent else 0
        misses += _PRICE_OF_AN_AXIS * (axes_for_zipf + axes_for_hot_rows)

        best = misses.argmin()
        hot_share = _rounded(hot_shares[best, 0])
        law = {
            "hot_share": hot_share,
            "distribution": f"zipf:{exponent}" if exponent else "uniform",
            "hot_ids": int(hot_ids[best, 0]) if hot_share else 1,
        }
        yield misses[best], law


def distinct_batches(samples: Sequence[Sample]) -> list[NDArray[Any]]:
    return list({sample.ids.tobytes(): sample.ids.ravel() for sample in samples}.values())


def fit_ids(samples: Sequence[Sample], rows: int, padding: int | None) -> dict[str, Any]:
    ids = np.concatenate(distinct_batches(samples))
    axes: dict[str, Any] = {}
    if padding is not None:
        axes["padding_share"] = _rounded(np.count_nonzero(ids == padding) / len(ids))
        ids = ids[ids != padding]
    if len(ids):
        _, best_law = min(_laws(ids[:_MOST_FITTED], rows), key=itemgetter(0))
        axes |= best_law
    return axes
