import itertools
import json

import pandas as pd
import pytest
from support.helpers import DATA, change_environment, simulated_run

from bagbench import load_results
from bagbench.formats.writer import write_run
from bagbench.model.case import Case
from bagbench.model.environment import Gpu
from bagbench.sweeps.files import load_sweep

RUN = DATA / "format-1.json"


@pytest.fixture
def upstream_csv(cli, tmp_path):
    write_run(simulated_run(load_sweep("upstream").cases, 0), tmp_path / "run.json")
    cli("export", "run.json", "--format", "operator-benchmark", "--out", "out.csv")
    return pd.read_csv("out.csv")


def test_upstream_gets_upstreams_exact_names(upstream_csv):
    assert ",".join(upstream_csv.columns) == (
        "Benchmarking Framework,Benchmarking Module Name,Case Name,tag,run_backward,Execution Time,"
        "Peak Memory (KB),Memory Bandwidth (GB/s)"
    )
    names, flags = [], [True, False]
    for rows, size in itertools.product([10, 120, 1000, 2300], [8, 16, 64]):
        names.append(f"embedding_num_embeddings{rows}_embedding_dim64_input_size{size}_cpu")
        names += [
            f"embeddingbag_embeddingbags{rows}_dim64_modesum_input_size{size}_offset0_sparse{sparse}"
            f"_include_last_offset{last}_cpu"
            for sparse, last in itertools.product(flags, flags)
        ]
    assert sorted(upstream_csv.iloc[:, :5].values.tolist()) == sorted(
        ["PyTorch", name.partition("_")[0], name + "_BACKWARD" * backward, "short", backward]
        for name, backward in itertools.product(names, flags)
    )


def test_operator_benchmarks_csv_reads_back_with_the_same_times(upstream_csv):
    assert upstream_csv["Case Name"].nunique() == 120
    assert set(upstream_csv["tag"]) == {"short"}
    assert list(load_results("out.csv")["median"]) == pytest.approx(list(load_results("run.json")["median"]))


def test_other_cases_do_not_pass_for_upstreams(cli):
    result = cli("export", RUN, "--format", "operator-benchmark", "--out", "out.csv")
    assert "12 cases without a time left out" in result.stderr
    exported = pd.read_csv("out.csv")
    assert (exported["Case Name"].str.contains("rows:1000").sum(), set(exported["tag"])) == (12, {"bagbench"})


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


def test_the_hud_files_each_case_of_a_gpu_host_under_its_own_device(cli, tmp_path):
    run = simulated_run([Case({"op": "embedding", "device": device}) for device in ("cpu", "cuda")], 0)
    write_run(change_environment(run, gpus=(Gpu("Some GPU"),)), tmp_path / "run.json")
    cli("export", "run.json", "--format", "hud", "--out", "hud.json")
    records = json.loads((tmp_path / "hud.json").read_text())
    runners = [(runner["name"], runner["type"]) for record in records for runner in record["runners"]]
    assert runners == [("cpu", "Some CPU"), ("cuda", "Some GPU")]
    assert [record["metric"]["extra_info"] for record in records] == [{"unit": "us"}] * 2


def test_exports_of_a_plain_run_hold_its_own_figures_and_invent_none(cli, tmp_path):
    for kind in ("csv", "hud", "operator-benchmark"):
        cli("export", DATA / "failing" / "plain-run.json", "--format", kind, "--out", kind)
    assert pd.read_csv("csv")[["median", "min", "rounds"]].values.tolist() == [[0.001, 0.0008, 50]]
    (record,) = json.loads((tmp_path / "hud").read_text())
    about = record["benchmark"]
    assert (about["mode"], about["dtype"], "device" in about["extra_info"], "runners" in record) == (
        "",
        "",
        False,
        False,
    )
    (row,) = pd.read_csv("operator-benchmark", keep_default_na=False).values.tolist()
    assert row == ["pytest-benchmark", "test_lookup", "bench.py::test_lookup", "bagbench", "", 1000.0, "", ""]


def test_operator_benchmarks_own_names_come_back_as_it_spelled_them(cli):
    theirs = DATA / "failing" / "renamed-dtype-suffix" / "new.csv"
    cli("export", theirs, "--format", "operator-benchmark", "--out", "out.csv")
    assert list(pd.read_csv("out.csv")["Case Name"]) == list(pd.read_csv(theirs)["Case Name"])
