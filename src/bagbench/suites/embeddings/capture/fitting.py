"""Finds the axes whose drawn ids and bag lengths are like those that were seen. It keeps no id."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.capture.journal import Sample
from bagbench.suites.embeddings.inputs.ids import zipf_groups

_EXPONENTS = (0.0, *(step / 20 for step in range(6, 41)), 2.5, 3.0, 4.0, 6.0)  # Zero stands for uniform ids.
_TOP_ROWS = np.array(
    [*range(1, 8), *(2**power for power in range(3, 20))]
)  # Laws are compared on so many hottest rows.
_LEAST_COUNT = 3  # Among rarer ids, the order is mostly chance.
_PRICE_OF_AN_AXIS = 0.03  # A law must fit this much better for each further axis that it needs.
_MOST_FITTED = 10**6  # More ids would take long to sort, and tell no more.
# Lengths are told apart by their deviation over their mean, which is 0 if they are fixed and 0.58 if they are uniform.
_LENGTH_LAWS = ((0.2, "fixed"), (0.9, "uniform"), (math.inf, "heavy_tailed"))
_ROUNDING = 0.05  # A whole `bag_size` may miss the number of lookups by this share.


def _share(part: float, whole: float) -> float:
    return min(round(float(part / whole), 3), 0.999)


def fit_lengths(samples: Sequence[Sample], bags: int, lookups: float) -> dict[str, Any]:
    lengths = np.concatenate([np.diff(sample.offsets) for sample in samples if sample.offsets is not None])
    filled = lengths[lengths > 0]
    law = next(name for most, name in _LENGTH_LAWS if filled.std() < most * filled.mean())
    empty = 1 - len(filled) / len(lengths)
    empty = empty if law == "fixed" or empty > 0.25 else 0.0  # The other laws draw some empty bags by themselves.
    mean = lookups / (bags * (1 - empty))
    size = max(round(mean), 1)
    if abs(size / mean - 1) > _ROUNDING:  # Longer bags, of which some are empty, give the right number of lookups.
        size = math.ceil(mean)
        empty = 1 - lookups / (bags * size)
    is_2d = all(sample.is_2d for sample in samples)
    if is_2d:
        return {"bags": bags, "bag_size": max(round(lookups / bags), 1), "input_2d": True}
    return {"bags": bags, "bag_size": size, "lengths": law, "empty_bags": _share(empty, 1)}


def _coverage(ids: NDArray[Any]) -> NDArray[Any]:
    """Return the share of the lookups that the hottest rows get, which a cache of so many rows would serve.

    Half of the ids rank the rows and the other half are counted, or chance would make any rows look hot.
    """
    first, second = np.array_split(np.random.RandomState(0).permutation(ids), 2)
    rows, counts = np.unique(first, return_counts=True)
    ranked = rows[np.argsort(-counts)][: np.count_nonzero(counts >= _LEAST_COUNT)]
    return np.array([np.isin(second, ranked[:top]).mean() for top in _TOP_ROWS[len(ranked) >= _TOP_ROWS]])


def _laws(ids: NDArray[Any], rows: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield each Zipf law, alone and beside hot rows, with how far it misses the coverage and the distinct rows."""
    coverage = _coverage(ids)
    distinct = len(np.unique(ids))
    tops = _TOP_ROWS[: len(coverage)]
    hot = np.concatenate([[1], tops, tops])[:, None]
    shares = np.concatenate([[0.0], coverage, 0.7 * coverage])[:, None]
    for exponent in _EXPONENTS:
        edges, running = zipf_groups(rows, exponent)
        sizes = np.diff(edges)
        covered = np.concatenate([[0], running / running[-1]])
        chances = (1 - shares) * np.diff(covered) / sizes + shares / hot * (edges[:-1] < hot)
        reached = (1 - (1 - chances.clip(max=1)) ** len(ids)) @ sizes
        expected = (1 - shares) * np.interp(tops, edges, covered) + shares * np.minimum(tops / hot, 1)
        misses = np.abs(expected - coverage).max(axis=1, initial=0) + np.abs(np.log(reached / distinct))
        misses += _PRICE_OF_AN_AXIS * (bool(exponent) + 2 * (shares[:, 0] > 0))
        best = misses.argmin()
        law = {"hot_share": _share(shares[best, 0], 1), "distribution": f"zipf:{exponent}" if exponent else "uniform"}
        yield misses[best], law | {"hot_ids": int(hot[best, 0]) if law["hot_share"] else 1}


def distinct_batches(samples: Sequence[Sample]) -> list[NDArray[Any]]:
    return list({sample.ids.tobytes(): sample.ids.ravel() for sample in samples}.values())


def fit_ids(samples: Sequence[Sample], rows: int, padding: int | None) -> dict[str, Any]:
    ids = np.concatenate(distinct_batches(samples))
    axes = dict[str, Any]()
    if padding is not None:
        axes["padding_share"] = _share(int((ids == padding).sum()), len(ids))
        ids = ids[ids != padding]
    return axes | (min(_laws(ids[:_MOST_FITTED], rows), key=lambda law: law[0])[1] if len(ids) else {})
