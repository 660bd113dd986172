import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import simulated_run

from bagbench.model.advice import AdvisedTable
from bagbench.model.case import Case
from bagbench.suites.embeddings.advising.proposals import proposals_for
from bagbench.suites.embeddings.advising.rounding import rounded_to

MODEL = """
step_seconds = 0.1
[[sweep]]
name = "items"
op = "embedding"
phase = ["forward", "backward", "step"]
optimizer = "adamw"
"""


def tenths_of_a_millisecond(case):
    """A step takes 40 ms. A fused optimizer halves that, int32 ids save a fifth, and sparse Adam leaves a tenth."""
    if case["phase"] != "step":
        return 10
    factors = [0.5 if case["fused"] else 1, 0.8 if case["index_dtype"] == "int32" else 1]
    if case["sparse"] and case["optimizer"] == "adam":
        factors.append(0.1)
    return 400 * np.prod(factors)


@pytest.fixture
def advise(cli, monkeypatch):
    """Advise on a simulated machine, where the cases for which `fails` holds give a wrong result."""

    def run(*words, times=tenths_of_a_millisecond, fails=lambda case: False):
        def measure(bench, families, activity):
            run = simulated_run([case for family in families for case in family], 0, times, noise=0.002, pairing="one")
            for number, family in enumerate(families):
                for case in family:
                    outcome = run.outcomes[case.id]
                    outcome.family = str(number)
                    outcome.exact["peak_memory"] = 600 if case["fused"] else 1000
                    if fails(case):
                        outcome.status = "failed"
                        outcome.reason = "wrong result"
            return run

        monkeypatch.setattr("bagbench.workflows.advise._Bench._run", measure)
        result = cli("advise", *words, "--json", "a.json", "--markdown", "a.md")
        return result, json.loads(Path("a.json").read_text())

    return run


def test_changes_are_ranked_joined_and_kept_apart_by_their_results(advise, write_sweep):
    result, advice = advise("--sweep", write_sweep(MODEL))
    sparse_adam = {"optimizer": "adam", "sparse": True}
    int32 = {"index_dtype": "int32"}
    expected = [
        (sparse_adam | int32, 0.0368, False, 0),
        (sparse_adam, 0.036, False, 0),
        ({"fused": True} | int32, 0.024, True, 400),
        ({"fused": True}, 0.020, True, 400),
        (int32, 0.008, True, 0),
    ]
    keys = "set", "saved_seconds", "same_results", "saved_bytes"
    assert [tuple(change[key] for key in keys) for change in advice["changes"]] == [
        (values, pytest.approx(seconds, rel=0.02), *rest) for values, seconds, *rest in expected
    ]
    assert (result.exit_code, {change["name"] for change in advice["changes"]}) == (0, {"items"})
    for text in (result.stdout, Path("a.md").read_text()):
        assert "only the rows that were used" in " ".join(text.split())
        assert "torch.optim.AdamW(..., fused=True)" in text


def test_a_tied_table_gets_no_sparse_gradient(advise, write_sweep):
    _, advice = advise("--sweep", write_sweep(f"{MODEL}tied = true"))
    assert advice["changes"][0]["set"] == {"fused": True, "index_dtype": "int32"}


def test_words_count_one_call_and_noise_is_no_advice(advise):
    result, advice = advise("embedding", "phase=forward,backward,step", times=lambda case: 10)
    assert result.stdout.startswith("No advice: none of")
    assert advice["changes"] == []
    assert [table["seconds"] for table in advice["tables"]] == [pytest.approx(0.001, rel=0.02)]


def test_a_change_with_a_wrong_result_is_named_and_never_advised(advise, write_sweep):
    result, advice = advise("--sweep", write_sweep(MODEL), fails=lambda case: case["fused"])
    assert result.exit_code == 0
    assert not any("fused" in change["set"] for change in advice["changes"])
    assert advice["not_measured"] == ["items, fused optimizer: failed: wrong result"]


def test_a_table_that_fails_as_it_is_fails_the_command(advise, write_sweep):
    result, advice = advise("--sweep", write_sweep(MODEL), fails=lambda case: True)
    assert (result.exit_code, advice["changes"]) == (1, [])


def test_real_workers_find_that_a_large_table_wants_a_sparse_gradient(cli, monkeypatch):
    """The dense step moves a thousand times the data, so the order does not depend on the machine."""

    def only_sparse(table):
        return [proposal for proposal in proposals_for(table) if proposal.title == "sparse gradient"]

    monkeypatch.setattr("bagbench.suites.embeddings.advising.proposals.proposals_for", only_sparse)
    result = cli("advise", "embedding", "rows=50000", "lookups=16", "phase=step", "--json", "a.json")
    (change,) = json.loads(Path("a.json").read_text())["changes"]
    assert (result.exit_code, change["set"], change["same_results"]) == (0, {"sparse": True}, True)
    assert change["saved_bytes"] == pytest.approx(50_000 * 64 * 4, rel=0.05)


def test_without_tables_it_says_what_to_give(cli):
    result = cli("advise")
    assert result.exit_code == 2
    assert "Give --sweep" in result.stderr


@pytest.mark.parametrize(
    ("axes", "unexpressed", "title", "differs"),
    [
        ({"phase": "step"}, [], "sparse gradient", "^$"),
        ({"phase": "step"}, ["momentum"], "sparse gradient", "without its optimizer's momentum"),
        ({"phase": "step", "optimizer": "adamw"}, [], "sparse Adam", "no weight decay"),
        ({}, [], "bfloat16", r"by 0\.2\d%"),
        ({"table_layout": "transposed"}, [], "contiguous table", "^$"),
        ({"padding_idx": 0, "padding_share": 0.5}, [], "no padding", "^$"),
        ({}, [], "2 threads", "^$"),
    ],
)
def test_each_proposal_says_what_differs_and_gives_a_valid_case(axes, unexpressed, title, differs):
    case = Case({"op": "embedding_bag", **axes})
    proposals = proposals_for(AdvisedTable(case, is_tied=False, unexpressed=unexpressed, cores=2))
    (proposal,) = [proposal for proposal in proposals if proposal.title == title]
    changed = proposal.applied_to(case)
    assert re.search(differs, proposal.differs)
    assert changed.id != case.id
    assert changed.benchmark.why_invalid(changed) is None


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_rounding_is_torchs(dtype):
    values = np.random.default_rng(0).uniform(0.01, 100, 1000).astype(np.float32)
    expected = torch.from_numpy(values).to(getattr(torch, dtype)).double().numpy()
    assert np.array_equal(rounded_to(values.astype(np.float64), dtype), expected)
