import pytest


@pytest.mark.operator("sparse_lengths_sum")
def test_sparse_lengths_sum(benchmark, case, measure):
    measure(benchmark, case)
