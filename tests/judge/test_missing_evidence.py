"""Nights in which a regression could slip past the gate, because the evidence lies somewhere else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.helpers import bags, change_environment, simulated_night, simulated_run, write_history

from bagbench.formats.writer import write_run
from bagbench.judge.comparison import Comparison
from bagbench.judge.status import ExitStatus, exit_status, status_of
from bagbench.judge.thresholds import Thresholds
from bagbench.model.sweep import Shard
from bagbench.model.verdict import Kind, Reason, Verdict

CASES = bags(10, 20, 30, 40)


def first_case(factor):
    return lambda case: factor if case["rows"] == 10 else 1.0


def gate(cli, *words, history="history"):
    result = cli("gate", "tonight.json", "--history", history, "--json", "v.json", *words)
    (verdict,) = (case for case in json.loads(Path("v.json").read_text())["cases"] if case["id"] == CASES[0].id)
    return result, verdict


def write_shards(folder, night, slowdown=lambda case: 1.0, **first_machine):
    for index, cases in enumerate([CASES[:2], CASES[2:]], 1):
        run = simulated_night(cases, night, slowdown)
        run.shard = Shard(index, 2, "plan")
        write_run(change_environment(run, **first_machine if index == 1 else {}), Path(folder, f"{night}-{index}.json"))


@pytest.mark.parametrize(("processes_struck", "status", "kind"), [(2, 3, "inconclusive"), (0, 0, "same")])
def test_a_mean_that_rose_tonight_is_not_the_same(cli, processes_struck, status, kind):
    write_history(Path("history"), CASES, 12)
    tonight = simulated_night(CASES, 12)
    for replicate in tonight.outcomes[CASES[0].id].replicates[:processes_struck]:
        replicate.samples[0] *= 25
    write_run(tonight, Path("tonight.json"))
    result, verdict = gate(cli)
    assert (result.exit_code, verdict["verdict"]) == (status, kind)
    assert verdict["ratio"] == pytest.approx(1 + processes_struck, rel=0.05)


def test_stalls_that_strike_both_stored_runs_raise_no_alarm():
    random, statuses = np.random.default_rng(0), []
    for trial in range(10):
        runs = [simulated_run(bags(*range(1, 101)), 2 * trial + side, processes=12) for side in (0, 1)]
        for replicate in (
            replicate for run in runs for outcome in run.outcomes.values() for replicate in outcome.replicates
        ):
            replicate.samples = (np.array(replicate.samples) * np.where(random.random(4) < 0.005, 15, 1)).tolist()
        statuses.append(exit_status(Comparison(*runs, Thresholds()).verdicts))
    assert statuses.count(ExitStatus.OK) >= 9


@pytest.mark.parametrize(
    ("difference", "named"),
    [
        ({"cpu": "Other CPU"}, "Other CPU"),
        ({"torch_commit": "abc"}, "commit"),
        ({"variables": {}}, "OMP_X=1"),
        ({}, ""),
    ],
)
def test_a_confirmation_under_other_conditions_clears_nobody(cli, monkeypatch, difference, named):
    def night(number, cases=CASES, factor=1.0, **options):
        run = simulated_night(cases, number, first_case(factor), **options)
        return change_environment(run, torch_commit="123", variables={"OMP_X": "1"})

    def measure_pair(sweep, sides, settings, thresholds, *_):
        runs = (change_environment(night(number, sweep.cases, pairing="p"), **difference) for number in (0, 6))
        return Comparison(*runs, thresholds)

    monkeypatch.setattr("bagbench.workflows.gate.measure_pair", measure_pair)
    for number in range(6):
        write_run(night(number), Path("history", f"{number}.json"))
    write_run(night(6, factor=3), Path("tonight.json"))
    result, verdict = gate(cli, "--base", sys.executable, "--new", sys.executable)
    assert (result.exit_code, verdict["verdict"]) == ((1, "slower") if named else (0, "same"))
    assert ("Not cleared side by side" in result.stderr and named in result.stderr) == bool(named)


def test_a_shard_on_another_machine_is_no_answer_unless_stable_ran_there_too(cli):
    write_history(Path("history"), CASES, 8)
    for name, night in (("tonight", 8), ("stable", 0)):
        write_shards(name, night, cpu="Other CPU")
        cli("merge", name, "--out", f"{name}.json")
    result, verdict = gate(cli)
    assert (result.exit_code, verdict["reason"]) == (3, "no_past_here")
    assert "2 cases ran under other conditions" in result.stdout
    assert gate(cli, "--stable", "stable.json")[0].exit_code == 0


def test_a_merge_that_lacks_a_shard_is_no_answer_against_a_history_of_shards(cli):
    for night in range(4):
        write_shards("history", night)
    write_shards("shards", 4)
    cli("merge", "shards/4-2.json", "--allow-missing", "--out", "tonight.json")
    result, verdict = gate(cli)
    assert (result.exit_code, verdict["reason"]) == (3, "not_reached")


def test_report_joins_a_folders_shards_and_compare_warns_of_a_lone_one(cli):
    write_shards("base", 0)
    write_shards("tonight", 1, first_case(3))
    assert cli("report", "base", "tonight").stdout.startswith("Regression: 1 slower")
    assert "only shard 2/2" in cli("compare", "base", "tonight/1-2.json").stderr
    for words in (("compare", "base", "tonight/1-2.json"), ("gate", "tonight/1-2.json", "--history", "base")):
        assert "That is shard 2/2 alone" in cli(*words).stdout.splitlines()[0]


@pytest.mark.parametrize("nights", [1, 3, 12])
def test_a_regression_after_an_alternation_does_not_become_its_own_baseline(cli, nights):
    levels = [1, 3] * 10 + [1] + [1.5] * nights
    write_history(Path("history"), CASES, len(levels) - 1, lambda case, night: first_case(levels[night])(case))
    write_run(simulated_night(CASES, len(levels) - 1, first_case(1.5)), Path("tonight.json"))
    result, verdict = gate(cli)
    assert (result.exit_code, verdict["ratio"]) == (1, pytest.approx(1.5, rel=0.05))


@pytest.mark.parametrize(("new_seconds", "status"), [(0.8, ExitStatus.OK), (1.1, ExitStatus.NO_ANSWER)])
def test_a_case_that_took_less_time_does_not_look_much_slower(new_seconds, status):
    verdict = Verdict("a", Kind.INCONCLUSIVE, Reason.NOISY, ratio=1.7, base_seconds=1, new_seconds=new_seconds)
    assert status_of(verdict) is status


def test_undated_files_are_ordered_by_their_own_times(cli):
    Path("runs").mkdir()
    for when, (name, time) in enumerate([("old", 10.5), ("new", 42.5)], 1):
        Path(f"runs/{name}.csv").write_text(f"Case Name,Execution Time\nadd_cpu,{time}\n")
        os.utime(f"runs/{name}.csv", (when, when))
    assert cli("report", "runs").stdout.startswith("Regression: 1 slower")


def test_export_overwrites_no_run_of_its_folder(cli):
    stored = (write_history(Path("history"), CASES, 2) / "0.json").read_bytes()
    assert cli("export", "history", "--out", "history/0.json").exit_code == 2
    assert Path("history/0.json").read_bytes() == stored


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_regression_gives_1_even_if_it_cannot_be_printed(tmp_path):
    write_history(tmp_path, CASES, 2, lambda case, night: 1 + 2 * night)
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "bagbench", "compare", "0.json", "1.json"]
        done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "standard output" in done.stderr) == (1, True)
