import json

import pytest
from support.helpers import DATA

from bagbench import InputError, load_results
from bagbench.files import replacing
from bagbench.formats.reader import read_run
from bagbench.formats.writer import write_run
from bagbench.render.run_report import render_run

FORMAT_1 = DATA / "format-1.json"


def test_a_format_1_file_opens_whole():
    document = json.loads(FORMAT_1.read_text())
    frame = load_results(FORMAT_1).set_index("id")
    assert frame["status"].value_counts().to_dict() == {"measured": 12, "skipped": 12}
    for entry in document["benchmarks"]:
        row = frame.loc[entry["param"]]
        assert (row["median"], row["rounds"]) == (entry["stats"]["median"], entry["stats"]["rounds"])
        assert all(row[axis] == value for axis, value in entry["extra_info"]["case"].items() if value is not None)


def test_writing_what_was_read_loses_nothing(tmp_path):
    write_run(read_run(FORMAT_1), tmp_path / "copy.json")
    copy = read_run(tmp_path / "copy.json")
    copy.path = FORMAT_1
    assert copy == read_run(FORMAT_1)


def test_whatever_a_replicate_says_of_the_gpu_is_stored(tmp_path):
    run = read_run(FORMAT_1)
    told = {"wall": 1e-5, "peak_memory": 9, "launch_gaps": False, "later": {"clocks": [1980, None]}}
    run.having("measured")[0].replicates[0].cuda = told
    write_run(run, tmp_path / "copy.json")
    assert read_run(tmp_path / "copy.json").having("measured")[0].replicates[0].cuda == told


def test_several_runs_give_a_row_for_each_run_and_case(tmp_path):
    write_run(read_run(FORMAT_1), tmp_path / "copy.json")
    frame = load_results([str(FORMAT_1), tmp_path])
    assert frame.groupby("path").size().tolist() == [24, 24]
    assert frame["bags"].dropna().map(str).unique().tolist() == ["32"]


def edited(change):
    document = json.loads(FORMAT_1.read_text())
    change(document)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "", "is empty"),
        (lambda: FORMAT_1.read_text()[:5000], "truncated"),
        (lambda: '{"name": "something else"}', "not a stored run"),
        (lambda: edited(lambda d: d["bagbench"].update(format=99)), "Upgrade bagbench"),
        (lambda: edited(lambda d: d["benchmarks"][0]["stats"].update(median=0)), "the time 0"),
        (lambda: edited(lambda d: d["benchmarks"][0]["stats"]["data"].insert(0, float("nan"))), "the time nan"),
        (lambda: edited(lambda d: d["benchmarks"][0]["stats"]["data"].pop()), "samples"),
        (lambda: edited(lambda d: d["benchmarks"][0].pop("stats")), "lacks 'stats'"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].pop("case")), "lacks 'case'"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].pop("visits")), "lacks 'visits'"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].update(lookups=float("inf"))), "damaged run"),
        (lambda: edited(lambda d: d["benchmarks"].append(d["benchmarks"][0])), "twice"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text())
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        load_results(tmp_path / "bad.json")


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "run.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "run.json") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("run.json", "old")]


def test_the_table_is_grouped_and_fits_120_columns():
    lines = render_run(read_run(FORMAT_1)).splitlines()[:-1]
    assert any(line.startswith("embedding_bag on cpu: rows:") for line in lines)
    assert max(map(len, lines)) <= 120
