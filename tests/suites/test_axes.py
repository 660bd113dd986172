"""For each of the axes that bug reports describe, the sound case passes and a kernel that gets it wrong fails."""

import runpy
from contextlib import ExitStack

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import random_cases
from support.faults import plant, with_gradient
from support.helpers import ROOT, planted

from bagbench import load_results
from bagbench.engine.worker import building
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case
from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.inputs.lookup import draw_lookup
from bagbench.suites.embeddings.timed import by_hand, lookups
from bagbench.sweeps.files import load_sweep

RULES = runpy.run_path(str(ROOT / "scripts" / "check_rules.py"))
SMALL = {"rows": 300, "dim": 8, "bags": 16, "bag_size": 5, "tables": 2}
pytestmark = pytest.mark.usefixtures("one_thread", "seeded")


@pytest.fixture(autouse=True)
def settings_put_back():
    with ExitStack() as undo:
        undo.callback(ProcessState.current().restore)
        yield


def case_of(op="embedding_bag", **axes):
    return random_cases.case_of(op, SMALL | ({} if "ids_shape" in axes else {"lookups": 400}) | axes)


def passing(**changes):
    return lambda real, *arguments, **options: real(*arguments, **options | changes)


def as_if_contiguous(tensor):
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    return F.pad(storage, (0, max(0, tensor.numel() - len(storage))))[: tensor.numel()].view(tensor.shape)


def misreading_the_gradient(real, *arguments, **options):
    return with_gradient(real(*arguments, **options), as_if_contiguous)


def renorming_a_copy(real, ids, table, *rest, **options):
    return real(ids, table.clone(), *rest, **options)


def losing_hot_rows(real, ids, table, *rest, **options):
    is_cool = torch.bincount(ids.flatten(), minlength=len(table))[:, None] < 20
    return real(ids, with_gradient(table, lambda gradient: gradient * is_cool), *rest, **options)


def halving_the_weights_gradient(real, *arguments, per_sample_weights, **options):
    return real(
        *arguments, per_sample_weights=with_gradient(per_sample_weights, lambda gradient: gradient / 2), **options
    )


def wrong_if_deterministic(real, *arguments, **options):
    return real(*arguments, **options) * (1 + torch.are_deterministic_algorithms_enabled() / 10)


