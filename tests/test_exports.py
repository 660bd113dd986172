import json

import pandas as pd
import pytest
from helpers import DATA, peer_file, simulated_run

from bagbench import load_results
from bagbench.cases.sweep import load_sweep
from bagbench.results.writer import write_run

RUN = DATA / "format-1.json"


@pytest.fixture
def upstream_csv(cli, tmp_path):
    write_run(simulated_run(load_sweep("upstream").cases, 0), tmp_path / "run.json")
    cli("export", "run.json", "--format", "operator-benchmark", "--out", "out.csv")
    return pd.read_csv("out.csv")


def test_upstream_gets_upstreams_exact_names(upstream_csv):
    theirs = pd.read_csv(peer_file("operator_benchmark/x86_after.csv"))
    assert list(upstream_csv.columns) == list(theirs.columns)
    assert sorted(upstream_csv.iloc[:, :5].values.tolist()) == sorted(theirs.iloc[:, :5].values.tolist())


def test_operator_benchmarks_csv_reads_back_with_the_same_times(upstream_csv):
    assert upstream_csv["Case Name"].nunique() == 120
    assert set(upstream_csv["tag"]) == {"short"}
    assert list(load_results("out.csv")["median"]) == pytest.approx(list(load_results("run.json")["median"]))


def test_other_cases_do_not_pass_for_upstreams(cli):
    result = cli("export", RUN, "--format", "operator-benchmark", "--out", "out.csv")
    assert "12 cases without a time left out" in result.stderr
    assert pd.read_csv("out.csv")["Case Name"].str.contains("rows:1000").all()


def test_tidy_csv_has_every_case(cli):
    cli("export", RUN, "--format", "csv", "--out", "out.csv")
    exported, frame = pd.read_csv("out.csv"), load_results(RUN)
    assert list(exported.columns) == list(frame.columns)
    assert list(exported["median"]) == pytest.approx(list(frame["median"]), nan_ok=True)


def test_hud_records(cli, tmp_path):
    cli("export", RUN, "--format", "hud", "--out", "hud.json")
    records, frame = json.loads((tmp_path / "hud.json").read_text()), load_results(RUN).set_index("id")
    assert len(records) == 12
    for record in records:
        row = frame.loc[record["model"]["name"]]
        assert record["metric"]["benchmark_values"] == [pytest.approx(row["median"] * 1e6)]
        assert record["benchmark"]["mode"] == ("inference" if row["phase"] == "forward" else "training")
        assert all(isinstance(v, str) for part in ("benchmark", "model") for v in record[part]["extra_info"].values())


def test_an_export_never_replaces_its_run(cli, tmp_path):
    (tmp_path / "run.json").write_bytes(RUN.read_bytes())
    assert cli("export", "run.json", "--format", "hud", "--out", "run.json").exit_code == 2
    assert (tmp_path / "run.json").read_bytes() == RUN.read_bytes()
