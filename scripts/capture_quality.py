"""Measures what capture costs, and how well its sweep imitates the model. Use an otherwise idle machine.

python scripts/capture_quality.py

A small DLRM and a small transformer train for a few steps. Each forward case of the captured sweep then takes turns, in
this process, with the model's own calls on its own tensors.
"""

import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import bagbench
from bagbench.engine.worker.building import build
from bagbench.sweeps.files import load_sweep

STEPS = 8


def skewed(random: np.random.Generator, rows: int, *shape: int) -> torch.Tensor:
    """Draw log-normal ranks, which follow none of the laws that a sweep can name."""
    return torch.from_numpy(random.lognormal(np.log(rows) / 2, 2.5, shape).astype(np.int64) * 7919 % rows)


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        shapes = (500_000, "sum"), (50_000, "sum"), (20_000, "mean"), (300, "sum")
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, 64, mode=mode, sparse=True) for rows, mode in shapes)
        self.top = nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1))
        self.optimizer = torch.optim.SGD(self.parameters(), lr=1e-3)

    def batch(self, random: np.random.Generator) -> list:
        features = []
        for number, table in enumerate(self.tables):
            lengths = random.poisson(25, 1024) if number % 2 else random.geometric(1 / 30, 1024)
            rows = table.num_embeddings
            count = int(lengths.sum())
            ids = torch.from_numpy(random.integers(rows, size=count)) if number == 1 else skewed(random, rows, count)
            features.append((ids, torch.from_numpy(np.cumsum(lengths) - lengths)))
        return features

    def forward(self, features: list) -> torch.Tensor:
        return self.top(
            torch.cat([table(*arguments) for table, arguments in zip(self.tables, features, strict=True)], 1)
        )


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(30_000, 256, padding_idx=0)
        self.places = nn.Embedding(128, 256)
        self.layer = nn.TransformerEncoderLayer(256, 4, 256, dropout=0, batch_first=True)
        self.optimizer = torch.optim.AdamW(self.parameters())

    def batch(self, random: np.random.Generator) -> torch.Tensor:
        is_token = torch.arange(128) < torch.from_numpy(random.integers(40, 129, (16, 1)))
        return torch.where(is_token, skewed(random, 30_000, 16, 128), 0)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.layer(self.tokens(ids) + self.places(torch.arange(128).expand_as(ids)))


def train(model: nn.Module, batches: list, context: object) -> float:
    with context:
        start = time.perf_counter()
        for batch in batches:
            model(batch).square().mean().backward()
            model.optimizer.step()
            model.optimizer.zero_grad()
        return time.perf_counter() - start


def own_calls(model: nn.Module, batches: list) -> dict:
    calls = defaultdict(list)
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
    hooks = [
        table.register_forward_pre_hook(lambda m, given: calls[len(m.weight)].append(partial(m, *given)))
        for table in tables
    ]
    for batch in batches:
        model(batch)
    for hook in hooks:
        hook.remove()
    return calls


def seconds(calls: list) -> float:
    """The first half of the calls wins back the caches."""
    times = []
    for call in itertools.islice(itertools.cycle(calls), 4 * STEPS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.fmean(times[2 * STEPS :])


def measure(model: nn.Module, sweep: Path) -> None:
    batches = [model.batch(np.random.default_rng(step)) for step in range(STEPS)]
    train(model, batches, nullcontext())
    costs = [train(model, batches, bagbench.capture(sweep)) / train(model, batches, nullcontext()) for _ in range(7)]
    print(f"{type(model).__name__}: steps take {statistics.median(costs):.2f} times as long under capture")
    theirs = own_calls(model, batches)
    for case in (case for case in load_sweep(str(sweep)).cases if case["phase"] == "forward"):
        ours = build(case).calls
        turns = [(seconds(theirs[case["rows"]]), seconds(ours)) for _ in range(15)]
        ratio = statistics.median(b / a for a, b in turns)
        seconds = statistics.median(a for a, _ in turns)
        print(f"  {case['rows']:,} rows: the model takes {seconds * 1e6:.0f} µs, and the sweep {ratio:.2f} times that")
    words = ["run", "--sweep", sweep, "--processes", "1", "--out", sweep.with_suffix(".json")]
    done = subprocess.run([sys.executable, "-m", "bagbench", *words], capture_output=True, text=True)
    print(f"  the sweep exits {done.returncode}: {re.findall(r'.* cases measured[^;]*', done.stdout + done.stderr)}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for kind in (Dlrm, Transformer):
            measure(kind(), Path(folder, "mine.toml"))
