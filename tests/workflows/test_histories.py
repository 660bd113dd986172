"""Whole histories, through `gate` and `report`: which runs are used, in what order, and what is concluded."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.helpers import DATA, bags, change_environment, simulated_night, write_history

from bagbench import compare_runs
from bagbench.formats.reader import read_run
from bagbench.formats.writer import write_run
from bagbench.judge.environments import differing_facts
from bagbench.judge.history import History
from bagbench.judge.run_warnings import shared_yardsticks
from bagbench.judge.series import Series, group_into_series
from bagbench.judge.snapshots import whole_snapshot
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.environment import Environment, Gpu
from bagbench.model.samples import Outcome, Replicate

CASES = bags(10, 20, 30)
ON_CUDA = [Case({"op": "embedding_bag", "rows": 10, "device": "cuda"})]
H100, A100 = (Gpu("H100"),), (Gpu("A100"),)


def one_case_follows(factors):
    return lambda case, night: factors[night] if case["rows"] == 20 else 1.0


def gate(cli, tonight, history="history"):
    """The exit status, the verdicts, and the warnings."""
    status = cli("gate", tonight, "--history", history, "--json", "verdicts.json").exit_code
    stored = json.loads(Path("verdicts.json").read_text())
    return status, [case["verdict"] for case in stored["cases"]], "\n".join(stored["warnings"])


def test_nightlies_that_follow_source_builds_are_slower(cli):
    folder = DATA / "failing" / "source-then-nightly"
    assert gate(cli, folder / "tonight.json", folder / "history") == (1, ["slower"], "")
    report = cli("report", folder).stdout
    assert report.startswith("Regression: 1 slower")
    assert re.search(r"2\.15\.0\.dev20261103\S+ \S+\s+slower\s+1\s+\+50\.0%", report)


@pytest.mark.parametrize("factors", [[2] * 12 + [1] * 4 + [2], [2] * 12 + [1, 2], [1, 3] * 8, [1] * 8 + [1, 3] * 4])
def test_a_lost_speed_up_and_a_slowdown_on_every_other_night_fail_the_gate(cli, tmp_path, factors):
    write_history(tmp_path / "history", CASES, len(factors), one_case_follows(factors))
    status, verdicts, _ = gate(cli, f"history/{len(factors) - 1}.json")
    assert (status, verdicts.count("slower")) == (1, 1)


@pytest.mark.parametrize(
    ("factors", "kind"), [([1] * 10 + [0.5] * 6, "faster"), (np.linspace(1, 0.7, 30), "creeping down")]
)
def test_a_speed_up_is_reported_with_its_change_point(cli, tmp_path, factors, kind):
    report = cli("report", write_history(tmp_path, CASES, len(factors), one_case_follows(factors))).stdout
    assert "1 faster" in report.splitlines()[0]
    assert re.search(rf"\)\s+{kind}\s+1\s+-\d\d\.\d%\s+\S+rows:20-", report.partition("Change points")[2])


def test_two_runs_of_one_build_are_no_trend(cli, tmp_path):
    for night, factor in enumerate([1, 2.3]):
        run = simulated_night(CASES, night, lambda case, factor=factor: factor, processes=1)
        write_run(change_environment(run, torch="2.13.0"), tmp_path / "history" / f"{night}.json")
    report = cli("gate", "history/1.json", "--history", "history").stdout
    assert "1 earlier run" in report and "2.3x" in report
    assert not re.search("Change points|creeping", report)


def test_the_gate_names_every_run_that_it_does_not_use(cli, tmp_path):
    history = write_history(tmp_path / "history", CASES, 5)
    write_run(change_environment(simulated_night(CASES, 1), cpu="Other CPU"), history / "elsewhere.json")
    write_run(change_environment(simulated_night(CASES, 1), variables={"LD_PRELOAD": "a.so"}), history / "tuned.json")
    write_run(replace(simulated_night(CASES, 2), started="2026-03-01T00:00:00+00:00"), history / "again.json")
    write_run(simulated_night([], 0), history / "empty.json")
    warnings = gate(cli, "history/2.json")[2]
    assert "2 runs of later builds than 2.15.0.dev20260103+cpu: history/4.json, history/3.json" in warnings
    assert "(hardware: Other CPU, 2 cores, not Some CPU, 2 cores): history/elsewhere.json" in warnings
    assert "(LD_PRELOAD: a.so, not unset): history/tuned.json" in warnings
    assert "1 run of the same build, but measured later: history/again.json" in warnings
    assert "history/empty.json: it holds no case" in warnings
    assert not re.search(r"[01]\.json", warnings)


def test_a_report_says_when_the_newest_run_is_not_of_the_last_build(cli, tmp_path):
    write_history(tmp_path, CASES, 4)
    write_run(change_environment(simulated_night(CASES, 9), torch="2.13.1"), tmp_path / "patch.json")
    write_run(change_environment(simulated_night(CASES, 1), cpu="Other CPU"), tmp_path / "elsewhere.json")
    result = cli("report", ".")
    warnings = " ".join(result.stderr.split())
    assert "new:  torch 2.15.0.dev20260104+cpu" in result.stdout
    assert "The newest run, patch.json, is of the earlier build 2.13.1" in warnings
    assert "do not use 1 run under other conditions (hardware: Other CPU" in warnings


def test_runs_of_a_case_with_other_inputs_are_named(cli, tmp_path):
    write_history(tmp_path / "history", CASES, 3)
    tonight = simulated_night(CASES, 3)
    tonight.outcomes[CASES[1].id].digest = "other"
    write_run(tonight, tmp_path / "tonight.json")
    assert f"1 case whose inputs have changed: {CASES[1].id}" in gate(cli, "tonight.json")[2]


def series_of(runs):
    return Series(list(map(whole_snapshot, runs)))


def test_builds_with_one_name_and_different_commits_are_different_builds():
    runs = [
        change_environment(simulated_night(CASES, night), torch="2.15.0", torch_commit=commit)
        for night, commit in enumerate(["aaaaaaa", "bbbbbbb", "aaaaaaa"])
    ]
    (series,) = group_into_series(map(whole_snapshot, runs))
    assert series.builds == {"2.15.0 (aaaaaaa)": [0, 1], "2.15.0 (bbbbbbb)": [2]}


@pytest.mark.parametrize(("gpus", "is_same"), [((), True), (H100, True), (A100, False)])
def test_a_run_without_cuda_cases_is_of_the_same_hardware(tmp_path, gpus, is_same):
    full = change_environment(simulated_night(CASES + ON_CUDA, 0), gpus=H100, driver="580")
    other = change_environment(simulated_night(CASES + ON_CUDA * bool(gpus), 1), gpus=gpus)
    for name, run in (("full", full), ("other", other)):
        write_run(run, tmp_path / f"{name}.json")
    warnings = compare_runs(tmp_path / "full.json", tmp_path / "other.json").attrs["warnings"]
    assert any("hardware" in warning for warning in warnings) != is_same
    assert bool(shared_yardsticks(full.environment, other.environment)) == is_same
    assert len(group_into_series(map(whole_snapshot, [full, other]))) == (1 if is_same else 2)
    assert {name for name, *_ in differing_facts(full.environment, other.environment)} == (
        {"torch"} if is_same else {"torch", "GPU hardware"}
    )


def test_a_run_without_cuda_cases_joins_its_own_host_and_never_bridges_two_gpus():
    machines = [("a", A100), ("h", H100), ("a", ()), ("h", ()), ("new", ())]
    runs = [
        change_environment(simulated_night(CASES, night), host=host, gpus=gpus)
        for night, (host, gpus) in enumerate(machines)
    ]
    groups = group_into_series(map(whole_snapshot, runs))
    assert [[shot.environment.host for shot in series.snapshots] for series in groups] == [
        ["h", "h", "new"],
        ["a", "a"],
    ]


def test_a_quota_and_rocm_are_warned_of_and_shown_but_split_no_history(tmp_path):
    runs = [change_environment(simulated_night(CASES, n), cpu_quota=1.5 + n, rocm=f"6.{n}") for n in range(2)]
    for night, run in enumerate(runs):
        write_run(run, tmp_path / f"{night}.json")
    assert compare_runs(tmp_path / "0.json", tmp_path / "1.json").attrs["warnings"] == [
        "The CPU quota differs: 1.5 in the base run, 2.5 in the new one.",
        "The ROCm version differs: 6.0 in the base run, 6.1 in the new one.",
    ]
    assert {("CPU quota", "1.5", "2.5"), ("ROCm", "6.0", "6.1")} < set(differing_facts(*(r.environment for r in runs)))
    assert len(group_into_series(map(whole_snapshot, runs))) == 1
    with pytest.raises(TypeError, match="cpu_quota"):
        Environment.from_json({"cpu_quota": "max"})


@pytest.mark.parametrize(("waits", "seconds"), [([0, 0, 0], 1e-4), ([0, 0, 1], 5e-3), ([1, 0, 0], 5e-3)])
def test_a_cuda_case_keeps_to_one_clock_and_is_not_corrected(waits, seconds):
    runs = [simulated_night(ON_CUDA, night, machine=1 + night, pairing="steady") for night in range(3)]
    for run, gaps in zip(runs, waits, strict=True):
        for replicate in run.outcomes[ON_CUDA[0].id].replicates:
            replicate.cuda = {"wall": 5e-3, "peak_memory": 0, "launch_gaps": gaps}
            replicate.metrics = {"wall": [5e-3] * len(replicate.samples)}
    series = series_of(runs)
    assert (bool(series.on_wall_time), series.is_corrected.any()) == (any(waits), False)
    assert np.exp(series.levels) == pytest.approx(np.full((3, 1), seconds), rel=0.03)


def test_a_users_own_test_in_a_run_is_not_corrected_and_changes_no_other_case():
    runs = [simulated_night(CASES, night, machine=1 + night) for night in range(3)]
    before = series_of(runs).levels
    mine = next(iter(read_run(DATA / "failing" / "plain-history" / "0001.json").outcomes.values())).case
    for run in runs:
        run.outcomes[mine.id] = Outcome(mine, "measured", "", replicates=[Replicate(0, [1e-3])])
    assert series_of(runs).levels == pytest.approx(np.column_stack([before, np.log([1e-3] * 3)]))


@pytest.mark.parametrize(("words", "headline"), [([], "1 same"), (["--foreign-threshold", "10%"], "1 slower")])
def test_the_foreign_threshold_decides_on_another_tools_history(cli, words, headline):
    report = cli("report", DATA / "failing" / "plain-history", *words).stdout
    assert headline in report.splitlines()[0]
    assert bool(re.search(r"0009 \S+\s+slower\s+1\s+\+20\.\d%", report)) == bool(words)


@pytest.mark.parametrize(
    ("times", "verdict"), [([40, 35, 0.6, 0.3, 0.05], "faster"), ([0.05, 0.3, 0.6, 35, 40], "slower")]
)
def test_a_few_huge_steps_in_another_tools_history_are_decided_among_many_cases(cli, times, verdict):
    Path("runs").mkdir()
    for day, seconds in enumerate(times, 1):
        medians = {"changing": seconds} | {f"steady_{number}": 1.0 for number in range(40)}
        benchmarks = [{"name": name, "fullname": name, "stats": {"median": time}} for name, time in medians.items()]
        document = {"machine_info": {}, "datetime": f"2026-01-0{day}T00:00:00", "benchmarks": benchmarks}
        Path(f"runs/{day}.json").write_text(json.dumps(document))
    assert cli("report", "runs").stdout.splitlines()[0].partition(".")[0].endswith(f": 1 {verdict}, 40 same")


def with_slow_samples(is_slow, preempted=0.0):
    """Sixteen nights, in which `is_slow(case, night, process)` makes one of a process's samples ten times as long."""
    runs = [simulated_night(CASES, night, processes=12) for night in range(16)]
    for night, run in enumerate(runs):
        for outcome in run.outcomes.values():
            for replicate in (
                replicate for replicate in outcome.replicates if is_slow(outcome.case, night, replicate.process)
            ):
                replicate.samples[0] *= 10
                replicate.preempted = preempted
    return History(series_of(runs), Thresholds())


