import pytest
import torch
from support.caffe2 import assert_agrees, reference_cases, tensors

from bagbench import functional


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("operator", "case"),
    [
        pytest.param(operator, *case.values, id=case.id)
        for operator in ("sparse_lengths_sum", "sparse_lengths_mean", "sparse_lengths_weighted_sum")
        for case in reference_cases(operator)
    ],
)
def test_agrees_with_caffe2(operator, case, sparse):
    inputs, expected = tensors(case, "inputs"), tensors(case, "outputs")
    learned = {name: inputs[name].requires_grad_() for name in ("table", "weights") if f"grad_{name}" in expected}
    grad_output = inputs.pop("grad_output")
    output = getattr(functional, operator)(**inputs, sparse=sparse)
    output.backward(grad_output.reshape(output.shape))
    assert_agrees(output, expected["output"])
    for name, tensor in learned.items():
        assert_agrees(tensor.grad, expected[f"grad_{name}"])


@pytest.mark.parametrize(
    ("indices", "lengths", "message"),
    [
        ([0, 1, 2], [1, 1], "add up to 2"),
        ([0, 1], [3, -1], "negative"),
        ([0, 4], [2], "index 4 is outside"),
        ([0, -1], [2], "index -1 is outside"),
        ([0.0], [1], "int32 or int64"),
    ],
)
def test_refuses_what_caffe2_refuses(indices, lengths, message):
    with pytest.raises((ValueError, IndexError), match=message):
        functional.sparse_lengths_sum(torch.ones(4, 2), torch.tensor(indices), torch.tensor(lengths))
