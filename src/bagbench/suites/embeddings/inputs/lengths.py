"""Draws bag lengths. The bags that `empty_bags` leaves alone always average exactly `bag_size`."""

import numpy as np
from numpy.typing import NDArray

from bagbench.suites.embeddings.counts import filled_bags
from bagbench.suites.embeddings.tables import Spec

Ints = NDArray[np.int64]


def _uniform(random: np.random.RandomState, bags: int, mean: int) -> Ints:
    """Each drawn length has a partner as far on the other side of the mean, which keeps the mean exact."""
    half = random.randint(0, 2 * mean + 1, bags // 2, dtype=np.int64)
    odd_bag = np.full(bags % 2, mean, dtype=np.int64)
    return random.permutation(np.concatenate([half, 2 * mean - half, odd_bag]))


def _heavy_tailed(random: np.random.RandomState, bags: int, mean: int) -> Ints:
    """Draw from a Lomax distribution with shape 2, which has a finite mean and no finite variance."""
    weights = (1024 * (1 / np.sqrt(1 - random.random_sample(bags)) - 1)).astype(np.int64) + 1
    running = np.cumsum(weights)
    ends = np.rint(running / running[-1] * (bags * mean)).astype(np.int64)
    return np.asarray(np.diff(ends, prepend=0))


def draw_lengths(random: np.random.RandomState, case: Spec) -> Ints:
    """Draw each bag's length. Empty bags are evenly spaced, and the first bag is never one of them."""
    bags = case["bags"]
    bag_size = case["bag_size"]
    empty_share = case["empty_bags"]
    is_filled = np.diff(np.floor(np.arange(bags + 1) * empty_share)) == 0
    lengths = np.zeros(bags, dtype=np.int64)
    if case["lengths"] == "fixed":
        lengths[is_filled] = bag_size
    else:
        draw = _uniform if case["lengths"] == "uniform" else _heavy_tailed
        lengths[is_filled] = draw(random, filled_bags(bags, empty_share), bag_size)
    return lengths
