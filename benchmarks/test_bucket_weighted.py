import pytest


@pytest.mark.operator("bucket_weighted")
def test_bucket_weighted(benchmark, case, measure):
    measure(benchmark, case)
