import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bagbench.engine.worker.building import build as build_operator
from bagbench.model.case import Case
from bagbench.model.operator import WrongResult
from bagbench.model.suite import built_in

pytestmark = pytest.mark.usefixtures("one_thread")

TABLE_OPERATORS = ["embedding", "embedding_bag", "sparse_lengths_sum", "sparse_lengths_weighted_sum"]
DTYPES = ["float32", "float16", "bfloat16", "float64"]
CHOICES = {
    "phase": ["forward", "backward", "step"],
    "rows": [1, 10, 1500],
    "dim": [1, 7, 64],
    "lookups": [1, 50, 1100],
    "bags": [1, 9, 40],
    "bag_size": [1, 5, 120],
    "mode": ["sum", "mean", "max"],
    "lengths": ["fixed", "uniform", "heavy_tailed"],
    "empty_bags": [0.0, 0.5],
    "include_last_offset": [False, True],
    "input_2d": [False, False, False, True],
    "padding_idx": [None, 0, -1],
    "grad_on_weights": [False, True],
    "sparse": [False, True],
    "dtype": DTYPES,
    "index_dtype": ["int64", "int32"],
    "distribution": ["uniform", "zipf"],
    "batches": [2],
}


def build(op="embedding_bag", **axes):
    small = {"rows": 500, "dim": 8, "bags": 16, "bag_size": 5, "lookups": 80}
    case = Case({"op": op, **{axis: value for axis, value in small.items() if axis in built_in()[op].axes}, **axes})
    return build_operator(case)


@settings(max_examples=150)
@given(
    st.sampled_from(TABLE_OPERATORS), st.fixed_dictionaries({axis: st.sampled_from(v) for axis, v in CHOICES.items()})
)
def test_torch_passes_the_check_on_any_case(op, axes):
    case = Case({"op": op, **{axis: value for axis, value in axes.items() if axis in built_in()[op].axes}})
    assume(case.benchmark.why_invalid(case) is None)
    operator = build_operator(case)
    operator.check()
    assert operator.lookups == operator.timed.inputs[0].ids.shape[1]


def nudge_one(output, size):
    output = output.clone()
    output[3, 2] += size
    return output


def with_gradient(table, change):
    view = table.view_as(table)
    view.register_hook(change)
    return view


def stray(gradient):
    gradient = gradient.clone()
    gradient[(gradient == 0).all(dim=1).nonzero()[0]] = 1e-3
    return gradient


REAL = F.embedding_bag
WRONG_KERNELS = {
    "one value": lambda ids, table, *rest, **options: nudge_one(REAL(ids, table, *rest, **options), 0.2),
    "NaN": lambda ids, table, *rest, **options: nudge_one(REAL(ids, table, *rest, **options), torch.nan),
    "wrong rows": lambda ids, table, *rest, **options: REAL((ids + 1) % len(table), table, *rest, **options),
    "wrong shape": lambda *args, **options: REAL(*args, **options)[:-1],
    "scaled gradient": lambda ids, table, *rest, **options: REAL(
        ids, with_gradient(table, lambda g: g * 1.05), *rest, **options
    ),
    "stray gradient": lambda ids, table, *rest, **options: REAL(ids, with_gradient(table, stray), *rest, **options),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", WRONG_KERNELS)
def test_the_check_catches(monkeypatch, fault, dtype):
    monkeypatch.setattr(F, "embedding_bag", WRONG_KERNELS[fault])
    with pytest.raises(WrongResult):
        build(phase="backward", dtype=dtype).check()


@pytest.mark.parametrize(("dtype", "lower"), [("float32", torch.float16), ("float64", torch.float32)])
def test_the_tolerance_fits_the_dtype(monkeypatch, dtype, lower):
    monkeypatch.setattr(F, "embedding_bag", lambda *a, **k: REAL(*a, **k).to(lower).to(getattr(torch, dtype)))
    with pytest.raises(WrongResult, match="the output"):
        build(dtype=dtype).check()


def test_the_check_covers_sparse_gradients_and_weights(monkeypatch):
    def halved_weight_gradient(*args, per_sample_weights, **options):
        return REAL(*args, per_sample_weights=with_gradient(per_sample_weights, lambda g: g / 2), **options)

    monkeypatch.setattr(F, "embedding_bag", halved_weight_gradient)
    with pytest.raises(WrongResult, match="weights' gradient"):
        build("sparse_lengths_weighted_sum", phase="backward", grad_on_weights=True).check()
    monkeypatch.setattr(F, "embedding_bag", lambda *a, **k: with_gradient(REAL(*a, **k), lambda g: g * 1.01))
    with pytest.raises(WrongResult, match="table's gradient"):
        build(phase="backward", sparse=True).check()


def test_the_check_covers_the_update():
    operator = build(phase="step", dtype="bfloat16")
    operator.calls[0] = lambda: None
    with pytest.raises(WrongResult, match="updated table"):
        operator.check()


def test_backward_runs_no_forward_and_accumulates_nothing():
    operator = build(phase="backward", sparse=True)
    with torch.profiler.profile() as profile:
        sizes = [operator.calls[0]()[0]._nnz() for _ in range(3)]
    assert (sizes, operator.timed.table.grad) == ([80, 80, 80], None)
    ran = {event.key for event in profile.key_averages()}
    assert ("aten::_embedding_bag_backward" in ran, "aten::embedding_bag" in ran) == (True, False)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_values_stay_in_range_over_many_steps(mode):
    operator = build(phase="step", mode=mode, dtype="float16", distribution="zipf")
    before = operator.timed.table.detach().clone()
    for call in itertools.islice(itertools.cycle(operator.calls), 2001):
        call()
    assert not torch.equal(operator.timed.table, before)
    assert operator.timed.table.abs().max() < 50
    operator.recheck()


def test_inference_selects_the_forward_only_kernel():
    with torch.profiler.profile() as profile:
        build(inference=True).calls[0]()
    assert "aten::_embedding_bag_forward_only" in {event.key for event in profile.key_averages()}


@pytest.mark.parametrize(
    ("op", "axes", "expected"),
    [
        ("embedding", {}, 80 * 8 + 160 * 32),
        ("embedding", {"phase": "backward", "sparse": True}, 80 * 8),
        ("embedding_bag", {}, 96 * 8 + 96 * 32),
        ("embedding_bag", {"phase": "backward"}, 96 * 8 + (16 + 500 + 160) * 32),
        ("embedding_bag", {"phase": "step", "sparse": True}, 2 * (96 * 8 + 96 * 32) + 240 * 32),
    ],
)
def test_byte_counts(op, axes, expected):
    assert build(op, **axes).bytes_moved == expected
