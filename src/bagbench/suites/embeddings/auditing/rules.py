"""What a kernel must leave alone, and what its results must be besides right."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch

from bagbench.model.operator import BrokenRule
from bagbench.suites.embeddings.auditing.kernel_calls import KernelCall
from bagbench.suites.embeddings.checking.tables import CheckedTable


def require_plain(result: torch.Tensor) -> None:
    if type(result) is not torch.Tensor or result.is_neg():
        kind = "a lazily negated view" if type(result) is torch.Tensor else f"a {type(result).__name__}"
        raise BrokenRule(
            f"it returns {kind}, which can put its work off until after the timed call. Return a plain torch.Tensor"
        )


def _addresses(tensor: torch.Tensor) -> range:
    elements = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size())


def require_own_memory(results: Sequence[torch.Tensor], inputs: Mapping[str, torch.Tensor]) -> None:
    """All the results are still alive. A sparse gradient is exempt, since torch's own holds views of its inputs."""
    spans = sorted((_addresses(result) for result in results if not result.is_sparse), key=lambda span: span.start)
    if any(second.start < first.stop for first, second in pairwise(spans)):
        raise BrokenRule(
            "it returns the same memory from two calls, so it replays a result, or overwrites one that its caller "
            "still holds. Compute a new tensor in each call"
        )
    for name, tensor in inputs.items():
        of_input = _addresses(tensor)
        if any(span.start < of_input.stop and of_input.start < span.stop for span in spans):
            raise BrokenRule(f"its result is a view of the {name}, and would change with it. Return a new tensor")


def require_same_indices(call: KernelCall, table: CheckedTable, batch: int) -> None:
    if not np.array_equal(call.ids.cpu().numpy().ravel(), table.ids[batch]):
        raise BrokenRule("it changes the ids, which it should only read")
    if call.offsets is not None:
        edges = np.concatenate([[0], np.cumsum(table.lengths)])
        if not np.array_equal(call.offsets.cpu().numpy(), edges[: len(call.offsets)]):
            raise BrokenRule("it changes the offsets, which it should only read")


def require_same_values(table: CheckedTable) -> None:
    if not table.grad_output.is_wholly_intact():
        raise BrokenRule(
            "its backward overwrites the output's gradient. Autograd's rule is that backward never changes the "
            "gradients that it is given, since other operators may share them"
        )
    for name, values in (("table", table.table), ("weights", table.weights)):
        if values and not values.is_wholly_intact():
            raise BrokenRule(f"it changes the {name}, which it should only read")
