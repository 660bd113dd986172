"""Cuts a sequence into segments of constant level."""

import numpy as np

from bagbench.stats.groups import Floats


def segment(values: Floats, penalty: float) -> list[range]:
    """Find the segments that minimise the squared error about their means, plus `penalty` for each segment.

    This is optimal partitioning (Jackson et al., 2005). PELT's pruning would gain little, since it needs many change
    points and most histories have none.
    """
    count = len(values)
    near_zero = values - values[:1]  # Large sums would lose digits.
    sums = np.concatenate([[0.0], np.cumsum(near_zero)])
    inverse_lengths = 1 / np.arange(count, 0, -1)
    # A segment's mean removes its sum squared over its length from the error, so the best cut removes the most.
    most_removed = np.zeros(count + 1)  # For each length of a prefix, with the penalties paid.
    starts = [0] * (count + 1)
    for stop in range(1, count + 1):
        removed = most_removed[:stop] + (sums[stop] - sums[:stop]) ** 2 * inverse_lengths[count - stop :]
        starts[stop] = int(removed.argmax())
        most_removed[stop] = removed[starts[stop]] - penalty
    segments = []
    stop = count
    while stop:
        segments.append(range(starts[stop], stop))
        stop = starts[stop]
    return segments[::-1]
