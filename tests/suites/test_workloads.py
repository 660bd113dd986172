import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagbench.model.case import Case
from bagbench.suites.embeddings.counts import filled_bags
from bagbench.suites.embeddings.inputs.ids import draw_zipf, scatter
from bagbench.suites.embeddings.inputs.lengths import draw_lengths
from bagbench.suites.embeddings.inputs.lookup import digest, draw_lookup
from bagbench.sweeps.files import load_sweep


def bag_axes(*values):
    return dict(zip(("lengths", "bags", "bag_size", "empty_bags"), values, strict=True))


@given(
    st.sampled_from(["fixed", "uniform", "heavy_tailed"]), st.integers(1, 300), st.integers(1, 50), st.floats(0, 0.99)
)
def test_lengths_add_up_exactly(shape, bags, bag_size, empty):
    lengths = draw_lengths(np.random.RandomState(0), bag_axes(shape, bags, bag_size, empty))
    assert (len(lengths), lengths.sum()) == (bags, filled_bags(bags, empty) * bag_size)
    assert lengths.min() >= 0
    assert (lengths == 0).sum() >= int(bags * empty)


def test_heavy_tails_are_heavy():
    lengths = draw_lengths(np.random.RandomState(0), bag_axes("heavy_tailed", 4096, 20, 0))
    assert np.median(lengths) < 10
    assert lengths.max() > 400


@given(st.integers(1, 5000))
def test_scatter_is_a_permutation(rows):
    assert sorted(scatter(np.arange(rows), rows)) == list(range(rows))


def test_zipf_has_its_law_and_scattered_hot_rows():
    rows = 100_000
    counts = np.bincount(draw_zipf(np.random.RandomState(0), 1.15, rows, 1, 1_000_000)[0], minlength=rows)
    law = np.arange(1, rows + 1) ** -1.15
    by_rank = counts[scatter(np.arange(rows), rows)]
    assert np.abs(np.cumsum(by_rank) / by_rank.sum() - np.cumsum(law) / law.sum()).max() < 0.002
    assert np.diff(np.sort(np.argsort(counts)[-10:])).min() > 1000


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"op": "embedding", "rows": 1000}, "8cac091c09ed34c8"),
        (
            {"op": "embedding_bag", "lengths": "heavy_tailed", "distribution": "zipf", "padding_idx": -1},
            "728954b5596739ae",
        ),
        (
            {"op": "sparse_lengths_weighted_sum", "lengths": "uniform", "empty_bags": 0.25, "seed": 7},
            "0f0b6257b1b51ace",
        ),
    ],
)
def test_inputs_never_change(parameters, expected):
    assert digest(draw_lookup(Case(parameters)).arrays()) == expected


def test_a_large_table_rotates_through_more_rows_than_a_cache_holds():
    ids = draw_lookup(Case({"op": "embedding_bag", "rows": 2_000_000})).ids
    assert len(np.unique(ids)) * 64 * 4 > 100e6


def test_upstream_has_operator_benchmarks_ids_and_offsets():
    for case in load_sweep("upstream").cases:
        inputs = draw_lookup(case)
        count = case.get("lookups") or case["bag_size"]
        assert inputs.ids.tolist() == [np.random.RandomState(2**32 - 1).randint(0, case["rows"], count).tolist()]
        if case.op == "embedding_bag":
            assert inputs.lengths.tolist() == ([count] if case["include_last_offset"] else [count, 0])
