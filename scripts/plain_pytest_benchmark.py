"""A sweep's calls under pytest-benchmark's own timing and defaults, as the baseline for the other scripts."""

import pytest
import torch

from bagbench.cases.case import Case
from bagbench.cases.sweep import load_sweep
from bagbench.operators import OPERATORS


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = load_sweep(metafunc.config.getoption("sweep")).cases
    metafunc.parametrize("parameters", [dict(case) for case in cases], ids=[case.id for case in cases])


def test_plain(benchmark, parameters: dict[str, object]) -> None:
    case = Case(parameters)
    torch.set_num_threads(case["threads"])
    benchmark(OPERATORS[case.op](case).calls[0])
