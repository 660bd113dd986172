"""Benchmarks that pytest-benchmark measured itself, alone in a file or beside our cases."""

import json
import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest_benchmark.logger import Logger
from pytest_benchmark.stats import Stats
from pytest_benchmark.storage.file import FileStorage
from support.helpers import bags, simulated_night

from bagbench import compare_runs, load_results
from bagbench.formats.reader import read_run
from bagbench.formats.writer import to_document
from bagbench.model.sweep import Shard

MINE = "test_mine.py::test_mine"
LOOKALIKE = {"case": {"op": "mine", "phase": "warm"}, "visits": 3, "lookups": 5, "ratio": math.nan}


def entry(median, name=MINE, **others):
    stats = Stats()
    stats.data = [median / 2, median, median * 2]
    figures = stats.as_dict() | {"iterations": 1}
    return {"group": None, "name": name.rpartition("::")[2], "fullname": name, "stats": figures, **others}


def write(path, document):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return path


def write_mixed(path, run, *entries):
    document = to_document(run)
    return write(path, document | {"benchmarks": [*document["benchmarks"], *entries]})


def test_a_file_of_the_oldest_version_opens(tmp_path):
    old = entry(0.25)
    del old["stats"]["ops"]
    machine = {"processor": "x86_64", "python_version": "2.7.3"}
    document = {"version": "2.5.0", "datetime": "2015-08-15T00:01:46.250433", "machine_info": machine}
    frame = load_results(write(tmp_path / "old.json", document | {"benchmarks": [old]}))
    assert frame[["id", "cpu", "median", "min", "rounds"]].values.tolist() == [[MINE, "x86_64", 0.25, 0.125, 3]]
    assert frame["datetime"][0].year == 2015


KEYS = st.sampled_from(["case", "visits", "op", "cpu", "count", "brand_raw", "processor", "python_version", "digest"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
ENTRIES = st.builds(
    lambda median, name, others: entry(median, name, **others),
    st.sampled_from([0, 1, 2.5e-9]),
    st.sampled_from(["a", "a#2", "t.py::b[1-é]", "\ud800", bags(10)[0].id]),
    st.dictionaries(st.sampled_from(["extra_info", "params", "options", "real_time"]), ANYTHING, max_size=2),
)


@given(
    st.lists(ENTRIES, max_size=4),
    st.dictionaries(st.sampled_from(["machine_info", "commit_info", "datetime", "context"]), ANYTHING, max_size=3),
)
def test_every_benchmark_that_pytest_benchmark_loads_has_a_row(entries, others):
    with tempfile.TemporaryDirectory() as folder:
        plain = write(Path(folder, "plain.json"), others | {"benchmarks": entries})
        theirs = [row["median"] or math.nan for row in FileStorage(folder, Logger(0)).load_benchmarks(str(plain))]
        assert len(theirs) == len(entries)
        assert list(load_results(plain)["median"]) == pytest.approx(theirs, nan_ok=True)
        mixed = read_run(write_mixed(Path(folder, "mixed.json"), simulated_night(bags(10), 0), *entries))
        assert [outcome.is_foreign for outcome in mixed.outcomes.values()] == [False, *[True] * len(entries)]
        assert json.dumps(to_document(mixed)["benchmarks"][1:]).count('"fullname"') == len(entries)


def test_repeated_names_join_in_order_and_a_median_of_zero_gets_no_ratio(tmp_path):
    base, new = (
        write(tmp_path / f"{second}.json", {"benchmarks": [entry(1), entry(second), entry(0, "instant")]})
        for second in (2, 8)
    )
    frame = compare_runs(base, new).set_index("id")
    assert frame["verdict"][[MINE, f"{MINE}#2"]].tolist() == ["same", "slower"]
    assert (math.isnan(frame["ratio"]["instant"]), "its median is 0" in frame["note"]["instant"]) == (True, True)


def test_a_file_without_benchmarks_has_nothing_to_compare_or_export(cli):
    write("empty.json", {"benchmarks": []})
    assert load_results("empty.json").shape[0] == 0
    assert cli("compare", "empty.json", "empty.json").exit_code == 2
    assert "holds no benchmark" in cli("export", "empty.json", "--out", "out.csv").stderr


def test_a_users_test_beside_our_cases_has_a_verdict_a_row_and_a_place_in_exports(cli):
    for night, median in enumerate([1e-3, 4e-3]):
        write_mixed(f"{night}.json", simulated_night(bags(10), night), entry(median, extra_info=LOOKALIKE))
    result = cli("compare", "0.json", "1.json")
    assert (result.exit_code, "1 slower" in result.stdout, MINE in result.stdout) == (1, True, True)
    assert load_results("1.json").set_index("id").loc[MINE, ["median", "min", "rounds"]].tolist() == [4e-3, 2e-3, 3]
    for kind in ("csv", "hud", "operator-benchmark"):
        cli("export", "1.json", "--format", kind, "--out", kind)
        assert MINE in Path(kind).read_text()
    assert MINE in cli("report", "0.json", "1.json", "--html", "page.html").stdout


def test_a_users_test_is_judged_by_the_gate_and_kept_as_it_was(cli):
    for night, median in enumerate([1e-3] * 4 + [4e-3]):
        mine = [entry(median, extra_info=LOOKALIKE), entry(0, "instant")]
        write_mixed("tonight.json", simulated_night(bags(10), night), *mine)
        result = cli("gate", "tonight.json", "--history", "history", "--keep")
    assert (result.exit_code, MINE in result.stdout) == (1, True)
    kept = json.loads(max(Path("history").glob("*.json")).read_text())
    assert (json.dumps(kept["benchmarks"][1:]), kept["bagbench"]["not_measured"]) == (json.dumps(mine), [])


def test_a_users_test_survives_a_merge_with_its_shard(cli):
    for index, mine in ((1, []), (2, [entry(0.5, extra_info={})])):
        run = simulated_night(bags(index), 0)
        run.shard = Shard(index, 2, "plan")
        write_mixed(f"shards/{index}.json", run, *mine)
    assert cli("merge", "shards", "--out", "whole.json").exit_code == 0
    outcome = read_run(Path("whole.json")).outcomes[MINE]
    assert (outcome.median, outcome.shard) == (0.5, 2)


def test_a_users_test_that_ran_in_every_shard_keeps_each_record(cli):
    for index in (1, 2):
        run = simulated_night(bags(index), 0)
        run.shard = Shard(index, 2, "plan")
        write_mixed(f"shards/{index}.json", run, entry(index / 10))
    assert cli("merge", "shards", "--out", "whole.json").exit_code == 0
    outcomes = read_run(Path("whole.json")).outcomes
    assert [(outcomes[name].median, outcomes[name].shard) for name in (MINE, f"{MINE}#2")] == [(0.1, 1), (0.2, 2)]


def test_undated_files_of_one_name_are_two_runs(cli):
    paths = [write(f"{folder}/r.json", {"benchmarks": [entry(median)]}) for folder, median in (("a", 1), ("b", 4))]
    assert cli("report", *paths).stdout.startswith("Regression: 1 slower")
