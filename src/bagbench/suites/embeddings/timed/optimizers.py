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


def optimizer_for(name: str, tables: Any, sparse: bool, epsilon: float, fused: bool) -> torch.optim.Optimizer:
    form: dict[str, Any] = {"fused": True} if fused else {}  # fused=False would also turn off CUDA's foreach form.
    if name == "sgd":
        return torch.optim.SGD(tables, lr=TIMED_RATE, **form)
    if name == "adamw":
        return torch.optim.AdamW(tables, lr=TIMED_RATE, eps=epsilon, weight_decay=WEIGHT_DECAY, **form)
    adam = torch.optim.SparseAdam if sparse else torch.optim.Adam
    kinds: dict[str, Any] = {"adagrad": torch.optim.Adagrad, "rwsadagrad": RowWiseAdagrad, "adam": adam}
    made: torch.optim.Optimizer = kinds[name](tables, lr=TIMED_RATE, eps=epsilon, **form)
    return made


def set_rates(optimizers: Sequence[torch.optim.Optimizer], rate: float) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        group["lr"] = rate
