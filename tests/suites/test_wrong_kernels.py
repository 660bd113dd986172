"""Wrong kernels are failed, in whichever batch, moment or row they go wrong, and sound ones are not."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.faults import plant, with_gradient
from support.helpers import DATA, planted

from bagbench import load_results
from bagbench.engine.worker.building import build as build_operator
from bagbench.engine.worker.unsupported import is_unsupported
from bagbench.model.case import Case
from bagbench.model.operator import WrongResult
from bagbench.model.suite import built_in
from bagbench.suites.embeddings.checking import bounds, columns
from bagbench.suites.embeddings.checking.reference import Expected
from bagbench.suites.embeddings.timed import buckets as bucket_weighted
from bagbench.sweeps.files import load_sweep

FAILING = DATA / "failing"
BAG_OPERATORS = ["embedding_bag", "sparse_lengths_weighted_sum", "dlrm"]
HALVES = ["float16", "bfloat16"]
pytestmark = pytest.mark.usefixtures("one_thread", "seeded")


def build(op="embedding_bag", **axes):
    small = {"rows": 300, "dim": 8, "bags": 16, "bag_size": 5, "lookups": 80, "tables": 2, **axes}
    case = Case({"op": op, **{axis: value for axis, value in small.items() if axis in built_in()[op].axes}})
    return build_operator(case)


def scale_rows(gradient, factors):
    if not gradient.is_sparse:
        return gradient * factors.to(gradient)[:, None]
    ids = gradient._indices()
    values = gradient._values() * factors[ids[0]].to(gradient.dtype)[:, None]
    return torch.sparse_coo_tensor(ids, values, gradient.shape, check_invariants=True)


def hot_gradients_times(factor, lookups=100):
    def fault(real, ids, table, *rest, **options):
        factors = torch.where(torch.bincount(ids.flatten(), minlength=len(table)) >= lookups, factor, 1.0)
        return real(ids, with_gradient(table, lambda gradient: scale_rows(gradient, factors)), *rest, **options)

    return fault


def with_one_value(tensor, change):
    """The same tensor to autograd, with one value changed."""
    offset = torch.zeros_like(tensor)
    offset[-1, -1] = change
    return tensor + offset


def require_both_fail(operator, match=None):
    for check in (operator.check, operator.recheck):
        with pytest.raises(WrongResult, match=match):
            check()


def inputs_of(operator):
    tables = operator.checked_tables()
    parts = [part.tensor for table in tables for part in (table.table, table.grad_output, table.weights) if part]
    return [*parts, *(table.adagrad.state for table in tables if table.adagrad)]


SOUND = {
    "phase": ["forward", "backward", "step"],
    "rows": [1, 3, 100, 1500],
    "dim": [1, 7, 16],
    "lookups": [50, 9000],
    "bags": [1, 9, 600],
    "bag_size": [1, 20, 700],
    "mode": ["sum", "mean", "max"],
    "lengths": ["fixed", "heavy_tailed"],
    "empty_bags": [0.0, 0.5],
    "padding_idx": [None, 0],
    "grad_on_weights": [False, True],
    "sparse": [False, True],
    "dtype": ["bfloat16", "float16", "float32", "float64"],
    "distribution": ["uniform", "zipf"],
    "batches": [1, 2],
    "tables": [1, 2],
    "weighted_pooling": ["none", "fixed", "learned"],
    "optimizer": ["sgd", "adagrad", "rwsadagrad"],
    "boundaries": [0, 6],
    "pooled": [False, True],
}


@settings(max_examples=80)
@given(st.sampled_from(list(built_in())), st.fixed_dictionaries({a: st.sampled_from(v) for a, v in SOUND.items()}))
def test_torch_passes_however_hot_its_rows_and_the_inputs_are_left_as_they_were(op, axes):
    case = Case({"op": op, **{axis: value for axis, value in axes.items() if axis in built_in()[op].axes}})
    assume(case.benchmark.why_invalid(case) is None and axes["bags"] * axes["bag_size"] < 20_000)
    operator = build_operator(case)
    for check in (operator.check, operator.recheck):
        before = [tensor.detach().clone() for tensor in inputs_of(operator)]
        check()
        assert all(torch.equal(now, then) for now, then in zip(inputs_of(operator), before, strict=True))
        for call in operator.calls[:3]:
            call()


@given(st.sampled_from([torch.float16, torch.bfloat16]), st.integers(1, 3000), st.booleans(), st.integers(0, 2**31))
def test_a_sum_is_within_its_bounds_in_any_order(dtype, count, is_whole, seed):
    """A GPU adds in trees and with atomics, in an order that changes from call to call."""
    random = np.random.RandomState(seed)
    drawn = random.randint(0, 3, count) if is_whole else random.uniform(0, 1, count)
    terms = torch.from_numpy(drawn).to(dtype)
    exact = terms.double().numpy()[:, None]
    expected = Expected(exact, exact, unit=float(is_whole)).summed_into(np.zeros(count, dtype=np.int64), 1, True)
    lanes = random.randint(max(1, count // 400), count + 1)
    partial = torch.zeros(lanes, dtype=dtype)
    for part in F.pad(terms, (0, -count % lanes)).view(-1, lanes):
        partial += part
    while len(partial) > 1:
        partial = torch.add(*F.pad(partial, (0, len(partial) % 2)).view(2, -1))
    bounds.require_close("the sum", partial.double().numpy()[:, None], expected, dtype, True)
    if exact.any():
        with pytest.raises(WrongResult):
            bounds.require_close("the sum", np.zeros((1, 1)), expected, dtype, True)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("phase", ["backward", "step"])
def test_a_kernel_that_adds_in_float32_passes_too(monkeypatch, phase, dtype):
    """CUDA's do. Their sums of a hot row keep growing where the CPU's stop, up to float16's overflow."""
    plant(monkeypatch, lambda real, ids, table, *rest, **options: real(ids, table.float(), *rest, **options).to(table))
    operator = build("embedding", phase=phase, rows=1, dim=1, lookups=200_000, dtype=dtype, batches=2)
    operator.check()
    operator.recheck()
    plant(monkeypatch, hot_gradients_times(0.9))
    require_both_fail(build("embedding", phase=phase, rows=1, dim=1, lookups=200_000, dtype=dtype, batches=2))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_code_for_other_devices_gives_the_same_outcomes(monkeypatch, dtype):
    """Off the CPU, rows are read and written by torch and not by numpy."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    axes = {"phase": "step", "weighted_pooling": "learned", "rows": 3, "bags": 200, "dtype": dtype}
    for optimizer in ("sgd", "adagrad"):
        operator = build("dlrm", optimizer=optimizer, **axes)
        operator.check()
        operator.recheck()
    plant(monkeypatch, hot_gradients_times(0.7))
    require_both_fail(build("dlrm", **axes))


@pytest.mark.parametrize("op", ["embedding", *BAG_OPERATORS])
@pytest.mark.parametrize(("phase", "batches"), [("forward", 1), ("forward", 4), ("backward", 4)])
def test_a_kernel_that_returns_its_first_output_fails(monkeypatch, op, phase, batches):
    first = {}

    def fault(real, ids, table, *rest, **options):
        return first.setdefault(table.data_ptr(), real(ids, table, *rest, **options))

    plant(monkeypatch, fault)
    with pytest.raises(WrongResult):
        build(op, phase=phase, batches=batches).check()


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_a_kernel_that_remembers_each_batch_fails(monkeypatch, mode):
    seen = {}
    plant(monkeypatch, lambda real, ids, *rest, **options: seen.setdefault(ids.data_ptr(), real(ids, *rest, **options)))
    with pytest.raises(WrongResult, match="sums are exact"):
        build(mode=mode).check()


@pytest.mark.parametrize("change", [torch.nan, 0.01])
@pytest.mark.parametrize("wrong_batch", [1, 2, 7])
def test_one_wrong_value_in_one_later_batch_fails_before_the_timing_and_in_some_process(
    monkeypatch, wrong_batch, change
):
    wrong_ids = torch.from_numpy(build(batches=8).timed.inputs[0].ids[wrong_batch])

    def fault(real, ids, *rest, **options):
        return with_one_value(real(ids, *rest, **options), change if torch.equal(ids, wrong_ids) else 0)

    plant(monkeypatch, fault)
    operator = build(batches=8)
    with pytest.raises(WrongResult, match=f"batch {wrong_batch + 1} of 8"):
        operator.check()
    with pytest.raises(WrongResult, match=f"batch {wrong_batch + 1} of 8"):
        for _ in range(12):
            operator.recheck()


@pytest.mark.parametrize("phase", ["forward", "backward", "step"])
@pytest.mark.parametrize(
    "axes",
    [
        *({"op": op} for op in ["embedding", *BAG_OPERATORS]),
        {"mode": "max", "bags": 600, "bag_size": 20},
        {"sparse": True, "dtype": "bfloat16"},
        {"op": "dlrm", "optimizer": "rwsadagrad", "bags": 600, "bag_size": 20},
    ],
    ids=str,
)
def test_a_kernel_that_turns_to_nan_during_the_timing_fails_the_recheck(monkeypatch, axes, phase):
    change = torch.zeros(())

    def fault(real, *args, **options):
        output = real(*args, **options)
        if phase == "forward":
            return with_one_value(output, change)
        return with_gradient(output, lambda gradient: with_one_value(gradient, change))

    plant(monkeypatch, fault)
    operator = build(phase=phase, **axes)
    operator.check()
    change.fill_(torch.nan)
    with pytest.raises(WrongResult):
        operator.recheck()


@pytest.mark.parametrize("op", ["sparse_lengths_weighted_sum", "dlrm"])
@pytest.mark.parametrize("phase", ["forward", "backward", "step"])
@pytest.mark.parametrize("part", ["table", "grad_output", "weights"])
def test_inputs_that_the_timed_calls_corrupt_fail_the_recheck(op, phase, part):
    operator = build(op, phase=phase, weighted_pooling="learned")
    corrupted = getattr(operator.checked_tables()[-1], part)
    corrupted.matrix[3] = torch.nan if corrupted.is_updated else 0
    with pytest.raises(WrongResult, match=r"the calls (changed|left NaN)"):
        operator.recheck()


def test_ids_that_a_kernel_overwrites_fail_the_recheck(monkeypatch):
    def fault(real, ids, *rest, **options):
        output = real(ids, *rest, **options)
        ids.zero_()
        return output

    plant(monkeypatch, fault)
    operator = build()
    for call in operator.calls:
        call()
    with pytest.raises(WrongResult, match="the output"):
        operator.recheck()


@pytest.mark.parametrize(("sweep", "factor", "count"), [("few-rows", 0.0, 4), ("hot", 0.7, 3)])
def test_a_wrong_gradient_of_hot_rows_fails_every_case_of(monkeypatch, sweep, factor, count):
    cases = load_sweep(str(FAILING / f"{sweep}.toml")).cases
    assert len(cases) == count
    for case in cases:
        build_operator(case).check()
    plant(monkeypatch, hot_gradients_times(factor, lookups=300))
    for case in cases:
        require_both_fail(build_operator(case), "the table's gradient")


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("phase", ["backward", "step"])
@pytest.mark.parametrize(
    "axes",
    [
        {"op": "embedding", "lookups": 20_000},
        *({"op": op} for op in BAG_OPERATORS),
        {"mode": "mean"},
        {"mode": "max"},
        {"op": "sparse_lengths_weighted_sum", "bags": 2, "bag_size": 9000},
        {"op": "dlrm", "optimizer": "adagrad"},
        {"op": "dlrm", "optimizer": "rwsadagrad"},
    ],
    ids=str,
)
def test_hot_rows_are_checked_sharply_in_16_bits(monkeypatch, axes, phase, sparse, dtype):
    hot = {"rows": 3, "dim": 4, "bags": 4000, "bag_size": 3, "phase": phase, "dtype": dtype, **axes}
    hot["sparse"] = sparse and axes.get("mode") != "max"
    hot["dtype"] = "bfloat16" if "optimizer" in axes else dtype  # float16 cannot hold Adagrad's state.
    plant(monkeypatch, hot_gradients_times(0.8))
    require_both_fail(build(**hot))


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
def test_a_kernel_that_stops_adding_to_a_hot_row_fails(monkeypatch, dtype):
    def fault(real, ids, table, *rest, **options):
        is_early = (torch.arange(len(ids)) < 0.9 * len(ids))[:, None]
        return with_gradient(real(ids, table, *rest, **options), lambda gradient: gradient * is_early)

    plant(monkeypatch, fault)
    require_both_fail(build("embedding", phase="backward", rows=2, dim=1, lookups=200_000, dtype=dtype, batches=1))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_zero_fails_even_where_one_bag_saturates_a_row(monkeypatch, mode):
    plant(monkeypatch, hot_gradients_times(0.0))
    require_both_fail(build(phase="backward", rows=1, bags=2, bag_size=5000, mode=mode, dtype="bfloat16"))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", BAG_OPERATORS)
def test_the_output_of_long_bags_is_checked_sharply_in_16_bits(monkeypatch, op, dtype):
    plant(monkeypatch, lambda real, *args, **options: real(*args, **options) * 0.9)
    require_both_fail(build(op, bags=2, bag_size=20_000, rows=5000, dtype=dtype, batches=2), "the output")


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("pooled", [False, True])
def test_a_hot_bucket_is_checked_sharply_in_16_bits(monkeypatch, pooled, dtype):
    real = bucket_weighted.bucket_weights
    monkeypatch.setattr(
        bucket_weighted,
        "bucket_weights",
        lambda values, vector, *rest: real(values, with_gradient(vector, lambda gradient: gradient * 0.8), *rest),
    )
    require_both_fail(build("bucket_weighted", phase="backward", boundaries=1, bags=3000, pooled=pooled, dtype=dtype))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("phase", ["backward", "step"])
def test_hot_learned_weights_are_checked_sharply_in_16_bits(monkeypatch, phase, dtype):
    def fault(real, *args, per_sample_weights, **options):
        weights = with_gradient(per_sample_weights, lambda gradient: gradient * 0.8)
        return real(*args, per_sample_weights=weights, **options)

    plant(monkeypatch, fault)
    require_both_fail(build("dlrm", phase=phase, rows=3, bags=3000, weighted_pooling="learned", dtype=dtype), "weights")


@pytest.mark.parametrize("optimizer", ["adagrad", "rwsadagrad"])
def test_a_step_that_forgets_adagrads_state_fails(optimizer):
    operator = build("dlrm", phase="step", optimizer=optimizer)
    states = operator.timed.layer.accumulators()

    def forgetting(call):
        before = [state.clone() for state in states]
        call()
        for state, earlier in zip(states, before, strict=True):
            state.copy_(earlier)

    operator.calls = [lambda call=call: forgetting(call) for call in operator.calls]
    require_both_fail(operator, "Adagrad's state|updated table")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", ["one value", "swapped columns"])
def test_checksums_leave_no_value_of_a_huge_case_unread(monkeypatch, fault, dtype):
    monkeypatch.setattr("bagbench.suites.embeddings.sizes._THOROUGH_VALUES", 1)
    monkeypatch.setattr(columns, "CHUNK_VALUES", 256)
    axes = {"phase": "backward", "dim": 30, "dtype": dtype}
    build(**axes).check()
    order = [4, 1, 2, 3, 0, *range(5, 30)]  # Columns 0 and 4 share a checksum.
    change = (lambda g: with_one_value(g, 0.05)) if fault == "one value" else (lambda g: g[:, order])
    plant(monkeypatch, lambda real, *args, **options: with_gradient(real(*args, **options), change))
    with pytest.raises(WrongResult, match="checksums"):
        build(**axes).check()


@pytest.mark.parametrize(
    "error",
    [
        NotImplementedError("Could not run 'aten::add' with arguments from the 'SparseCPU' backend.\nCUDA error"),
        RuntimeError("\"embedding_bag\" not implemented for 'Half'"),
        RuntimeError("embedding_bag: per_sample_weights is only supported for mode='sum'"),
        RuntimeError("max mode does not support sparse weights"),
        RuntimeError("Unsupported dtype BFloat16"),
    ],
    ids=lambda error: str(error)[:30],
)
def test_a_feature_that_the_build_lacks_is_unsupported(error):
    assert is_unsupported(error)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError('false INTERNAL ASSERT FAILED at "EmbeddingBag.cpp":1, please report a bug. unsupported dtype'),
        NotImplementedError('false INTERNAL ASSERT FAILED at "EmbeddingBag.cpp":1. not implemented'),
        RuntimeError("CUDA error: operation not supported"),
        RuntimeError("CUDA error: the provided PTX was compiled with an unsupported toolchain."),
        RuntimeError("CUDA driver error: operation not supported"),
        RuntimeError("HIP error: peer access is not supported between these two devices"),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. It is not supported."),
        RuntimeError("unsupported operation: some elements of the input tensor refer to a single memory location"),
        RuntimeError("index out of range in self\nnot implemented"),
        TypeError("unsupported operand type(s)"),
    ],
    ids=lambda error: str(error)[:40],
)
def test_any_other_error_is_a_failure(error):
    assert not is_unsupported(error)


def test_a_compiler_that_breaks_is_a_failure_and_one_that_cannot_trace_is_not():
    def broken(graph, inputs):
        raise NotImplementedError("this lowering is not implemented")

    def untraceable(tensor):
        torch._dynamo.graph_break()

    answers = []
    for function, backend in ((lambda tensor: tensor + 1, broken), (untraceable, "eager")):
        with pytest.raises(RuntimeError) as raised:
            torch.compile(function, backend=backend, fullgraph=True)(torch.ones(1))
        answers.append(is_unsupported(raised.value))
    assert answers == [False, True]


def outcomes(cli, sweep, column):
    result = cli("run", "--sweep", FAILING / sweep, "--processes", 1, "--out", "run.json")
    frame = load_results("run.json")
    return result.exit_code, frame.set_index(column)


def test_run_fails_an_internal_assert_and_kernels_that_give_nan_after_one_call_or_during_the_timing(
    cli, tmp_path, monkeypatch
):
    body = """
    calls = torch.__dict__.setdefault("calls", {})
    mode = options["mode"]
    calls[mode] = calls.get(mode, 0) + 1
    if mode == "max":
        raise RuntimeError('false INTERNAL ASSERT FAILED at "EmbeddingBag.cpp":1, unsupported dtype')
    if calls[mode] > (1 if mode == "sum" else 30):
        return real() * float("nan")
    """
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "fault", body)["PYTHONPATH"])
    exit_code, by_mode = outcomes(cli, "three.toml", "mode")
    assert (exit_code, by_mode["status"].tolist()) == (1, ["failed"] * 3)
    assert "INTERNAL ASSERT" in by_mode["reason"]["max"]
    assert all("such as nan" in by_mode["reason"][mode] for mode in ("sum", "mean"))


def test_ab_fails_a_kernel_that_always_returns_its_first_output(cli, tmp_path):
    body = 'return torch.__dict__.setdefault("first", {}).setdefault(options["mode"], real())'
    variable = f"PYTHONPATH={planted(tmp_path / 'fault', body)['PYTHONPATH']}"
    sides = "--base", sys.executable, "--new", sys.executable, "--new-env", variable
    result = cli("ab", *sides, "--sweep", FAILING / "three.toml")
    assert (result.exit_code, "3 failed" in result.stdout) == (1, True)


@pytest.mark.fresh_workers
def test_a_broken_compiler_fails_and_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "/bin/false")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    exit_code, by_impl = outcomes(cli, "eager-compile.toml", "impl")
    assert (exit_code, by_impl["status"].to_dict()) == (1, {"eager": "measured", "compile": "failed"})
    assert "/bin/false" in by_impl["reason"]["compile"]


def test_the_check_of_a_slow_kernel_stops_before_it_looks_hung(monkeypatch):
    calls = []
    real = F.embedding_bag
    monkeypatch.setattr(F, "embedding_bag", lambda *args, **options: calls.append(1) or real(*args, **options))
    monkeypatch.setattr("bagbench.suites.embeddings.checking.plan.time.monotonic", lambda: 5.0 * len(calls))
    case = Case({"op": "embedding_bag", "rows": 1000, "bags": 4, "bag_size": 4})
    build_operator(case).check()
    assert 2 <= len(calls) <= 4
