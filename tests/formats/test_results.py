import json

import numpy as np
import pytest
from pytest_benchmark.stats import Stats
from support.helpers import DATA

from bagbench import InputError, load_results
from bagbench.files import replacing
from bagbench.formats.reader import read_run
from bagbench.formats.sample_statistics import sample_statistics
from bagbench.formats.verdict_files import read_verdicts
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
        (lambda: edited(lambda d: d["benchmarks"][0]["stats"].update(median=0)), r"> 0.*stats\.median"),
        (
            lambda: edited(lambda d: d["benchmarks"][0]["stats"]["data"].insert(0, float("nan"))),
            r"> 0.*stats\.data\[0\]",
        ),
        (lambda: edited(lambda d: d["benchmarks"][0]["stats"]["data"].pop()), "samples"),
        (lambda: edited(lambda d: d["benchmarks"][0].pop("stats")), "missing required field `stats`"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].pop("case")), "missing required field `case`"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].pop("visits")), "missing required field `visits`"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].update(lookups=float("inf"))), "damaged run"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"].update(peak_memory=-1)), "embedding.*peak_memory"),
        (lambda: edited(lambda d: d["benchmarks"][0]["extra_info"]["visits"][0]["yardsticks"].clear()), "yardsticks"),
        (lambda: edited(lambda d: d["bagbench"]["not_measured"][0].update(status="measured")), "status 'measured'"),
        (lambda: edited(lambda d: d["bagbench"].update(sweep=[])), r"Expected `str`.*bagbench\.sweep"),
        (lambda: edited(lambda d: d["benchmarks"].append(d["benchmarks"][0])), "twice"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text())
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        load_results(tmp_path / "bad.json")


def with_later_keys(value):
    """Add a key to every object, except those whose keys are axes or variables."""
    if isinstance(value, list):
        return list(map(with_later_keys, value))
    if not isinstance(value, dict):
        return value
    kept = {"case", "variables", "shard_environments", "code"}
    return {key: item if key in kept else with_later_keys(item) for key, item in value.items()} | {"later": [{}]}


def test_a_later_releases_keys_do_no_harm_and_those_of_the_environment_and_settings_are_kept(tmp_path):
    (tmp_path / "later.json").write_text(json.dumps(with_later_keys(json.loads(FORMAT_1.read_text()))))
    write_run(read_run(tmp_path / "later.json"), tmp_path / "copy.json")
    header = json.loads((tmp_path / "copy.json").read_text())["bagbench"]
    assert header["environment"]["later"] == header["settings"]["later"] == [{}]
    assert load_results(tmp_path / "copy.json")["median"].equals(load_results(FORMAT_1)["median"])


VERDICTS = DATA / "release-ca00cb1" / "kinds" / "ab-variants.json"


def test_a_verdict_file_opens_with_a_later_releases_keys_and_metrics(tmp_path):
    (tmp_path / "later.json").write_text(json.dumps(with_later_keys(json.loads(VERDICTS.read_text()))))
    assert read_verdicts(tmp_path / "later.json").records == read_verdicts(VERDICTS).records


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"ratio": 0}, "> 0.*ratio"),
        ({"verdict": "odd"}, "'odd'.*verdict"),
        ({"low": "x"}, "low"),
        ({"metrics": {"peak_memory": {}}}, "peak_memory.*`verdict`"),
    ],
)
def test_a_damaged_verdict_is_named_with_the_cause(tmp_path, damage, cause):
    document = json.loads(VERDICTS.read_text())
    document["cases"][0] |= damage
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=rf"bad\.json: is a damaged verdict file.*{cause}"):
        read_verdicts(tmp_path / "bad.json")


@pytest.mark.parametrize("count", [*range(1, 10), 100, 1001])
@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_the_stored_statistics_equal_pytest_benchmarks(count, noise):
    theirs = Stats()
    theirs.data = (2.0**-17 * np.random.default_rng(count).lognormal(sigma=noise, size=count)).tolist()
    ours = sample_statistics(theirs.data)
    expected = theirs.as_dict()
    assert list(ours) == list(expected)
    assert ours.pop("outliers") == expected.pop("outliers")
    assert ours == pytest.approx(expected, rel=1e-10, abs=0)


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
