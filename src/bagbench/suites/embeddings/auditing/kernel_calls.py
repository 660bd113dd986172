"""The arguments with which a case calls its kernel, and the means to change them for a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from bagbench.suites.embeddings.checking.columns import as_matrix, rows_of, write_rows
from bagbench.suites.embeddings.inputs.lengths import Ints
from bagbench.suites.embeddings.timed.lookups import Lookups
from bagbench.suites.embeddings.timed.tensors import note_change

Kernel = Callable[..., Any]


def _torchs_bags(ids: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
    """The last offset means nothing for 2-D ids, and before 2.13 it could crash torch there."""
    if ids.dim() == 2:
        options["include_last_offset"] = False
    return F.embedding_bag(ids, *arguments, **options)


def torchs_function(is_pooled: bool) -> Kernel:
    return _torchs_bags if is_pooled else F.embedding


@dataclass(frozen=True)
class KernelCall:
    """One call of the kernel, for one batch of one table."""

    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def ids(self) -> torch.Tensor:
        return self.arguments[0]  # type: ignore[no-any-return]

    @property
    def table(self) -> torch.Tensor:
        return self.arguments[1]  # type: ignore[no-any-return]

    @property
    def offsets(self) -> torch.Tensor | None:
        third = self.arguments[2] if len(self.arguments) > 2 else None
        return third if isinstance(third, torch.Tensor) else None

    @property
    def weights(self) -> torch.Tensor | None:
        return self.options.get("per_sample_weights")

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        named = {"ids": self.ids, "table": self.table, "offsets": self.offsets, "weights": self.weights}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    def run(self, function: Kernel) -> Any:
        return function(*self.arguments, **self.options)


class CallRecorder:
    """A recorder binds the case's forward calls to itself, in place of the kernel."""

    def __init__(self, timed: Lookups) -> None:
        self._calls: list[KernelCall] = []
        self._forwards = list(timed.bind(self._record))

    def _record(self, *arguments: Any, **options: Any) -> None:
        self._calls.append(KernelCall(arguments, options))

    def calls_of(self, batch: int) -> list[KernelCall]:
        """Return a call for each table."""
        self._calls = []
        self._forwards[batch]()
        return self._calls


def overwrite(tensor: torch.Tensor, values: Any, undo: ExitStack) -> None:
    """Change a tensor in place as a training loop would, until `undo` ends."""
    undo.callback(note_change, tensor)
    undo.callback(tensor.data.copy_, tensor.data.clone())
    tensor.data.copy_(torch.as_tensor(values).view(tensor.shape))
    note_change(tensor)


def overwrite_rows(table: torch.Tensor, ids: Ints, rows: torch.Tensor, undo: ExitStack) -> None:
    matrix = as_matrix(table)
    undo.callback(note_change, table)
    undo.callback(write_rows, matrix, ids, rows_of(matrix, ids))
    write_rows(matrix, ids, rows)
    note_change(table)


def unseen_ids(batches: Ints, batch: int, random: np.random.Generator) -> Ints:
    """Return ids like those of the batch, half of which come from random places in another."""
    other = random.permutation(batches[random.integers(len(batches))])
    return np.where(random.random(len(other)) < 0.5, batches[batch], other)


def tensors_in(result: Any) -> Iterator[Any]:
    """Yield the parts of a call's result, which is a tensor, or nested lists and tuples of them."""
    if isinstance(result, list | tuple):
        for part in result:
            yield from tensors_in(part)
    else:
        yield result
