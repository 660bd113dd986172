"""Cuts a sequence into segments of constant level."""

import numpy as np

from bagbench.stats.groups import Floats


def segment(values: Floats, penalty: float) -> list[range]:
    """Find the segments that minimise the squared error about their means, plus `penalty` for each segment.

    This is optimal partitioning (Jackson et al., 2005). PELT's pruning would gain little, since it needs many change
    points and most histories have none.
    """
    count = len(values)
    sums = np.concatenate([[0.0], np.cumsum(values - values[:1])])
    inverse_lengths = 1 / np.arange(count, 0, -1)
    # A segment's mean removes its sum squared over its length from the error, so the best cut removes the most.
    best = np.zeros(count + 1)
    starts = [0] * (count + 1)
    for stop in range(1, count + 1):
        removed = best[:stop] + (sums[stop] - sums[:stop]) ** 2 * inverse_lengths[count - stop :]
        starts[stop] = int(removed.argmax())
        best[stop] = removed[starts[stop]] - penalty
    segments = []
    stop = count
    while stop:
        segments.append(range(starts[stop], stop))
        stop = starts[stop]
    return segments[::-1]
