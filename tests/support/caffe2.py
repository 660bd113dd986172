"""Reference values computed by Caffe2, as shipped in torch 1.8.1."""

import json

import numpy as np
import pytest
import torch

from support.helpers import DATA


def reference_cases(operator):
    cases = json.loads((DATA / "caffe2" / f"{operator}.json").read_text())["cases"]
    return [pytest.param(case, id=f"{operator}-{case['name']}") for case in cases]


def tensors(case, group):
    return {key: torch.from_numpy(np.array(value, dtype=case["dtypes"][key])) for key, value in case[group].items()}


def assert_agrees(actual, expected):
    torch.testing.assert_close(actual.to_dense(), expected.reshape(actual.shape), rtol=1e-5, atol=1e-5)
