import gc
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import wait_for
from torch import nn
from torch.nn.functional import embedding, embedding_bag

import bagbench
from bagbench.engine.worker.building import build
from bagbench.model.case import Case
from bagbench.suites.embeddings.capture.fitting import fit_ids, fit_lengths
from bagbench.suites.embeddings.capture.journal import Sample
from bagbench.suites.embeddings.counts import lookup_count
from bagbench.suites.embeddings.inputs.lookup import draw_lookup
from bagbench.sweeps.files import load_sweep

pytestmark = pytest.mark.usefixtures("cli", "one_thread")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(
            [nn.EmbeddingBag(5000, 8, mode="mean", sparse=True), nn.EmbeddingBag(70, 4, mode="sum")]
        )
        self.tokens = nn.Embedding(900, 16, padding_idx=0, max_norm=2.0)

    def forward(self):
        first = self.bags[0](torch.randint(5000, (640,)), torch.arange(0, 640, 10))
        second = self.bags[1](torch.randint(70, (64, 3)), per_sample_weights=torch.rand(64, 3, requires_grad=True))
        tokens = self.tokens(torch.randint(1, 900, (4, 40)) * (torch.arange(40) < 30))
        return torch.cat([first, second], 1).square().sum() + tokens.sum()


def train(steps):
    torch.manual_seed(0)
    model = Model()
    losses = []
    optimizers = [
        torch.optim.SparseAdam(model.bags[0].parameters()),
        torch.optim.SGD(model.bags[1].parameters(), lr=0.01, momentum=0.9),
        torch.optim.RMSprop(model.tokens.parameters()),
    ]
    for _ in range(steps):
        losses.append((loss := model()).item())
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return losses, torch.rand(1).item()


def last_phases():
    return {case["rows"]: case for case in load_sweep("mine.toml").cases}


def has(case, **axes):
    return {name: case[name] for name in axes} == axes


def test_the_sweep_holds_what_the_model_does_and_its_results_do_not_change(capsys):
    real = torch.embedding, torch.embedding_bag
    with bagbench.capture("mine.toml"):
        watched = train(5)
    assert (watched, (torch.embedding, torch.embedding_bag)) == (train(5), real)
    cases = last_phases()
    text = Path("mine.toml").read_text()
    assert has(
        cases[5000], bags=64, bag_size=10, mode="mean", sparse=True, phase="step", optimizer="adam", api="module"
    )
    assert has(cases[5000], distribution="uniform", grad_layout="sliced", batches=5, input_2d=False)
    assert has(cases[70], input_2d=True, bag_size=3, per_sample_weights="learned", phase="step", optimizer="sgd")
    assert has(cases[900], ids_shape=(4, 40), padding_share=0.25, max_norm=2, phase="backward", grad_layout="expanded")
    assert "# Model.bags.0: 5 calls, 33.3% of all." in text and sorted(Path().iterdir()) == [Path("mine.toml")]
    said = capsys.readouterr().err
    assert all(words in where for words in ("optimizer, RMSprop", "SGD's momentum") for where in (text, said))
    for case in load_sweep("mine.toml").cases:
        build(case).check()


def test_a_trace_replays_the_very_ids_on_the_whole_table():
    ids = torch.tensor([3, 0, 3, 7, 9])
    offsets = torch.tensor([0, 0, 4])
    table = torch.ones(5000, 4)
    with bagbench.capture("mine.toml", trace=True):
        embedding_bag(ids, table, offsets, padding_idx=0)
        embedding(ids[1:].view(2, 2), table[:20])
    bags, plain = (build(case) for case in load_sweep("mine.toml").cases)
    assert bags.timed.inputs[0].ids.tolist() == [[3, 0, 3, 7, 9]]
    assert bags.timed.inputs[0].lengths.tolist() == [0, 4, 1]
    assert plain.timed.inputs[0].ids.tolist() == [[0, 3, 7, 9]]
    assert (len(bags.timed.table), len(plain.timed.table)) == (5000, 20)
    bags.check()
    plain.check()


def test_sizes_that_vary_fold_into_a_few_typical_cases():
    table = nn.Embedding(100, 4)
    random = np.random.default_rng(0)
    with bagbench.capture("mine.toml"):
        for typical in [1, 200, 5000] * 60:
            table(torch.zeros(round(typical * random.uniform(0.8, 1.2)), dtype=torch.long))
    assert [case["lookups"] for case in load_sweep("mine.toml").cases] == pytest.approx([1, 200, 5000], rel=0.05)


def infer(steps):
    model = Model()
    return [model() for _ in range(steps)]


@pytest.mark.parametrize(("work", "calls"), [(lambda: train(50), 9), (lambda: infer(50), 9)])
def test_it_stops_after_the_steps_with_or_without_an_optimizer(work, calls):
    gc.collect()
    with bagbench.capture("mine.toml", steps=3):
        work()
        pytest.fail("The block went on.")
    assert f"from {calls} calls" in Path("mine.toml").read_text()


