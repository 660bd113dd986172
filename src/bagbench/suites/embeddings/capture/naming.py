"""Names a table as its owner would: by its place in the model, or else by the line that looks it up."""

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

    def known(self, tensor: torch.Tensor) -> str | None:
        return self._names.get(id(tensor))

    def _remember(self, tensor: torch.Tensor, name: str) -> None:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = name
            weakref.finalize(tensor, partial(self._names.pop, id(tensor), None))

    def _search_models(self, table: torch.Tensor, frame: FrameType) -> None:
        """Go from the outermost module that is running, and name all its parameters at once."""
        methods = [outer for outer in _frames(frame) if outer.f_code.co_varnames[:1] == ("self",)]
        for method in reversed(methods):
            model = method.f_locals.get("self")
            is_bare = type(model) in (torch.nn.Embedding, torch.nn.EmbeddingBag)
            if isinstance(model, torch.nn.Module) and not is_bare and not self.known(table):
                for path, parameter in model.named_parameters():
                    self._remember(parameter, f"{type(model).__name__}.{path.removesuffix('.weight')}")

    def of(self, table: torch.Tensor, frame: FrameType) -> str:
        table = _owner(table)
        if name := self.known(table):
            return name
        if isinstance(table, torch.nn.Parameter):
            self._search_models(table, frame)
        if table.requires_grad and table.is_leaf:  # An optimizer may hold it.
            self._remember(table, _line(frame))
        return self.known(table) or _line(frame)
