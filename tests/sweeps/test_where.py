"""Exact selection by axis."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import simulated_run

from bagbench import InputError, compare_runs
from bagbench.formats.writer import write_run
from bagbench.judge.thresholds import Thresholds, parse_options
from bagbench.model.case import Case
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.selection import where_matcher

CASES = [case for name in ("default", "dlrm") for case in load_sweep(name).cases]


@pytest.mark.parametrize(
    ("words", "holds"),
    [
        ("phase=backward sparse=true", lambda case: case["phase"] == "backward" and case["sparse"]),
        ("rows=1000,2e6", lambda case: case["rows"] in (1000, 2_000_000)),
        (" Rows = 1_000, 2000000.0 ", lambda case: case["rows"] in (1000, 2_000_000)),
        ("dim=64,128", lambda case: case["dim"] in (64, 128)),
        ("op=embedding", lambda case: case.op == "embedding"),
        ('dtype="Float32" threads=1', lambda case: case["dtype"] == "float32" and case["threads"] == 1),
        ("mode=sum", lambda case: case.op in ("embedding_bag", "dlrm") and case["mode"] == "sum"),
        ("padding_idx=none", lambda case: "padding_idx" in case and case["padding_idx"] is None),
        ("device=cuda:0 distribution=zipf:1.15", lambda case: case.on_cuda and case["distribution"] == "zipf"),
        ("dim=[64, 64, 32, 32, 32, 16, 16, 16]", lambda case: "dim:[64+64+32+32+32+16+16+16]" in case.id),
        ("dim=[64+64+32+32+32+16+16+16]", lambda case: "dim:[64+64+32+32+32+16+16+16]" in case.id),
        ("rows=[8x9e090bce]", lambda case: "rows:[8x9e090bce]" in case.id),
    ],
)
def test_words_select_exactly(words, holds):
    expected = [case.id for case in CASES if holds(case)]
    assert 0 < len(expected) < len(CASES)
    assert [case.id for case in filter(where_matcher(words), CASES)] == expected


def test_a_number_matches_only_a_layer_whose_tables_all_have_it():
    alike, unlike = (Case({"op": "dlrm", "rows": rows}) for rows in ([10, 10], [10, 20]))
    for words in ("rows=10", "rows=[10,10]"):
        assert (where_matcher(words)(alike), where_matcher(words)(unlike)) == (True, False)


@given(st.sampled_from(CASES))
def test_a_case_spelled_out_selects_itself_alone(case):
    def spelled(axis, value):
        if value is None:
            return {"batches": "auto", "padding_share": "auto", "ids_shape": "flat"}.get(axis, "none")
        return list(value) if isinstance(value, tuple) else value

    matches = where_matcher(" ".join(f"{axis}={spelled(axis, value)}" for axis, value in case.items()))
    assert {other.id for other in CASES if matches(other)} == {case.id}


@given(st.lists(st.sampled_from([*'=,[]+-._e019 "', "rows=", "boundaries=", "empty_bags=", "nan", "1e999"])))
def test_any_words_are_read_or_quoted_in_a_refusal(pieces):
    text = "".join(pieces)
    try:
        assert where_matcher(text)(Case({"op": "unknown"})) is False
    except InputError as error:
        assert text in str(error)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("row=5", "Did you mean 'rows'?"),
        ("phase=bakward", "Did you mean 'backward'?"),
        ("op=embeddingbag", "Did you mean 'embedding_bag'?"),
        ("rows=1,000", "write 1_000"),
        ("rows=1,500,000", "write 1_500_000"),
        ("rows=100.000", "write 100_000"),
        ("rows=", "has no value"),
        ("sparse", "not AXIS=VALUE"),
        ("rows!=5", "not AXIS=VALUE"),
        ("phase=step or dim=64", "'or' is not AXIS=VALUE"),
        ("rows=1000 rows=10000", "rows=A,B"),
        ("distribution=reuse:tables.json", "digest"),
        ("rows=7", "--where 'rows=7' selects nothing from sweep 'default'. Its cases have rows = 1000, 10000"),
        ("op=embedding mode=max", "have no axis mode"),
    ],
)
def test_wrong_words_name_the_cause(cli, words, expected):
    result = cli("list", "--where", words)
    assert (result.exit_code, expected in result.stderr) == (2, True), result.stderr


def test_every_narrowing_must_hold(cli):
    listed = cli("list", "--where", "rows=1000,1e4", "--where", "rows=1e4 device=cpu", "-k", "not forward")
    assert listed.stdout.split() == [
        case.id
        for case in load_sweep("default").cases
        if (case["rows"], case["device"]) == (10_000, "cpu") and case["phase"] != "forward"
    ]
    hint = cli("list", "--sweep", "smoke", "--where", "phase=step", "-k", "forward").stderr
    assert "`bagbench list --sweep smoke --where phase=step`" in hint


def test_a_threshold_by_axis_spares_only_sparse_gradients(cli, tmp_path):
    cases = [
        Case({"op": op, "phase": "backward", "sparse": sparse})
        for op in ("embedding_bag", "sparse_lengths_sum")
        for sparse in (False, True)
    ]
    by_axis, by_id = (
        Thresholds(parse_options([option])) for option in ("phase=backward sparse=true=10%", "backward and sparse=10%")
    )
    assert list(map(by_axis.of, cases)) == [0.05, 0.1, 0.05, 0.1]
    assert list(map(by_id.of, cases)) == [0.05, 0.1, 0.1, 0.1]
    assert Thresholds({"rows=7": "9%", "sparse=true": "9%"}).unused(cases) == ["rows=7"]
    write_run(simulated_run(cases, 0), tmp_path / "base.json")
    write_run(simulated_run(cases, 1, lambda case: 1.5), tmp_path / "new.json")
    verdicts = compare_runs("base.json", "new.json", threshold={"sparse=true": "60%"})
    assert set(verdicts[verdicts["verdict"] == "slower"]["id"]) == {case.id for case in cases if not case["sparse"]}
