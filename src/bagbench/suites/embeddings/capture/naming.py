"""Names a table as its owner would: by its place in the model, or else by the line that looks it up."""

import itertools
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_TORCH = str(Path(torch.__file__).parent)


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _line(frame: FrameType) -> str:
    """Leave the folder out, since the sweep may be published."""
    outside_torch = (outer for outer in _frames(frame) if not outer.f_code.co_filename.startswith(_TORCH))
    caller = next(outside_torch, frame)
    return f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"


def _copied_leaf(table: torch.Tensor) -> torch.Tensor | None:
    """Follow the gradient back through operations with one input, such as a cast, to a leaf of the table's size."""
    node: Any = table.grad_fn
    while node is not None and not hasattr(node, "variable"):
        inputs = [source for source, _ in node.next_functions if source is not None]
        node = inputs[0] if len(inputs) == 1 else None
    if node is None or node.variable.numel() != table.numel():
        return None
    leaf: torch.Tensor = node.variable
    return leaf


def _owner(table: torch.Tensor) -> torch.Tensor:
    """Return the tensor that a model or an optimizer would hold: the table, or what it is a view or a copy of."""
    if isinstance(table, torch.nn.Parameter):
        return table
    base = table._base
    if base is not None and (isinstance(base, torch.nn.Parameter) or base.requires_grad):
        table = base
    leaf = _copied_leaf(table)
    return table if leaf is None else leaf


class TableNames:
    """Remembers each table's name, without keeping the table alive."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._taken: set[str] = set()
        self.of_linear_layers: set[str] = set()  # The names of the weights that a Linear module has too.

    def known(self, tensor: torch.Tensor) -> str | None:
        return self._names.get(id(tensor))

    def _remember(self, tensor: torch.Tensor, name: str) -> None:
        """Two tables that one line looks up, or two models of one class, get a number to tell them apart."""
        if id(tensor) in self._names:
            return
        numbered = (f"{name} #{number}" for number in itertools.count(2))
        unique = next(each for each in itertools.chain([name], numbered) if each not in self._taken)
        self._names[id(tensor)] = unique
        self._taken.add(unique)
        weakref.finalize(tensor, partial(self._forget, id(tensor)))

    def _forget(self, address: int) -> None:
        self._taken.discard(self._names.pop(address))

    def _search_models(self, table: torch.Tensor, frame: FrameType) -> None:
        """Go from the outermost module that is running, and name all its parameters at once."""
        methods = [outer for outer in _frames(frame) if outer.f_code.co_varnames[:1] == ("self",)]
        for method in reversed(methods):
            model = method.f_locals.get("self")
            is_bare = type(model) in (torch.nn.Embedding, torch.nn.EmbeddingBag)
            if isinstance(model, torch.nn.Module) and not is_bare and not self.known(table):
                for path, parameter in model.named_parameters():
                    self._remember(parameter, f"{type(model).__name__}.{path.removesuffix('.weight')}")
                for layer in model.modules():
                    if type(layer) is torch.nn.Linear and (name := self.known(layer.weight)):
                        self.of_linear_layers.add(name)

    def of(self, table: torch.Tensor, frame: FrameType) -> str:
        table = _owner(table)
        if name := self.known(table):
            return name
        if isinstance(table, torch.nn.Parameter):
            self._search_models(table, frame)
        if table.requires_grad and table.is_leaf:  # An optimizer may hold it.
            self._remember(table, _line(frame))
        return self.known(table) or _line(frame)
