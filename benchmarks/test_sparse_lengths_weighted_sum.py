import pytest


@pytest.mark.operator("sparse_lengths_weighted_sum")
def test_sparse_lengths_weighted_sum(benchmark, case, measure):
    measure(benchmark, case)