@pytest.mark.parametrize(("slow_nights", "verdict"), [(range(12, 16), "slower"), (range(4), "faster")])
def test_slow_calls_that_come_or_go_move_the_mean(slow_nights, verdict):
    history = with_slow_samples(lambda case, night, at: case["rows"] == 20 and night in slow_nights and at % 2)
    row = history.frame.iloc[1]
    assert (list(history.series.follows_mean), row["verdict"]) == ([False, True, False], verdict)
    for ratio in (row["ratio"], row["new_seconds"] / row["base_seconds"]):
        assert max(ratio, 1 / ratio) == pytest.approx(1 + 9 / 8, rel=0.1)


@pytest.mark.parametrize(
    ("is_slow", "preempted"),
    [
        (lambda case, night, at: night >= 12 and at % 2, 0.0),
        (lambda case, night, at: night >= 12 and at % 2 and case["rows"] == 20, 0.7),
        (lambda case, night, at: night == 15 and at == 0 and case["rows"] == 20, 0.0),
    ],
    ids=["in every case", "while the worker waited for its core", "once"],
)
def test_a_neighbours_bursts_are_not_taken_for_slow_calls(is_slow, preempted):
    history = with_slow_samples(is_slow, preempted)
    assert (history.series.follows_mean.any(), history.changes()) == (False, [])
    assert len(history.frame) == 3 and "slower" not in set(history.frame["verdict"])


