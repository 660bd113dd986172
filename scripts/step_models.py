"""Three training loops for step_quality.py, which can take a change that `bagbench advise` names.

python scripts/step_models.py MODEL [CHANGE]

CHANGE is an entry of `changes` in advise's JSON. The loop takes a step for each line of its input, and prints the time.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

BATCHES = 16
OPTIMIZERS = {"adagrad": torch.optim.Adagrad, "adam": torch.optim.SparseAdam, "adamw": torch.optim.AdamW}


def tower() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 64))


class TwoTowers(nn.Module):
    optimizer = "adamw"

    def __init__(self) -> None:
        super().__init__()
        self.history = nn.EmbeddingBag(100_000, 32, mode="mean", padding_idx=0)
        self.item = nn.Embedding(50_000, 32)
        self.user_tower = tower()
        self.item_tower = tower()

    def batch(self) -> tuple:
        history = (torch.rand(256, 50) ** 4 * 99_999).long() + 1
        history[torch.arange(50) >= torch.randint(1, 51, (256, 1))] = 0
        return history, (torch.rand(256) ** 3 * 50_000).long()

    def forward(self, history: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        users = F.normalize(self.user_tower(self.history(history)))
        scores = users @ F.normalize(self.item_tower(self.item(items))).T
        return F.cross_entropy(10 * scores, torch.arange(256))


class Dlrm(nn.Module):
    """As in Meta's DLRM, the tables have sparse gradients."""

    optimizer = "adagrad"

    def __init__(self) -> None:
        super().__init__()
        sizes = 300_000, 20_000, 300
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, 64, mode="sum", sparse=True) for rows in sizes)
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, 64))
        self.top = nn.Sequential(nn.Linear(80, 128), nn.ReLU(), nn.Linear(128, 1))

    def batch(self) -> tuple:
        shapes = zip(self.tables, (30, 10, 1), strict=True)
        ids = [(torch.rand(512, size) ** 3 * table.num_embeddings).long() for table, size in shapes]
        return torch.rand(512, 13), ids, torch.rand(512, 1).round()

    def forward(self, dense: torch.Tensor, ids: list, clicks: torch.Tensor) -> torch.Tensor:
        bottom = self.bottom(dense)
        vectors = torch.stack([bottom, *(table(bags) for table, bags in zip(self.tables, ids, strict=True))], 1)
        products = (vectors @ vectors.transpose(1, 2)).flatten(1)
        return F.binary_cross_entropy_with_logits(self.top(torch.cat([bottom, products], 1)), clicks)


class DistilGpt2(nn.Module):
    """Only the table of tokens is trained. The output layer is tied to it."""

    optimizer = "adamw"

    def __init__(self) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        self.gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").requires_grad_(False)
        self.gpt.get_input_embeddings().requires_grad_(True)

    def batch(self) -> tuple:
        return ((torch.rand(1, 32) ** 4 * 50_000).long(),)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.gpt(ids, labels=ids).loss


MODELS = {"two_towers": TwoTowers, "dlrm": Dlrm, "distilgpt2": DistilGpt2}


class OnFbgemm(nn.Module):
    def __init__(self, table: nn.EmbeddingBag, optimizer: str) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        super().__init__()
        kinds = {"adagrad": tbe.OptimType.EXACT_ADAGRAD, "rwsadagrad": tbe.OptimType.EXACT_ROWWISE_ADAGRAD}
        place = tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU
        self.table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(*table.weight.shape, *place)], optimizer=kinds[optimizer]
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.table(ids.flatten(), torch.arange(0, ids.numel() + 1, ids.shape[1], dtype=ids.dtype))


def optimizer_for(name: str, parameters: list, fused: bool = False) -> torch.optim.Optimizer:
    if name == "rwsadagrad":
        from bagbench.suites.embeddings.timed.optimizers import RowWiseAdagrad

        return RowWiseAdagrad(parameters, lr=1e-3, eps=1e-10)
    return OPTIMIZERS[name](parameters, lr=1e-3, **({"fused": True} if fused else {}))


def apply(change: dict, model: nn.Module) -> list[torch.optim.Optimizer]:
    """Make the change, and return the table's own optimizer if it still has one."""
    values = change["set"]
    if "padding_idx" in values:
        sys.exit("This script cannot drop the padding.")
    path = change["name"].partition(".")[2]
    table = model.get_submodule(path)
    optimizer = values.get("optimizer", model.optimizer)
    torch.set_num_threads(values.get("threads", 1))
    if "impl" in values:
        table = OnFbgemm(table, optimizer)
        model.set_submodule(path, table)
    if "index_dtype" in values:
        table.register_forward_pre_hook(lambda _, inputs: inputs[0].int())
    if "impl" in values:
        return []  # FBGEMM updates its table itself.
    table.sparse = values.get("sparse", table.sparse)
    if "dtype" in values:
        table.to(getattr(torch, values["dtype"]))
        table.register_forward_hook(lambda *arguments: arguments[-1].float())
    return [optimizer_for(optimizer, [table.weight], values.get("fused", False))]


def training_step(name: str, change: dict | None) -> Callable[[int], None]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = MODELS[name]()
    batches = [model.batch() for _ in range(BATCHES)]
    optimizers = apply(change, model) if change else []
    taken = {parameter for optimizer in optimizers for parameter in optimizer.param_groups[0]["params"]}
    if others := [parameter for parameter in model.parameters() if parameter.requires_grad and parameter not in taken]:
        optimizers.append(optimizer_for(model.optimizer, others))

    def step(number: int) -> None:
        model.zero_grad()
        model(*batches[number % BATCHES]).backward()
        for optimizer in optimizers:
            optimizer.step()

    return step


if __name__ == "__main__":
    take_step = training_step(sys.argv[1], json.loads(sys.argv[2]) if sys.argv[2:] else None)
    for count, _ in enumerate(sys.stdin):
        start = time.perf_counter()
        take_step(count)
        print(time.perf_counter() - start, flush=True)
