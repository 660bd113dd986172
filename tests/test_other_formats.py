import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from helpers import DATA, peer_file
from hypothesis import given
from hypothesis import strategies as st

from bagbench import InputError, compare_runs, load_results

HEADER = ["Benchmarking Framework", "Benchmarking Module Name", "Case Name", "tag", "run_backward", "Execution Time"]
NAME = "embeddingbag_embeddingbags10_dim64_modesum_input_size8_offset0_sparseTrue_include_last_offsetFalse_cpu"
ROWS = [
    ["PyTorch", "embeddingbag", NAME, "short", "False", "12.3456"],
    ["PyTorch", "embeddingbag", f"{NAME}_BACKWARD", "short", "True", "1234.5"],
    ["PyTorch", "cat", "cat_sizes(1,2;3)_cpu", "short", "False", "7"],
]
EXPECTED = {NAME: 12.3456e-6, f"{NAME}_BACKWARD": 1234.5e-6, "cat_sizes(1,2;3)_cpu": 7e-6}


def as_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def medians(path):
    frame = load_results(path)
    return dict(zip(frame["id"], frame["median"], strict=True))


@given(
    delimiter=st.sampled_from(",;\t"),
    time=st.sampled_from(
        [str, lambda t: t.replace(".", ","), lambda t: t.replace("1234.", "1,234."), lambda t: f"{float(t):E}"]
    ),
    shout=st.booleans(),
    title=st.sampled_from([[], [["Nightly, March"], []], [["", "", ""]]]),
    extra=st.sampled_from([[], ["Peak Memory (KB)"], ["Peak Memory (KB)", "Memory Bandwidth (GB/s)"]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_csv_saved_by_any_spreadsheet_reads_the_same(delimiter, time, shout, title, extra, quoting, encoding):
    rows = [[*row[:-1], time(row[-1]), *[""] * len(extra)] for row in ROWS]
    if shout:
        rows = [[cell.replace("True", "TRUE").replace("False", "FALSE") for cell in row] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved.csv")
        path.write_bytes(
            as_csv([*title, HEADER + extra, rows[0], [], *rows[1:], [""] * 6], delimiter, quoting=quoting).encode(
                encoding
            )
        )
        assert medians(path) == pytest.approx(EXPECTED)


def with_time(time, delimiter=","):
    return as_csv([HEADER, [*ROWS[0][:-1], time]], delimiter)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_time("0"), "the time 0"),
        (with_time("NaN"), "the time nan"),
        (with_time(""), "not a number"),
        (with_time("1.234", ";"), "decimal mark"),
        (as_csv([HEADER]), "no case"),
        (as_csv([HEADER, *ROWS[:2]])[:-30], "truncated"),
        (as_csv([HEADER, *ROWS[:2]])[:-6], "truncated"),
        (as_csv([HEADER, [*ROWS[0], "5"]]), "more cells"),
        ("name,age\nx,3\n", "neither"),
        ("\x00\x01\x02", "not a text file"),
    ],
)
def test_a_bad_csv_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text, newline="")
    with pytest.raises(InputError, match=rf"bad\.csv.*{cause}"):
        load_results(tmp_path / "bad.csv")


def plain_json(path, times):
    benchmarks = [{"name": name, "fullname": name, "stats": {"median": time}} for name, time in times.items()]
    path.write_text(json.dumps({"benchmarks": benchmarks}))
    return path


def test_files_without_noise_get_a_wide_stated_threshold_and_no_interval(tmp_path):
    base = plain_json(tmp_path / "base.json", dict.fromkeys("abcd", 1.0))
    new = plain_json(tmp_path / "new.json", {"a": 1.1, "b": 1.4, "c": 1.6, "d": 0.5})
    frame = compare_runs(base, new)
    assert frame["verdict"].tolist() == ["same", "inconclusive", "slower", "faster"]
    assert frame["low"].isna().all()
    assert "threshold of 50%" in frame.attrs["warnings"][0]
    assert compare_runs(base, new, foreign_threshold=0.05)["verdict"][0] == "slower"


def test_names_stay_text_in_markdown_csv_and_the_terminal(cli, tmp_path):
    name = "=cmd|<img src=x> [/bold] @all \x1b[2J"
    base, new = (plain_json(tmp_path / f"{time}.json", {name: time}) for time in (1, 9))
    result = cli("compare", base, new, "--markdown", "v.md", "--csv", "v.csv")
    assert ("[/bold]" in result.stdout, "\x1b" in result.stdout) == (True, False)
    assert r"=cmd\|&lt;img src=x&gt; \[/bold\] @&#8203;all" in (tmp_path / "v.md").read_text()
    assert (tmp_path / "v.csv").read_text().splitlines()[1].startswith("'=cmd")


def test_another_tools_cases_are_never_taken_for_ours(cli, tmp_path):
    (tmp_path / "theirs.csv").write_text(as_csv([HEADER, *ROWS]))
    assert cli("compare", "theirs.csv", DATA / "format-1.json").exit_code == 2


def test_pytorchs_reported_regression_points_at_its_harness():
    frame = compare_runs(peer_file("operator_benchmark/x86_before.csv"), peer_file("operator_benchmark/x86_after.csv"))
    assert frame.groupby(["phase", "verdict"]).size().to_dict() == {
        ("backward", "slower"): 60,
        ("forward", "faster"): 60,
    }
    assert "moved together" in frame.attrs["warnings"][-1]
    assert next(iter(medians(peer_file("operator_benchmark/aarch64.csv")).values())) == pytest.approx(25.93207e-6)


def test_real_pytest_benchmark_files_of_every_version():
    paths = sorted(peer_file("pytest_benchmark").glob("*.json"))
    assert len(paths) == 5
    for path in paths:
        entries = json.loads(path.read_text())["benchmarks"]
        assert medians(path) == {entry["fullname"]: entry["stats"]["median"] for entry in entries}


def test_two_plain_files_from_one_machine(tmp_path):
    for name, median in (("base", 1.0), ("new", 3.0)):
        document = {
            "machine_info": {"cpu": {"brand_raw": "CPU"}},
            "benchmarks": [{"name": "t", "stats": {"median": median}}],
        }
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    assert list(compare_runs(tmp_path / "base.json", tmp_path / "new.json")["verdict"]) == ["slower"]
