"""Which run a folder stands for."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.helpers import bags, simulated_night

from bagbench import load_results
from bagbench.formats.reader import read_newest
from bagbench.formats.writer import write_run
from bagbench.model.sweep import Shard
from bagbench.sweeps.files import load_sweep


def write_shards(folder, night, slow=None):
    for index in (1, 2, 3):
        run = simulated_night(bags(index), night, lambda case: 3.0 if case["rows"] == slow else 1.0)
        run.shard = Shard(index, 3, "plan")
        write_run(run, Path(folder, f"{night}-{index}.json"))


@pytest.mark.parametrize("slow", [1, 2, 3])
def test_a_slow_case_is_found_in_any_shard_of_the_newest_run(cli, slow):
    write_shards("base", 0)
    write_shards("new", 1)
    write_shards("new", 2, slow)
    shutil.copy("new/2-1.json", "new/copy.json")
    assert cli("compare", "base", "new", "--json", "verdicts.json").exit_code == 1
    cases = json.loads(Path("verdicts.json").read_text())["cases"]
    assert {case["case"]["rows"]: case["verdict"] == "slower" for case in cases} == {n: n == slow for n in (1, 2, 3)}


@pytest.mark.parametrize("line", ["compare new new", "export new --out out.csv", "gate new --history base"])
def test_a_missing_shard_is_refused_and_not_taken_from_another_night(cli, line):
    write_shards("base", 0)
    write_shards("new", 1)
    write_shards("new", 2)
    Path("new/2-2.json").unlink()
    result = cli(*line.split())
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert ("2/3" in result.stderr, "`bagbench merge`" in result.stderr) == (True, True)


def test_an_export_of_shards_has_them_all_and_replaces_none(cli):
    write_shards("shards", 0)
    assert cli("export", "shards", "--out", "shards/0-1.json").exit_code == 2
    assert cli("export", "shards", "--out", "out.csv").exit_code == 0
    assert len(Path("out.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    "cases", [lambda: bags(10), lambda: load_sweep("upstream").cases[:2]], ids=["ours", "upstream"]
)
def test_our_exports_beside_a_run_are_not_taken_for_runs(cli, tmp_path, cases):
    write_run(simulated_night(cases(), 0), tmp_path / "run.json")
    for kind, name in (("csv", "tidy.csv"), ("hud", "hud.json"), ("operator-benchmark", "theirs.csv")):
        assert cli("export", tmp_path, "--format", kind, "--out", name).exit_code == 0
    assert read_newest(tmp_path).path.name == "run.json"
    assert set(load_results(tmp_path)["path"]) == {str(tmp_path / "run.json")}
    (tmp_path / "run.json").unlink()
    assert read_newest(tmp_path).path.name == "theirs.csv"


def test_a_datetime_in_a_users_extra_info_does_not_date_the_run(tmp_path):
    for year, noted in ((2025, 2030), (2026, 2020)):
        entry = {"name": "t", "extra_info": {"datetime": f"{noted}-01-01T00:00:00"}, "stats": {"median": 1}}
        path = tmp_path / f"{noted}.json"
        path.write_text(json.dumps({"benchmarks": [entry], "datetime": f"{year}-01-01T00:00:00"}))
        os.utime(path, (noted, noted))
    assert read_newest(tmp_path).started.startswith("2026")
