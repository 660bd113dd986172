import pytest


@pytest.mark.operator("embedding")
def test_embedding(benchmark, case, measure):
    measure(benchmark, case)
