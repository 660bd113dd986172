"""What `place` reads and writes: traces, task files with blank lines, and outputs of which one fails."""

import json
import shutil
from pathlib import Path

import pytest
from support.helpers import DATA, simulated_run

from bagbench.formats.writer import write_run
from bagbench.model.case import Case

TRACE = DATA / "traces" / "trace_t24_bs512.pt.gz"
BLANK = DATA / "failing" / "place" / "blank.txt"
UNWRITABLE = ["a-file/f.json", *(["/dev/full"] if Path("/dev/full").exists() else [])]


def place(cli, *words):
    result = cli("place", *words, "--json", "p.json")
    assert result.exit_code == 0, result.stderr
    return result, json.loads(Path("p.json").read_text())["placements"]


def test_a_trace_is_placed_as_its_prepared_task_is(cli):
    assert cli("trace", "prepare", "--data", TRACE, "--out-dir", "out", "--seed", 5).exit_code == 0
    Path("out/all.txt").write_text(",".join(map(str, range(24))))
    words = "--devices", 4, "--dry-run", "--seed", 5
    result, of_trace = place(cli, TRACE, *words)
    _, of_task = place(cli, "out/all.txt", *words)
    assert [{**entry, "task": ""} for entry in of_trace] == [{**entry, "task": ""} for entry in of_task]
    assert "24 tables on 4 devices" in result.stdout
    assert "drawn from 16, 32 with the seed 5" in result.stdout


def test_a_prepared_trace_keeps_its_dims_unless_others_are_given(cli):
    cli("trace", "prepare", "--data", TRACE, "--out-dir", "out", "--dim-range", "8")
    result, entries = place(cli, "out/data.pt", "--devices", 2, "--dry-run")
    assert entries[0]["dims"] == [8] * 24
    assert "table_configs.json beside data.pt" in result.stdout
    result, entries = place(cli, "out/data.pt", "--devices", 2, "--dry-run", "--dim-range", "64")
    assert entries[0]["dims"] == [64] * 24
    assert "the dim 64, from --dim-range" in result.stdout


def test_a_trace_of_any_name_is_measured_even_if_one_output_cannot_be_written(cli, monkeypatch):
    monkeypatch.setattr("bagbench.suites.embeddings.placing.command._SAMPLES_IN_A_PROCESS", 2)
    shutil.copy(TRACE, "trace.bin")
    words = "--devices", 1, "--placement", "size_greedy", "--processes", 2
    result = cli("place", "trace.bin", *words, "--markdown", "trace.bin/g.md", "--json", "p.json")
    assert result.exit_code == 2
    assert result.stderr.startswith("Warning: trace.bin/g.md: cannot be written")
    (entry,) = json.loads(Path("p.json").read_text())["placements"]
    assert min(entry["device_seconds"]) > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["t.pt.gz:1"], "no numbered tasks"),
        (["t.pt.gz", "--json", "t.pt.gz"], "also an input"),
        (["t.pt.gz", "--json", "t.pt.gz/f.json"], "cannot be written"),
        (["pointer.pt"], "git lfs pull"),
        ([BLANK, "--dim-range", "8"], "--dim-range is for a trace"),
    ],
)
def test_a_wrong_call_with_a_trace_is_refused_before_measuring(cli, words, message):
    shutil.copy(TRACE, "t.pt.gz")
    Path("pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = cli("place", *words, "--devices", 2)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_report_shows_which_table_goes_where(cli):
    Path("mine.json").write_text("[2, 0, 2, 0, 0]")
    words = "--devices", 3, "--dry-run", "--placement", "mine.json", "--markdown", "p.md", "--html", "p.html"
    result, _ = place(cli, f"{BLANK}:3", *words)
    for report in (result.stdout, Path("p.md").read_text("utf-8"), Path("p.html").read_text("utf-8")):
        for line in ("device 0: 13, 21, 22", "device 1: none", "device 2: 10, 16"):
            assert line in report


@pytest.mark.parametrize(("flags", "size"), [([], 24), (["--transfer"], 12)])
def test_by_default_a_task_has_all_the_tables_of_a_small_pool(cli, flags, size):
    assert cli("trace", "prepare", "--data", TRACE, "--out-dir", ".", *flags).exit_code == 0
    for name in ("train.txt", "test.txt"):
        assert len(set(Path(name).read_text().strip().split(","))) == size


@pytest.mark.parametrize(
    ("suffix", "last_tables", "note"),
    [
        (":3", [10, 13, 16, 21, 22], f"Note: {BLANK}:3 is task 3, on line 4. Blank lines do not count.\n"),
        ("", [10, 13, 16, 21, 22], f"Note: {BLANK}:2 is task 2, on line 3. Blank lines do not count.\n"),
        (":1", [1, 2, 3], ""),
    ],
    ids=["third", "all", "first"],
)
def test_a_note_names_the_line_of_a_task_that_blank_lines_moved(cli, suffix, last_tables, note):
    result, entries = place(cli, f"{BLANK}{suffix}", "--devices", 2, "--dry-run")
    assert entries[-1]["tables"] == last_tables
    assert result.stderr == note


def test_a_sweep_gives_that_note_once(cli, write_sweep):
    cli("trace", "prepare", "--data", TRACE, "--out-dir", ".")
    shutil.copy(BLANK, "blank.txt")
    sweep = write_sweep('[[sweep]]\nop = "dlrm"\ntask = "blank.txt:3"\nphase = ["forward", "backward"]')
    assert cli("list", "--sweep", sweep).stderr.count("on line 4") == 1


@pytest.mark.parametrize("unwritable", UNWRITABLE)
def test_one_unwritable_file_costs_neither_the_others_nor_the_report(cli, unwritable):
    Path("a-file").touch()
    result = cli("place", BLANK, "--devices", 2, "--dry-run", "--json", unwritable, "--markdown", "g.md")
    assert "blank.txt:3" in Path("g.md").read_text("utf-8")
    assert "blank.txt:3" in result.stdout
    stats = cli("trace", "stats", TRACE, "--json", unwritable)
    assert stats.stdout == cli("trace", "stats", TRACE).stdout
    for failed in (result, stats):
        assert failed.exit_code == 2
        assert f"Error: {unwritable}: cannot be written" in failed.stderr


def test_a_table_by_an_axis_names_every_file_that_it_could_not_write(cli):
    cases = [Case({"op": "embedding_bag", "mode": mode}) for mode in ("sum", "mean")]
    write_run(simulated_run(cases, 0), Path("run.json"))
    result = cli("report", "run.json", "--by", "mode", "--html", "run.json/p.html", "--markdown", "run.json/p.md")
    assert result.exit_code == 2
    assert result.stderr.count("cannot be written") == 2
