import pytest


# The mark without a name selects every operator that has no file here, which includes users' own benchmarks.
@pytest.mark.operator
def test_benchmark(benchmark, case, measure):
    measure(benchmark, case)