def test_a_users_own_test_in_stored_runs_gets_a_verdict_and_a_page(cli, tmp_path):
    write_history(tmp_path / "history", CASES, 12)
    for night, plain in enumerate(sorted((DATA / "failing" / "plain-history").iterdir())):
        path = tmp_path / "history" / f"{night}.json"
        stored = json.loads(path.read_text())
        stored["benchmarks"] += json.loads(plain.read_text())["benchmarks"]
        path.write_text(json.dumps(stored))
    report = cli("report", "history", "--foreign-threshold", "10%", "--html", "page.html").stdout
    assert re.search(r"Slower \(1\)\n.*\n.*\+20\.0%.*bench\.py::test_lookup", report)
    assert re.findall(r'"corrected":(\[|null)', Path("page.html").read_text()) == ["["] * 3 + ["null"]


def test_a_large_history_is_read_on_several_cores_with_the_same_result(cli, tmp_path, monkeypatch):
    for number in range(6):
        write_run(
            simulated_night(CASES, number, lambda case, n=number: 1 + (n > 3)), tmp_path / "runs" / f"{number}.json"
        )
    (tmp_path / "runs" / "cut.json").write_text('{"benchmarks": [')
    (tmp_path / "runs" / "other.json").write_text("{}")
    alone = cli("report", "runs", DATA / "failing" / "plain-history", "--html", "alone.html")
    monkeypatch.setattr("bagbench.workflows.archive_reading._BYTES_FOR_A_PROCESS", 1)
    monkeypatch.setattr("bagbench.workflows.archive_reading.ranked_cores", lambda: [0, 1])
    together = cli("report", "runs", DATA / "failing" / "plain-history", "--html", "together.html")
    assert "cut.json" in alone.stderr and "slower" in alone.stdout
    assert [text.replace("together", "alone") for text in (together.stdout, together.stderr)] == [
        alone.stdout,
        alone.stderr,
    ]
    assert (tmp_path / "together.html").read_bytes() == (tmp_path / "alone.html").read_bytes()
