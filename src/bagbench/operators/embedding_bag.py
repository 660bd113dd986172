"""torch.nn.functional.embedding_bag."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from bagbench.operators.table import Forward, TableOperator


class EmbeddingBag(TableOperator):
    def bind(self, batches: torch.Tensor) -> list[Forward]:
        case = self.case
        options = {name: case[name] for name in ("mode", "sparse", "include_last_offset", "padding_idx")}
        if case["input_2d"]:
            batches, offsets = batches.view(-1, case["bags"], case["bag_size"]), None
        else:
            edges = np.concatenate([[0], np.cumsum(self.inputs.lengths)])
            offsets = self.index_tensor(edges if case["include_last_offset"] else edges[:-1])
        return [partial(F.embedding_bag, ids, self.table, offsets, **options) for ids in batches.unbind()]
