import json
import random
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import bags, change_environment, simulated_run, small_bags

from bagbench import compare_runs, load_results
from bagbench.formats.writer import write_run
from bagbench.model.environment import Gpu
from bagbench.model.sweep import Shard
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.shards import estimated_cost, take_shard

DEFAULT = load_sweep("default")


@given(st.integers(1, 9), st.integers(0, 100))
def test_shards_cover_the_sweep_once_whatever_its_order(count, seed):
    shuffled = replace(DEFAULT, cases=tuple(random.Random(seed).sample(DEFAULT.cases, 30)))
    ordered = replace(shuffled, cases=tuple(sorted(shuffled.cases, key=lambda case: case.id)))
    parts = [take_shard(shuffled, f"{index}/{count}") for index in range(1, count + 1)]
    assert sorted(case.id for part in parts for case in part.cases) == [case.id for case in ordered.cases]
    assert {case.id for case in take_shard(ordered, f"1/{count}").cases} == {case.id for case in parts[0].cases}
    assert len({part.shard.plan for part in parts}) == 1


def test_shards_are_balanced_also_on_a_machine_without_a_gpu():
    parts = [take_shard(DEFAULT, f"{index}/4").cases for index in range(1, 5)]
    loads = [sum(estimated_cost(case) for case in part if not case.on_cuda) for part in parts]
    assert max(loads) / min(loads) < 1.02


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "a/b", "1/0", "1/999", ""])
def test_bad_shards(cli, text):
    result = cli("list", "--sweep", "smoke", "--shard", text)
    assert (result.exit_code, "--shard" in result.stderr) == (2, True)


def test_pytest_takes_the_same_shard_after_k_and_where(cli, run_pytest, write_sweep):
    sweep = write_sweep(small_bags([5, 10, 20, 30, 40_000, 50, 90_000]))
    words = (f"--sweep={sweep}", "--where=rows=10,20,30,40_000,50 device=cpu", "-k", "not rows:20-", "--shard=2/2")
    listed = cli("list", *words).stdout.split()
    collected = run_pytest("--collect-only", "-q", *words).stdout
    assert [line.partition("[")[2][:-1] for line in collected.splitlines() if "::" in line] == listed != []


def write_shard(
    path, index, count=2, plan="plan", cpu="Some CPU", torch="2.13.0", pairing=None, side=None, seed=0, hour=0, **more
):
    run = simulated_run(bags(10 * index, 10 * index + 1), index + seed, pairing=pairing)
    change_environment(run, cpu=cpu, torch=torch, host=f"host{index}", **more)
    started = (datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=hour)).isoformat()
    write_run(replace(run, shard=Shard(index, count, plan), side=side, started=started), path)
    return path


def test_a_merged_run_keeps_each_cases_machine(cli, tmp_path):
    shards = write_shard(tmp_path / "2.json", 2, cpu="Other CPU"), write_shard(tmp_path / "1.json", 1)
    result = cli("merge", *shards, "--out", "all.json")
    assert (result.exit_code, "unlike machines" in result.stderr) == (0, True)
    merged, apart = (load_results(paths).sort_values("rows") for paths in ("all.json", shards))
    columns = ["id", "host", "cpu", "median"]
    assert merged[columns].to_dict("records") == apart[columns].to_dict("records")
    assert list(merged["host"]) == ["host1", "host1", "host2", "host2"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "missing: shard 2/2"),
        ({"index": 1}, "shard 1/2 is repeated"),
        ({"index": 2, "count": 3}, "mismatched number of shards"),
        ({"index": 2, "plan": "other"}, "mismatched selection of cases"),
        ({"index": 2, "torch": "2.14.1"}, "mismatched torch"),
        ({"index": 2, "side": "new"}, "mismatched side"),
        ({"index": 2, "torch_commit": "1234abc"}, "mismatched torch: 2.13.0 (1234abc) in"),
        ({"index": 2, "variables": {"OMP_NUM_THREADS": "8"}}, "mismatched OMP_NUM_THREADS: 8 in"),
        ({"index": 2, "variables": {"LD_PRELOAD": "a.so", "KMP_BLOCKTIME": "0"}}, "mismatched LD_PRELOAD: a.so in"),
        ({"index": 2, "hour": -23}, "b.json started 23 hours before"),
    ],
)
def test_merge_names_what_is_wrong_and_writes_nothing(cli, tmp_path, second, message):
    write_shard(tmp_path / "shards" / "a.json", 1)
    if second:
        write_shard(tmp_path / "shards" / "b.json", **second)
    result = cli("merge", "shards", "--out", "all.json")
    assert (result.exit_code, message in result.stderr, (tmp_path / "all.json").exists()) == (2, True, False)


def test_shards_that_queued_for_one_machine_are_one_run(cli, tmp_path):
    shards = [write_shard(tmp_path / f"{index}.json", index, count=4, hour=6 * index) for index in range(1, 5)]
    result = cli("merge", *shards, "--out", "all.json")
    assert (result.exit_code, result.stderr, len(load_results("all.json"))) == (0, "", 8)


def test_mixed_shards_can_be_merged_on_purpose_and_keep_their_own_histories(cli, tmp_path):
    other = write_shard(tmp_path / "2.json", 2, hour=48, variables={"OMP_NUM_THREADS": "8"})
    result = cli("merge", write_shard(tmp_path / "1.json", 1), other, "--out", "all.json", "--allow-mixed")
    assert (result.exit_code, "OMP_NUM_THREADS" in result.stderr, "48 hours" in result.stderr) == (0, True, True)
    assert "Some CPU, 2 cores, OMP_NUM_THREADS: 8, 1 run" in cli("report", "all.json").stdout


@pytest.mark.parametrize(("gpus", "is_unlike"), [((), False), ((Gpu("A100"),), True)])
def test_a_shard_without_cuda_cases_is_of_the_same_machine(cli, tmp_path, gpus, is_unlike):
    shards = write_shard(tmp_path / "1.json", 1, gpus=gpus), write_shard(tmp_path / "2.json", 2, gpus=(Gpu("H100"),))
    result = cli("merge", *shards, "--out", "all.json")
    assert (result.exit_code, "unlike machines" in result.stderr) == (0, is_unlike)
    assert ("kept apart" in cli("report", "all.json").stdout) == is_unlike


def test_missing_shards_can_be_allowed(cli, tmp_path):
    cli("merge", write_shard(tmp_path / "1.json", 1), "--out", "all.json", "--allow-missing")
    assert list(load_results("all.json")["partial"]) == [True, True]


def test_the_merged_sides_of_a_sharded_ab_are_still_paired(cli, tmp_path):
    for seed, side in enumerate(("base", "new")):
        for index in (1, 2):
            write_shard(tmp_path / side / f"{index}.json", index, pairing=f"pair{index}", side=side, seed=10 * seed)
        cli("merge", side, "--out", f"{side}.json")
    cli("compare", "base.json", "new.json", "--json", "verdicts.json")
    assert json.loads((tmp_path / "verdicts.json").read_text())["paired"]


def test_shards_that_swapped_machines_are_warned_of(cli, tmp_path):
    for name, cpus in (("base", "AB"), ("new", "BA")):
        shards = [write_shard(tmp_path / name / f"{i}.json", i, cpu=cpu) for i, cpu in enumerate(cpus, 1)]
        cli("merge", *shards, "--out", f"{name}.json")
    assert (
        "4 cases ran on other hardware than in the base run." in compare_runs("base.json", "new.json").attrs["warnings"]
    )
