import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.caffe2 import assert_agrees, reference_cases, tensors

from bagbench import functional
from bagbench.engine.worker.building import build as build_operator
from bagbench.model.case import Case
from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.counts import vector_size
from bagbench.suites.embeddings.inputs.buckets import hashed
from bagbench.suites.embeddings.timed import buckets as bucket_weighted


def assert_identical(actual, expected):
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("form", [list, torch.tensor])
@pytest.mark.parametrize("case", reference_cases("bucketize"))
def test_bucketize_is_caffe2s(case, form):
    boundaries = form([float(edge) for edge in case["args"]["boundaries"]])
    assert_identical(
        functional.bucketize(tensors(case, "inputs")["values"], boundaries), tensors(case, "outputs")["output"]
    )


@pytest.mark.parametrize("case", reference_cases("index_hash"))
def test_index_hash_is_caffe2s(case):
    assert_identical(
        functional.index_hash(tensors(case, "inputs")["indices"], **case["args"]), tensors(case, "outputs")["output"]
    )


@pytest.mark.parametrize("case", reference_cases("bucket_weighted"))
def test_the_timed_layer_is_caffe2s(case):
    inputs = tensors(case, "inputs")
    expected = tensors(case, "outputs")
    args = case["args"]
    edges = args["bucket_boundaries"]
    vector = inputs["bucket_w"].requires_grad_()
    output = bucket_weighted.bucket_weights(
        inputs["values"], vector, edges and torch.tensor(edges), args["hash_buckets"]
    )
    assert_identical(output, expected["output"])
    if "grad_output" in inputs:
        assert_agrees(*torch.autograd.grad(output, vector, inputs["grad_output"]), expected["grad_bucket_w"])
    sizes = {"boundaries": edges or 0, "max_score": args["max_score"], "categorical_limit": args["categorical_limit"]}
    assert vector_size(Case({"op": "bucket_weighted", **sizes})) == len(vector)


@given(st.lists(st.integers(-(2**31), 2**31 - 1), min_size=1), st.integers(1, 2**31 - 1))
def test_the_references_hash_agrees(ids, size):
    assert (
        hashed(np.array(ids), size).tolist()
        == functional.index_hash(torch.tensor(ids, dtype=torch.int32), 0, size).tolist()
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.bucketize(torch.ones(1), [2, 1]),
        lambda: functional.bucketize(torch.ones(1, dtype=torch.float64), [1]),
        lambda: functional.index_hash(torch.ones(1, dtype=torch.int32), 0, 2**31),
        lambda: functional.index_hash(torch.ones(1, dtype=torch.int64), 0, 0),
    ],
)
def test_refuses_what_caffe2_refuses(call):
    with pytest.raises(ValueError, match="must"):
        call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("size", [{"boundaries": 9}, {"boundaries": [-1.0, 0.5, 0.5, 4.0]}, {"max_score": 100}, {}])
def test_cases_pass_the_check_and_fail_it_without_the_hash(monkeypatch, size, pooled, dtype):
    case = Case(
        {
            "op": "bucket_weighted",
            "phase": "backward",
            "rows": 100,
            "bags": 30,
            "pooled": pooled,
            "dtype": dtype,
            **size,
        }
    )
    build_operator(case).check()
    monkeypatch.setattr(bucket_weighted, "index_hash", lambda buckets, seed, modulo: buckets)
    with pytest.raises(WrongResult):
        build_operator(case).check()


def test_collapsing_buckets_are_warned_of(cli, write_sweep):
    result = cli(
        "list", "--sweep", write_sweep('[[sweep]]\nop = "bucket_weighted"\nboundaries = [6, 8]\nrows = [10, 20]')
    )
    assert result.stdout.split() == [f"bucket_weighted-forward-bags:512-bag_size:20-boundaries:{n}-cpu" for n in (6, 8)]
    assert (result.stderr.count("Warning"), "7 of them select only 1" in result.stderr) == (1, True)
