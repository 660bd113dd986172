import pytest


@pytest.mark.operator("embedding_bag")
def test_embedding_bag(benchmark, case, measure):
    measure(benchmark, case)
