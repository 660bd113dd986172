"""Faults that a test plants in this process's torch."""

import torch
import torch.nn.functional as F


def plant(monkeypatch, fault):
    """Make `fault(real, ids, table, ...)` stand in for both of torch's functions."""
    for name in ("embedding", "embedding_bag"):
        real = getattr(F, name)
        monkeypatch.setattr(F, name, lambda *args, real=real, **options: fault(real, *args, **options))


class ChangedGradient(torch.autograd.Function):
    """Unlike a hook on a view, this lets a sparse gradient through."""

    @staticmethod
    def forward(context, tensor, change):
        context.change = change
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


with_gradient = ChangedGradient.apply
