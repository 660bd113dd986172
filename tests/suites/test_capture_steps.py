"""What capture records of a model's step."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import bagbench
from bagbench.sweeps.files import load_sweep

pytestmark = pytest.mark.usefixtures("cli", "one_thread")
IDS = torch.arange(8)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice = nn.Embedding(30, 4)
        self.equal = nn.ModuleList([nn.Embedding(40, 4), nn.Embedding(40, 4)])
        self.tied_to_module = nn.Embedding(50, 4)
        self.head = nn.Linear(4, 50)
        self.head.weight = self.tied_to_module.weight
        self.tied_by_hand = nn.Embedding(60, 4)

    def forward(self):
        tables = [self.twice, self.twice, *self.equal, self.tied_to_module, self.tied_by_hand]
        hidden = sum(table(IDS) for table in tables)
        return self.head(hidden).sum() + (hidden @ self.tied_by_hand.weight.T).sum()


def test_repeated_equal_and_tied_tables_keep_their_names_and_calls(monkeypatch):
    """The first step is cold, and one of the others has a validation. Neither is the usual step."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("bagbench.suites.embeddings.capture.watcher.time", clock)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with bagbench.capture("m.toml"):
        for seconds in (9, 0.04, 5, 0.05, 0.06):
            clock.now += seconds
            model().backward()
            if seconds == 5:
                model()
            optimizer.step()
    sweep = load_sweep("m.toml")
    assert sweep.step.seconds == 0.05
    assert {use.table: (use.calls, use.tied) for use in sweep.step.uses} == {
        "Model.twice": (2, False),
        "Model.equal.0": (1, False),
        "Model.equal.1": (1, False),
        "Model.tied_to_module": (1, True),
        "Model.tied_by_hand": (1, True),
    }
    steps = {case["rows"]: case for case in sweep.cases if case["phase"] == "step"}
    assert sweep.step.names[steps[40].id] == ["Model.equal.0", "Model.equal.1"]
    assert {(case["optimizer"], case["fused"]) for case in steps.values()} == {("adamw", True)}


def test_one_step_gives_no_time_and_says_so(capsys):
    model = Model()
    with bagbench.capture("m.toml"):
        model().backward()
        torch.optim.SGD(model.parameters()).step()
    assert load_sweep("m.toml").step.seconds is None
    assert "no step_seconds" in capsys.readouterr().err


def test_a_loop_whose_lookups_run_in_other_threads_stops_after_its_steps():
    table = nn.Embedding(10, 4)
    optimizer = torch.optim.SGD(table.parameters())
    steps_taken = 0
    with ThreadPoolExecutor(4) as pool, bagbench.capture("m.toml", steps=3):
        for _ in range(9):
            sum(pool.map(table, [IDS] * 4)).sum().backward()
            optimizer.step()
            steps_taken += 1
    assert steps_taken == 3
    assert "from 12 calls" in Path("m.toml").read_text()
    assert load_sweep("m.toml").step.tables[0].calls == 4


def test_threads_that_serve_lookups_are_counted_exactly_and_go_on(capsys):
    gc.collect()
    table = nn.Embedding(10, 4)
    with ThreadPoolExecutor(4) as pool, bagbench.capture("m.toml", steps=50):
        outputs = list(pool.map(table, [IDS] * 200))
    assert len(outputs) == 200
    assert "from 50 calls" in Path("m.toml").read_text()
    assert capsys.readouterr().err.count("cannot stop lookups that run in another thread") == 1