def test_memory_does_not_grow_with_the_steps():
    table = nn.Embedding(100, 4)
    ids = torch.zeros(10_000, dtype=torch.long)
    held = []
    with bagbench.capture("mine.toml"):
        tracemalloc.start()
        for _ in range(2):
            for _ in range(260):
                embedding(ids, table.weight * 2)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[1] - held[0] < 2000


def test_what_cannot_be_expressed_is_said_and_the_rest_is_kept():
    ids = torch.arange(4)
    model = nn.ModuleDict({"a\n[[sweep]]": nn.Embedding(10, 4)})
    model.forward = (lambda self: self["a\n[[sweep]]"](ids)).__get__(model)
    with pytest.raises(KeyError), bagbench.capture("mine.toml"):
        embedding(ids, torch.ones(10, 4, dtype=torch.int8))
        embedding(ids[:0], torch.ones(10, 4))
        torch.vmap(embedding, (0, None))(ids.view(2, 2), torch.ones(10, 4))
        assert torch.equal(torch.jit.script(model["a\n[[sweep]]"])(ids), model())
        raise KeyError
    text = Path("mine.toml").read_text()
    assert all(words in text for words in ("cannot express its dtype", "without any ids", "could not be read"))
    assert len(load_sweep("mine.toml").cases) == 1 and str(Path(__file__).parent) not in text


SCRIPT = """
import os, sys, time
os.environ["OMP_NUM_THREADS"] = "1"
import torch
from neighbour import ROWS
table = torch.nn.Embedding(ROWS, 4)
table(torch.arange(8))
print(__name__, sys.argv, torch.get_num_threads(), flush=True)
open("ready", "w").close()
exec(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("ending", "sent", "status"),
    [("1 / 0", None, 1), ("os.kill(os.getpid(), 9)", None, 137), ("time.sleep(60)", signal.SIGINT, 130)],
)
def test_a_script_runs_as_under_python_and_leaves_its_sweep_however_it_ends(ending, sent, status):
    Path("code").mkdir()
    Path("code/train.py").write_text(SCRIPT)
    Path("code/neighbour.py").write_text("ROWS = 77")
    words = [sys.executable, "-m", "bagbench", "capture", "--out", "mine.toml", "code/train.py", "--out", ending]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as command:
        if sent:
            wait_for(Path("ready").exists)
            command.send_signal(sent)
        assert (command.stdout.read().strip(), command.wait()) == (f"__main__ {words[6:]} 1", status)
    assert has(last_phases()[77], lookups=8, threads=1) and "# train.py:7: 1 call" in Path("mine.toml").read_text()


def test_no_file_is_lost_to_a_script_without_lookups_or_to_a_wrong_call(cli):
    Path("train.py").write_text("pass")
    Path("mine.toml").write_text("kept")
    nothing, over = (cli("capture", "--out", out, "train.py") for out in ("mine.toml", "train.py"))
    assert (nothing.exit_code, over.exit_code) == (2, 2) and "No call was captured" in nothing.stderr
    assert (Path("mine.toml").read_text(), Path("train.py").read_text()) == ("kept", "pass")


@pytest.mark.parametrize(
    "axes",
    [
        {},
        {"distribution": "zipf:0.9"},
        {"distribution": "zipf:1.5"},
        {"hot_share": 0.5},
        {"hot_share": 0.8, "hot_ids": 3},
    ],
)
def test_the_law_behind_drawn_ids_is_found_again(axes):
    case = Case({"op": "embedding", "rows": 10**6, "lookups": 20_000, "batches": 3, **axes})
    samples = [Sample(ids, offsets=None, is_2d=False) for ids in draw_lookup(case).ids]

    def law_of(values):
        exponent = float(values["distribution"].partition(":")[2] or 0)
        return exponent, values["hot_share"], values["hot_ids"]

    assert law_of(fit_ids(samples, 10**6, None)) == pytest.approx(law_of(case), abs=0.03)


BAG_LENGTHS = st.lists(st.integers(0, 9) | st.integers(0, 500), min_size=60, max_size=200)


@given(BAG_LENGTHS.filter(lambda lengths: sum(lengths) >= 100))
def test_any_lengths_give_a_valid_case_with_about_as_many_lookups(lengths):
    sample = Sample(np.zeros(sum(lengths)), np.cumsum([0, *lengths]), False)
    case = Case({"op": "embedding_bag", **fit_lengths([sample], len(lengths), sum(lengths))})
    assert case.benchmark.why_invalid(case) is None
    assert lookup_count(case) == pytest.approx(sum(lengths), rel=0.07, abs=case["bag_size"])
