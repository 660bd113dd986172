"""The optimizers that update a case's tables in a step."""

from collections.abc import Sequence
from typing import Any

import torch

from bagbench.suites.embeddings.timed.rates import TIMED_RATE, WEIGHT_DECAY


class RowWiseAdagrad(torch.optim.Optimizer):
    """Each row has one accumulator, which grows by the mean of the row's squared gradient."""

    def __init__(self, tables: Sequence[torch.Tensor], lr: float, eps: float) -> None:
        super().__init__(tables, {"lr": lr, "eps": eps})
        for table in tables:
            self.state[table]["sum"] = table.new_zeros(len(table))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for table in group["params"]:
            total = self.state[table]["sum"]
            if table.grad.is_sparse:
                merged = table.grad.coalesce()  # The update is not linear, so repeats are added up first.
                ids = merged.indices()[0]
                rows = merged.values()
                total.index_add_(0, ids, rows.square().mean(dim=1))
                table.index_add_(0, ids, rows / (total[ids].sqrt() + group["eps"])[:, None], alpha=-group["lr"])
            else:
                total.add_(table.grad.square().mean(dim=1))
                table.addcdiv_(table.grad, (total.sqrt() + group["eps"])[:, None], value=-group["lr"])


def _count_update(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """torch's fused optimizers leave the version counter alone, by which a kernel renews its packed copy."""
    for group in optimizer.param_groups:
        for table in group["params"]:
            torch.autograd.graph.increment_version(table)


def optimizer_for(name: str, tables: Any, sparse: bool, epsilon: float, fused: bool) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": TIMED_RATE}
    if name != "sgd":
        options["eps"] = epsilon
    if name == "adamw":
        options["weight_decay"] = WEIGHT_DECAY
    if fused:  # fused=False would also turn off CUDA's foreach form.
        options["fused"] = True
    kinds: dict[str, Any] = {
        "sgd": torch.optim.SGD,
        "adagrad": torch.optim.Adagrad,
        "rwsadagrad": RowWiseAdagrad,
        "adam": torch.optim.SparseAdam if sparse else torch.optim.Adam,
        "adamw": torch.optim.AdamW,
    }
    optimizer: torch.optim.Optimizer = kinds[name](tables, **options)
    if fused:
        optimizer.register_step_post_hook(_count_update)
    return optimizer


def set_rates(optimizers: Sequence[torch.optim.Optimizer], rate: float) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        group["lr"] = rate