KERNELS = {
    "deterministic": ({"deterministic": True}, wrong_if_deterministic),
    "scale_grad_by_freq": (
        {"op": "embedding", "scale_grad_by_freq": True, "phase": "backward"},
        passing(scale_grad_by_freq=False),
    ),
    "max_norm ignored": ({"max_norm": 1.0}, passing(max_norm=None)),
    "max_norm too large": ({"op": "embedding", "max_norm": 1.0, "phase": "step"}, passing(max_norm=1.1)),
    "max_norm not stored": ({"max_norm": 1.0}, renorming_a_copy),
    "api": ({"api": "module", "phase": "step"}, lambda real, *arguments, **options: 1.1 * real(*arguments, **options)),
    "table_layout": (
        {"table_layout": "strided"},
        lambda real, ids, table, *rest, **options: real(ids, as_if_contiguous(table), *rest, **options),
    ),
    "grad_layout sliced": ({"grad_layout": "sliced", "phase": "backward"}, misreading_the_gradient),
    "grad_layout expanded": ({"grad_layout": "expanded", "phase": "step"}, misreading_the_gradient),
    "ids_shape flattened": (
        {"op": "embedding", "ids_shape": (2, 3, 4)},
        lambda real, ids, table: real(ids.flatten(), table),
    ),
    "ids_shape transposed": (
        {"op": "embedding", "ids_shape": (3, 3, 4)},
        lambda real, ids, table: real(ids.transpose(0, 1), table),
    ),
    "padding_share": ({"padding_idx": 0, "padding_share": 0.6, "mode": "mean"}, passing(padding_idx=None)),
    "hot_share": ({"hot_share": 0.9, "hot_ids": 2, "phase": "backward"}, losing_hot_rows),
    "per_sample_weights": ({"per_sample_weights": "fixed", "input_2d": True}, passing(per_sample_weights=None)),
    "frozen": ({"frozen": True, "per_sample_weights": "learned", "phase": "backward"}, halving_the_weights_gradient),
    "frozen layer": (
        {"op": "dlrm", "frozen": True, "weighted_pooling": "learned", "phase": "step"},
        halving_the_weights_gradient,
    ),
    "a mode for each table": ({"op": "dlrm", "mode": ("sum", "mean")}, passing(mode="sum")),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_that_gets_the_axis_wrong_fails(monkeypatch, name, dtype):
    axes, fault = KERNELS[name]
    case = case_of(**axes, dtype=dtype)
    assert (case.benchmark.why_invalid(case), random_cases.problem_of(case)) == (None, None)
    plant(monkeypatch, fault)
    assert random_cases.problem_of(case).startswith("failed: wrong result")


@pytest.mark.parametrize("op", ["embedding", "embedding_bag", "dlrm"])
@pytest.mark.parametrize(
    ("optimizer", "sparse", "name", "changes"),
    [
        ("adam", False, "Adam", {"betas": (0.8, 0.999)}),
        ("adam", False, "Adam", {"betas": (0.9, 0.99)}),
        ("adam", False, "Adam", {"weight_decay": 0.1}),
        ("adam", True, "SparseAdam", {"maximize": True}),
        ("adam", True, "SparseAdam", {"eps": 1e-3}),
        ("adagrad", True, "Adagrad", {"eps": 0.1}),
    ],
)
def test_an_optimizer_that_differs_fails(monkeypatch, op, optimizer, sparse, name, changes):
    case = case_of(op, optimizer=optimizer, sparse=sparse, phase="step")
    real = getattr(torch.optim, name)
    assert random_cases.problem_of(case) is None
    monkeypatch.setattr(torch.optim, name, lambda tables, **options: real(tables, **options | changes))
    assert random_cases.problem_of(case).startswith("failed: wrong result")


@pytest.mark.parametrize("op", ["embedding", "dlrm"])
@pytest.mark.parametrize("fused", [False, True])
def test_adamw_takes_the_form_that_was_asked_for_and_fails_without_its_decay(monkeypatch, op, fused):
    case = case_of(op, optimizer="adamw", fused=fused, sparse=False, phase="step")
    assert random_cases.problem_of(case) is None
    assert bool(building.build(case).timed.optimizers[-1].defaults["fused"]) == fused
    real = torch.optim.AdamW
    monkeypatch.setattr(torch.optim, "AdamW", lambda tables, **options: real(tables, **options | {"weight_decay": 0}))
    assert random_cases.problem_of(case).startswith("failed: wrong result")


def test_a_gradient_that_was_not_coalesced_fails(monkeypatch):
    case = case_of(sparse=True, coalesce=True, phase="backward")
    assert random_cases.problem_of(case) is None
    monkeypatch.setattr(lookups, "coalesced", lambda *gradients: gradients)
    assert "should be coalesced" in random_cases.problem_of(case)


@pytest.mark.parametrize(("impl", "operator"), [("indexing", "aten::index"), ("index_select", "aten::index_select")])
@pytest.mark.parametrize("op", ["embedding", "embedding_bag", "sparse_lengths_weighted_sum", "dlrm"])
def test_a_rival_gathers_by_hand_and_is_checked(monkeypatch, op, impl, operator):
    built = building.build(case_of(op, impl=impl, phase="step"))
    built.check()
    with torch.profiler.profile() as profiler:
        built.calls[0]()
    names = {event.name for event in profiler.events()}
    assert operator in names and not any("embedding" in name for name in names)
    monkeypatch.setattr(by_hand, "_gathered", lambda ids, table, selects: table[(ids + 1) % len(table)])
    with pytest.raises(WrongResult):
        built.check()


def test_a_rule_names_exactly_what_torch_rejects():
    assert RULES["wrong_rules"]() == []


def test_random_sound_cases_pass_but_for_torchs_known_faults():
    cases = (case for case in map(random_cases.random_case, range(100)) if not random_cases.may_crash(case))
    problems = ((case, random_cases.problem_of(case)) for case in cases)
    assert [(case.id, text) for case, text in problems if text and not case.benchmark.known_fault(case, text)] == []


@pytest.mark.skipif(not torch.__version__.startswith("2.13.0"), reason="another release may have mended them")
@pytest.mark.parametrize(
    "axes",
    [
        {"scale_grad_by_freq": True, "phase": "backward", "rows": 20},
        {"mode": "mean", "dtype": "float16", "bags": 1, "bag_size": 70_000},
    ],
)
def test_torchs_known_wrong_results_are_found(axes):
    assert random_cases.problem_of(case_of(**axes)).startswith("failed: wrong result")


@pytest.mark.skipif(not torch.__version__.startswith("2.13.0"), reason="another release may have mended it")
def test_the_error_of_a_single_padded_id_is_a_known_fault():
    case = case_of("embedding", phase="backward", lookups=1, ids_shape=(), padding_idx=0, sparse=True)
    assert "single id" in case.benchmark.known_fault(case, random_cases.problem_of(case))


def test_checksums_allow_each_column_to_underflow():
    axes = {"rows": 100, "dim": 16, "bags": 96, "bag_size": 1, "max_norm": 0.01, "per_sample_weights": "learned"}
    built = building.build(Case({"op": "embedding_bag", "dtype": "float16", **axes}))
    built.check()
    for _ in range(20):  # Each draws its batch.
        built.recheck()
    assert built.is_checked


def test_the_shares_of_padding_and_hot_ids_are_as_asked():
    padded = draw_lookup(case_of("embedding", rows=5, padding_idx=-1, padding_share=0.25)).ids
    assert set((padded == 4).mean(axis=1)) == {0.25}
    hot = draw_lookup(case_of("embedding", rows=10**6, hot_share=0.6, hot_ids=3, batches=50)).ids
    assert np.sort(np.bincount(hot.ravel()))[-4:] / hot.size == pytest.approx([0, 0.2, 0.2, 0.2], abs=0.01)


def test_an_axis_without_an_effect_in_a_phase_stays_out_of_its_id(cli):
    words = "embedding", "sparse=true", "phase=forward,backward,step", "optimizer=adam", "coalesce=true"
    shown = [("adam" in case_id, "coalesce" in case_id) for case_id in cli("list", *words).stdout.split()]
    assert shown == [(False, False), (False, True), (True, True)]
    assert Case({"op": "dlrm", "mode": ["sum"] * 8}).id == Case({"op": "dlrm"}).id


def test_determinism_does_not_reach_the_other_cases_of_a_family(cli, tmp_path, monkeypatch):
    body = "if torch.are_deterministic_algorithms_enabled(): return real() + 1"
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", body)["PYTHONPATH"])
    cli("time", "embedding_bag", "rows=10", "bags=4", "deterministic=true,false", "--json", "run.json")
    assert load_results("run.json").set_index("deterministic")["status"].to_dict() == {
        True: "failed",
        False: "measured",
    }


def test_the_llm_sweep_is_bfloat16_with_padding():
    sweep = load_sweep("llm")
    assert not sweep.dropped and {case["dtype"] for case in sweep.cases} == {"bfloat16"}
    assert (128_256, 4096, 8192, 0.25) in {(c["rows"], c["dim"], c["lookups"], c["padding_share"]) for c in sweep.cases}
