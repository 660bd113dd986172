"""Probes are inputs whose sums are exact in the dtype, however hot a row is.

A 16-bit sum of hundreds of ordinary values has so wide a worst-case bound that zero passes. A probe keeps the ids, and
with them the kernel's path, but its values are mostly zero and otherwise small whole multiples of a unit. Their sums
are then exact in any order, with atomics too. All terms of a sum have one sign, so nothing cancels.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from bagbench.suites.embeddings.checking.tables import CheckedTable
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.timed.rates import LEARNING_RATE

TABLE_UNIT = LEARNING_RATE  # A step then keeps the table's values whole multiples of it.
_TILE_ROWS = 251  # The period is prime, as that of the real values is.
_DENSEST = 0.5  # With no zeros, all bags would have the same gradient, and a mix-up would not show.
# Each probe is up to this many times thinner than the last. Sums of 2 to 64 terms are exact in bfloat16, so each row
# meets a probe that suits it.
_THINNING = 32


@dataclass(frozen=True)
class Probe:
    """A probe makes the values that stand in for one table's."""

    table: CheckedTable
    group: int  # The number of columns that are added into each value that is compared.
    random: np.random.Generator

    @property
    def _terms(self) -> float:
        """Return how many non-zero terms a sum should have.

        Whole numbers are exact up to 2 / eps. A quarter of that allows for terms of 2 and for chance. A mean's
        terms are never exact, so it gets as few as keep its tolerance near 3%.
        """
        exact_up_to = 2 / torch.finfo(self.table.dtype).eps
        has_inexact_terms = self.table.mode == "mean" or self.table.scales_by_frequency
        return exact_up_to / (64 if has_inexact_terms else 4)

    @property
    def _longest_bag(self) -> int:
        return max(1, int(self.table.lengths.max()))

    @property
    def _weight_density(self) -> float:
        """Return the share of non-zero weights. Only weights can thin out the lookups of one row within one bag."""
        weights = self.table.weights
        has_weight_for_each_lookup = weights is not None and weights.entries is None
        return min(1.0, self._terms / self._longest_bag) if has_weight_for_each_lookup else 1.0

    def densities(self, hottest_row: int, hottest_weight: int) -> list[float]:
        """Return the share of non-zero output gradients in each probe. The arguments count lookups in one batch."""
        most_terms = max(hottest_row * self.group * self._weight_density, hottest_weight * self.table.dim, 1)
        densest = min(_DENSEST, torch.finfo(self.table.dtype).max / 4 / most_terms)  # No sum may overflow float16.
        # The densities fall in a geometric series, down to one at which the hottest sum is exact.
        total_thinning = max(1.0, densest * most_terms / self._terms)
        steps = math.ceil(math.log(total_thinning, _THINNING))
        return [densest / total_thinning ** (step / max(steps, 1)) for step in range(steps + 1)]

    def _scattered(self, shape: tuple[int, int], rows: Ints, density: float, largest: int) -> torch.Tensor:
        """Draw whole numbers, of which at least one is not zero. The non-zero ones lie in `rows`."""
        values = np.zeros(shape, dtype=np.int8)
        count = math.ceil(density * len(rows) * shape[1])
        cells = self.random.choice(rows, count), self.random.integers(shape[1], size=count)
        values[cells] = self.random.integers(1, largest + 1, count, dtype=np.int8)
        return torch.from_numpy(values)

    def table_tile(self, rows: int) -> torch.Tensor:
        rows = min(rows, _TILE_ROWS)
        density = min(_DENSEST, self._terms / (self._longest_bag * self._weight_density * self.group))
        return self._scattered((rows, self.table.dim), np.arange(rows), density, 2) * TABLE_UNIT

    def weights(self, count: int) -> torch.Tensor:
        is_kept = self.random.random((count, 1)) < self._weight_density
        return torch.from_numpy(np.where(is_kept, self.random.integers(1, 3, (count, 1)), 0))

    def grad_output(self, density: float) -> torch.Tensor:
        """Draw a negative gradient, so that a step adds to the table."""
        lengths = self.table.lengths
        return -self._scattered((len(lengths), self.table.dim), np.flatnonzero(lengths), density, 1)
