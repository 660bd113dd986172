"""Finds the tables that another layer uses too, as a language model's output layer uses its table of tokens."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

_LOOKUP_NODES = ("EmbeddingBackward", "EmbeddingBagBackward")


def leaves_with_other_gradients(outputs: Iterable[object]) -> Iterator[torch.Tensor]:
    """Yield each leaf that gets a gradient from something other than a lookup in that very leaf."""
    waiting: list[Any] = [output.grad_fn for output in outputs if isinstance(output, torch.Tensor) and output.grad_fn]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        for source, _ in node.next_functions:
            if hasattr(source, "variable"):
                if not node.name().startswith(_LOOKUP_NODES):
                    yield source.variable
            elif source is not None and source not in seen:
                seen.add(source)
                waiting.append(source)
