"""torch.nn.functional.embedding."""

from functools import partial

import torch
import torch.nn.functional as F

from bagbench.cases.case import Case
from bagbench.operators.reference import Expected, PooledLookup
from bagbench.operators.table import Forward, TableOperator


class Embedding(TableOperator):
    def bind(self, batches: torch.Tensor) -> list[Forward]:
        options = {"padding_idx": self.case["padding_idx"], "sparse": self.case["sparse"]}
        return [partial(F.embedding, ids, self.table, **options) for ids in batches.unbind()]

    def expected_output(self, reference: PooledLookup) -> Expected:
        # An exact copy, of the padding row too: padding only stops the gradient.
        return Expected.exactly(reference.rows)

    @classmethod
    def gradient_rows(cls, case: Case) -> int:
        only_wraps_grad_output = case["sparse"] and case["padding_idx"] is None
        return 0 if only_wraps_grad_output else super().gradient_rows(case)
