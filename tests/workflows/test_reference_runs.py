import json
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support import forking
from support.helpers import planted_build, small_bags
from support.referenced import CASES, night, slow, stored

from bagbench import load_results
from bagbench.engine.stopping import Measurements
from bagbench.formats.reader import read_run
from bagbench.model.settings import Settings
from bagbench.model.sweep import Shard
from bagbench.workflows.until_precise import UntilPrecise

NOTE_EACH_SAMPLE = """
frame = sys._getframe()
while frame and frame.f_code.co_name != "_take_samples": frame = frame.f_back
if frame and rows == 10 and frame is not getattr(sys, "last_request", None):
    sys.last_request = frame
    open("order", "a").write("{}")
"""


@pytest.mark.fresh_workers
def test_a_run_takes_turns_with_its_reference_and_stays_a_file_of_the_build_under_test(cli, write_sweep, tmp_path):
    build = planted_build(tmp_path / "new", NOTE_EACH_SAMPLE.format("n") + "time.sleep(0.0005)")
    broken = NOTE_EACH_SAMPLE.format("r") + "if rows == 11: return real() * 0"
    words = "--build", build, "--reference", planted_build(tmp_path / "old", broken), "--processes", 1
    result = cli("run", "--sweep", write_sweep(small_bags([10, 11])), *words, "--out", "run.json")
    assert result.exit_code == 0 and "has no time for 1 case: wrong result" in result.stdout
    order = Path("order").read_text()
    assert order.count("n") == order.count("r") >= 8 and "nnn" not in order and "rrr" not in order
    frame = load_results("run.json")
    assert frame["status"].tolist() == ["measured"] * 2 and frame["reference_median"].notna().tolist() == [True, False]
    assert frame["median"][0] > 5e-4 > frame["reference_median"][0]
    table = forking.run([sys.executable, "-m", "pytest_benchmark", "compare", "run.json"])
    assert table.stdout.count("test_embedding_bag[") == 2


def test_pytest_takes_a_reference_too(run_pytest, write_sweep, tmp_path):
    out, theirs = tmp_path / "run.json", tmp_path / "theirs.json"
    words = f"--sweep={write_sweep(small_bags(10))}", f"--reference={sys.prefix}", "--processes=1"
    assert run_pytest(*words, f"--out={out}", f"--benchmark-json={theirs}").returncode == 0
    for run in map(read_run, (out, theirs)):
        (reference,) = run.references
        assert reference.environment.identity == run.environment.identity and run.environment.torch_libraries
        assert len(reference.having("measured")) == 1


def test_a_case_that_fits_only_once_is_measured_without_the_reference(cli, monkeypatch):
    monkeypatch.setattr("bagbench.engine.host.free_memory", lambda: 300e6)
    words = "embedding_bag", "rows=500000", "--reference", sys.executable, "--processes", 1, "--out", "run.json"
    result = cli("run", *words)
    assert result.exit_code == 0 and "has no time for 1 case: needs" in result.stdout


@pytest.mark.parametrize(
    ("references", "message"),
    [(["nowhere"], "does not exist"), ([sys.executable, sys.prefix], "one build"), (["1.1", "1.2", "1.3"], "3 times")],
)
def test_references_that_cannot_serve_are_refused_before_measuring(cli, references, message):
    result = cli("run", "embedding", *(f"--reference={build}" for build in references), "--out", "run.json")
    assert (result.exit_code, message in result.stderr, Path("run.json").exists()) == (2, True, False)


def shards_of(*nights):
    return [
        replace(run, id=f"part{index}", shard=Shard(index, len(nights), "plan")) for index, run in enumerate(nights, 1)
    ]


def test_merged_shards_keep_their_references_in_whatever_order_they_were_given(cli, tmp_path):
    parts = night(0, ("2.12.0", "2.13.0"), cases=CASES[:2]), night(0, ("2.13.0", "2.12.0"), cases=CASES[2:5])
    assert cli("merge", *stored(tmp_path / "shards", shards_of(*parts)), "--out", "run.json").exit_code == 0
    merged = read_run(Path("run.json"))
    for part in parts:
        for reference in part.references:
            (kept,) = (run for run in merged.references if run.environment.torch == reference.environment.torch)
            assert all(kept.outcomes[name].samples == outcome.samples for name, outcome in reference.outcomes.items())


@pytest.mark.parametrize("other", [(), ("2.13.0",)])
def test_shards_with_unlike_references_are_not_one_run(cli, tmp_path, other):
    parts = shards_of(night(0, cases=CASES[:2]), night(0, other, cases=CASES[2:4]))
    result = cli("merge", *stored(tmp_path / "shards", parts), "--out", "run.json")
    assert (result.exit_code, "mismatched reference" in result.stderr) == (2, True)


def test_exports_give_the_times_as_measured(cli, tmp_path):
    run = night(0, machine=2, cases=CASES[:1])
    (path,), (median,) = stored(tmp_path, [run]), [outcome.median for outcome in run.outcomes.values()]
    for name in ("csv", "hud"):
        assert cli("export", path, "--format", name, "--out", name).exit_code == 0
    assert pd.read_csv("csv")["median"].tolist() == pytest.approx([median])
    (record,) = json.loads(Path("hud").read_text())
    assert record["metric"]["benchmark_values"] == pytest.approx([1e6 * median], rel=1e-3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda references: references[0]["measured"][0]["data"].pop(),
        lambda references: references[0]["measured"][0]["data"].__setitem__(0, -1),
        lambda references: references[0]["measured"][0].update(id="another case"),
        lambda references: references[0].pop("environment"),
        lambda references: references.append(references[0]),
        lambda references: references.append(None),
    ],
)
def test_a_damaged_reference_is_refused_by_its_file(cli, tmp_path, damage):
    (path,) = stored(tmp_path, [night(0, cases=CASES[:1])])
    document = json.loads(path.read_text())
    damage(document["bagbench"]["references"])
    path.write_text(json.dumps(document))
    result = cli("compare", path, path)
    assert (result.exit_code, path.name in result.stderr) == (2, True)


@pytest.mark.parametrize(("passes", "planned"), [(11, [0, 1, 2]), (12, [1]), (35, [1]), (36, [])])
def test_only_a_noisy_ratio_gets_more_passes_however_large_another_is(passes, planned):
    run, ids = night(0, slowdown=slow(3), cases=CASES[:3]), [case.id for case in CASES[:3]]
    for case_id in (ids[0], ids[2]):
        for replicate, other in zip(
            *(side.outcomes[case_id].replicates for side in (run, *run.references)), strict=True
        ):
            replicate.samples = [(3 if case_id == ids[0] else 1) * sample for sample in other.samples]
    run.outcomes[ids[1]].replicates[0].samples = [1.0] * 8
    seen = Measurements(passes, ids, {}, 0.0)
    assert list(UntilPrecise(run, Settings(), True).next_pass(seen)) == [ids[place] for place in planned]
