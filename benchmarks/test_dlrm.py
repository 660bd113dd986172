import pytest


@pytest.mark.operator("dlrm")
def test_dlrm(benchmark, case, measure):
    measure(benchmark, case)
