"""Runs, other tools' files and traces that are past a limit of size or nesting are refused before they cost much."""

import gzip
import io
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA

from bagbench import InputError, json_text, load_results
from bagbench.json_text import nests_deeper
from bagbench.suites.embeddings.traces import archive, unpacking

DEEP = "[" * 1000 + "]" * 1000
RUN = (DATA / "format-1.json").read_text()


def assert_refused(result, cause):
    assert (result.exit_code, len(result.stderr.splitlines()), cause in result.stderr) == (2, 1, True), result.stderr


def depth_of(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, items), default=0) if isinstance(value, dict | list) else 0


TRICKY = st.text('[]{}"\\é ', max_size=6)


@given(
    st.recursive(TRICKY, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3)),
    st.sampled_from([1, 2, 3, 7, 1000]),
)
def test_the_depth_is_exact_whatever_the_strings_hold_and_wherever_a_piece_ends(value, piece):
    raw, depth = json.dumps([value], ensure_ascii=False).encode(), depth_of([value])
    pieces = [raw[start : start + piece] for start in range(0, len(raw), piece)]
    assert (nests_deeper(pieces, depth - 1), nests_deeper(pieces, depth)) == (True, False)


@pytest.mark.parametrize("line", ["compare deep.json deep.json", "report deep.json", "export . --out out.csv"])
@pytest.mark.parametrize(
    "text",
    [DEEP, RUN.replace('"settings":', f'"deep":{DEEP},"settings":', 1), f'{{"cases":[{{"verdict":{DEEP}}}]}}'],
    ids=["alone", "in a run", "in verdicts"],
)
def test_deep_json_is_refused(cli, text, line):
    Path("deep.json").write_text(text)
    assert_refused(cli(*line.split()), "the limit for JSON is 100 levels")


def test_a_csv_past_its_limit_is_refused(cli):
    Path("big.csv").write_text("Case Name,Execution Time\n" + "add,1.5\n" * 2_000_001)
    assert_refused(cli("compare", "big.csv", "big.csv"), "the limit for CSV is 16 MB")


def grow(name, size):
    Path(name).touch()
    os.truncate(name, size)


def test_a_large_csv_of_another_kind_is_passed_over(cli):
    grow("data.csv", 10**9)
    Path("run.json").write_text(RUN)
    assert cli("export", ".", "--out", "out.csv").exit_code == 0


def test_a_large_file_is_refused_for_its_depth_before_it_is_read_whole(cli):
    Path("big.json").write_text(DEEP)
    grow("big.json", 490 * 10**6)  # Read whole, its zeros would be called "not a text file".
    assert_refused(cli("compare", "big.json", "big.json"), "100 levels")


def test_a_run_past_its_limit_is_refused(cli):
    grow("big.json", 10**9)
    assert_refused(cli("compare", ".", "."), "500 MB")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("table_configs.json").write_text(DEEP), "100 levels"),
        (lambda: grow("table_configs.json", 33 * 10**6), "32.0 MB"),
        (lambda: grow("train.txt", 33 * 10**6), "32.0 MB"),
        (lambda: Path("train.txt").write_text("1," * 20_001), "20,000 tables"),
        (lambda: Path("train.txt").write_text("1" * 5000), "not table numbers"),
    ],
)
def test_a_tasks_files_past_their_limits_are_refused(cli, write_sweep, spoil, cause):
    shutil.copytree(DATA / "traces" / "expected" / "plain", ".", dirs_exist_ok=True)
    spoil()
    assert_refused(cli("list", "--sweep", write_sweep('[[sweep]]\nop = "dlrm"\ntask = "train.txt"')), cause)


MEGABYTE_OF_ZEROS = gzip.compress(bytes(10**6))


@pytest.mark.parametrize(
    ("start", "cause", "most"),
    [(b"", "not a torch.save file", 0), (b"PK\x03\x04", "over 100 times its size", 10**7), (b"\x80", "gunzip", 10**7)],
)
def test_a_gigabyte_of_zeros_is_not_unpacked(tmp_path, monkeypatch, start, cause, most):
    monkeypatch.setattr(unpacking, "FREE_GROWTH", 10**6)
    path, unpacked = tmp_path / "zeros.pt.gz", io.BytesIO()
    path.write_bytes(gzip.compress(start) + MEGABYTE_OF_ZEROS * 1000)
    with path.open("rb") as packed, pytest.raises(InputError, match=cause):
        unpacking.gunzip(path, packed, unpacked, lambda *_: None)
    assert len(unpacked.getvalue()) <= 3 * most


def test_a_trace_that_packs_as_real_ones_do_has_no_limit_of_size(cli, monkeypatch):
    monkeypatch.setattr(unpacking, "FREE_GROWTH", 0)
    assert "24 tables" in cli("trace", "stats", DATA / "traces" / "trace_t24_bs512.pt.gz").stdout


def repeated(value, *shape):
    return torch.tensor(value).expand(*shape)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((repeated(0, 2**40), torch.tensor([0, 2**40]), torch.tensor([[2**40]])), "the limit is 16,777,216"),
        ((torch.arange(0), repeated(0, 10**6 + 1), repeated(0, 10**6, 1)), "the limit is 20,000"),
        ("x" * archive.LARGEST_PICKLE, "over 8 MB that is not tensors"),
    ],
    ids=["values", "tables", "pickle"],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_a_trace_past_a_limit_is_refused(cli, content, cause, zipped):
    torch.save(content, "t.pt", _use_new_zipfile_serialization=zipped)
    assert_refused(cli("trace", "stats", "t.pt"), cause)


def test_a_small_tensor_with_a_stride_of_0_is_read(cli):
    torch.save((torch.arange(12), torch.arange(0, 13, 2), repeated(2, 2, 3)), "t.pt")
    assert "2 tables, 12 lookups" in cli("trace", "stats", "t.pt").stdout


def test_a_pickle_that_asks_for_a_vast_memo_is_refused(cli):
    Path("t.pt").write_bytes(b"\x80\x02" + pickle.NONE + pickle.LONG_BINPUT + (2**24).to_bytes(4, "little") + b".")
    assert_refused(cli("trace", "stats", "t.pt"), "refers to objects that it lacks")


def test_a_run_at_the_limit_of_nesting_opens(tmp_path):
    nested = "[" * (json_text.DEEPEST - 2) + "]" * (json_text.DEEPEST - 2)
    (tmp_path / "run.json").write_text(RUN.replace('"settings":', f'"deep":{nested},"settings":', 1))
    assert len(load_results(tmp_path / "run.json")) == 24
