import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from support.helpers import DATA, bags, change_environment, planted_build, simulated_run, small_bags

from bagbench import compare_runs
from bagbench.formats.verdict_files import read_verdicts
from bagbench.formats.writer import write_run
from bagbench.judge import comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.samples import Outcome, Replicate
from bagbench.model.verdict import Kind
from bagbench.render.reproduce import ab_command
from bagbench.render.verdict_sets import of_comparison
from bagbench.sweeps.files import load_sweep

CASES = [case for case in load_sweep("default").cases if not case.on_cuda and case.op != "embedding"]
THREE = bags(10, 20, 30)


@pytest.fixture
def compare(cli, tmp_path):
    def run(base, new, *words):
        write_run(base, tmp_path / "base.json")
        write_run(new, tmp_path / "new.json")
        result = cli("compare", "base.json", "new.json", "--json", "verdicts.json", *words)
        if (tmp_path / "verdicts.json").exists():
            result.document = json.loads((tmp_path / "verdicts.json").read_text())
            result.verdicts = {case["id"]: case["verdict"] for case in result.document["cases"]}
        return result

    return run


def is_sparse_backward(case):
    return case["sparse"] and case["phase"] == "backward"


def slowed(where, factor=1.3, **options):
    return simulated_run(CASES, 2, lambda case: factor if where(case) else 1.0, **options)


def test_a_regression_is_named_sized_and_described(compare, tmp_path):
    result = compare(simulated_run(CASES, 1), slowed(is_sparse_backward), "--csv", "v.csv", "--markdown", "v.md")
    assert (result.exit_code, result.document["format"], result.document["warnings"]) == (1, 1, [])
    for case in result.document["cases"]:
        assert (case["verdict"] == "slower") == is_sparse_backward(case["case"])
        assert case["low"] < (1.3 if case["verdict"] == "slower" else 1) < case["high"]
    assert result.stdout.startswith("Regression: 11 slower")
    assert "sparse backward, all sizes (11 of 11 such cases)" in result.stdout
    assert all(case.id in result.stdout for case in CASES if is_sparse_backward(case))
    assert (tmp_path / "v.md").read_text().startswith("## Regression: 11 slower")
    for frame in (pd.read_csv(tmp_path / "v.csv"), compare_runs("base.json", "new.json")):
        assert dict(zip(frame["id"], frame["verdict"], strict=True)) == result.verdicts


def test_a_pattern_in_sizes(compare):
    result = compare(simulated_run(CASES, 1), slowed(lambda case: case["rows"] >= 500_000))
    assert "rows from 500,000 (9 of 9 such cases)" in result.stdout


def test_scattered_regressions_get_no_pattern(compare):
    result = compare(simulated_run(CASES, 1), slowed(lambda case: case in CASES[5::23]))
    assert (result.exit_code, "in common" in result.stdout) == (1, False)


def test_a_speed_up_never_fails(compare):
    result = compare(simulated_run(CASES, 1), slowed(is_sparse_backward, 0.5))
    assert (result.exit_code, list(result.verdicts.values()).count("faster")) == (0, 11)


def test_a_slower_machine_is_not_a_regression(compare):
    result = compare(simulated_run(CASES, 1), simulated_run(CASES, 2, machine=1.6))
    assert (result.exit_code, len(result.document["cases"])) == (0, len(CASES))
    assert all(case["new_seconds"] > 1.1 * case["base_seconds"] for case in result.document["cases"])


def test_thresholds_for_groups(compare):
    words = "--threshold", "backward=50%", "--threshold", "3%", "--threshold", "mode:mean=10%", "--threshold", "typo=1%"
    result = compare(simulated_run(CASES, 1), slowed(is_sparse_backward), *words)
    slower = [case_id for case_id, verdict in result.verdicts.items() if verdict == "slower"]
    assert len(slower) == 3
    assert all("mode:mean" in case_id for case_id in slower)
    assert result.document["warnings"] == ["The threshold for 'typo' matches no case."]
    assert "slower" not in set(compare_runs("base.json", "new.json", {"backward": 0.5})["verdict"])


@pytest.mark.parametrize("threshold", ["5", "-5%", "0", "nan", "five", "and and=5%"])
def test_a_bad_threshold_is_refused(compare, threshold):
    assert compare(simulated_run(CASES[:1], 1), simulated_run(CASES[:1], 2), f"--threshold={threshold}").exit_code == 2


def test_nothing_is_hidden(compare):
    base, new = simulated_run(CASES[1:8], 1), simulated_run(CASES[:7], 2)
    new.outcomes[CASES[1].id].give_up("failed", "the worker crashed")
    new.outcomes[CASES[2].id].give_up("unsupported", "no such kernel")
    new.outcomes[CASES[3].id].digest = "other"
    base.outcomes[CASES[4].id].give_up("unsupported", "no such kernel")
    new.outcomes[CASES[5].id].give_up("pending", "stopped")
    result = compare(base, new, "--threshold", "10%")
    expected = ["added", "failed", "unsupported", "inconclusive", "added", "inconclusive", "same", "removed"]
    assert [result.verdicts[case.id] for case in CASES[:8]] == expected
    assert [case["id"] for case in result.document["cases"] if case["ratio"] is not None] == [CASES[6].id]
    assert all(case.id in result.stdout for case in CASES[:8] if case is not CASES[6])
    assert (result.exit_code, "inputs of 1 case differ" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("before", "now", "verdict", "reason", "status"),
    [
        ("measured", "unsupported", "unsupported", "now_unsupported", 1),
        ("measured", "skipped", "unsupported", "now_skipped", 3),
        ("measured", "pending", "inconclusive", "not_reached", 3),
        ("pending", "pending", "inconclusive", "not_reached", 3),
        ("pending", "measured", "inconclusive", "base_not_reached", 3),
        ("unsupported", "failed", "failed", "fails", 1),
        ("unsupported", "unsupported", "unsupported", "never_ran", 0),
        ("skipped", "skipped", "unsupported", "never_ran", 0),
        ("skipped", "measured", "added", "only_in_new", 0),
    ],
)
def test_two_of_three_cases_without_a_time(compare, before, now, verdict, reason, status):
    runs = simulated_run(THREE, 1, noise=0.002), simulated_run(THREE, 2, noise=0.002)
    for run, ended in zip(runs, (before, now), strict=True):
        for case in THREE[1:] if ended != "measured" else []:
            run.outcomes[case.id].give_up(ended, "needs 9 GB of memory")
    result = compare(*runs, "--junit", "junit.xml")
    assert [(case["verdict"], case["reason"]) for case in result.document["cases"][1:]] == [(verdict, reason)] * 2
    assert (result.exit_code, result.document["exit_status"]) == (status, status)
    assert result.stdout.startswith("No regression") == (status == 0)
    assert len(ElementTree.parse("junit.xml").findall(".//error")) == (2 if status else 0)


@pytest.mark.parametrize(("partial", "verdict", "status"), [(True, "inconclusive", 3), (False, "removed", 0)])
def test_cases_are_missing_from_a_partial_run_and_only_removed_from_a_whole_one(compare, partial, verdict, status):
    result = compare(simulated_run(CASES[:12], 1), replace(simulated_run(CASES[:1], 2), partial=partial))
    assert (result.exit_code, list(result.verdicts.values())[1:]) == (status, [verdict] * 11)


def test_a_large_slowdown_with_one_process_a_side_has_no_answer(compare):
    slow = simulated_run(THREE, 2, lambda case: 9.7 if case is THREE[2] else 1, processes=1, pairing="x")
    result = compare(simulated_run(THREE, 1, processes=1, pairing="y"), slow)
    assert (result.exit_code, set(result.verdicts.values())) == (3, {"inconclusive"})
    assert result.stdout.startswith("Undecided, no answer: 3 inconclusive. 1 case looked 1.5x slower or more.")


@pytest.mark.parametrize(("factor", "status"), [(1.0, 0), (3.0, 3)])
def test_other_inputs_do_not_hide_a_large_slowdown(compare, factor, status):
    new = simulated_run(THREE, 2, lambda case: factor if case is THREE[2] else 1)
    new.outcomes[THREE[2].id].digest = "other"
    result = compare(simulated_run(THREE, 1), new)
    assert (result.exit_code, result.verdicts[THREE[2].id], THREE[2].id in result.stdout) == (
        status,
        "inconclusive",
        True,
    )


def test_strict_passes_only_what_is_decided(compare):
    noisy = [simulated_run(THREE, seed, noise=0.1) for seed in (1, 2)]
    assert compare(*noisy).stdout.startswith("Undecided: 3 inconclusive. `bagbench ab` would settle them.")
    assert [compare(*noisy, *words).exit_code for words in ([], ["--strict"], ["--strict", "--threshold=90%"])] == [
        0,
        3,
        0,
    ]


def test_a_feature_that_the_new_build_lost_fails_ab_and_compare_and_the_gate(cli, tmp_path):
    lacking = planted_build(
        tmp_path / "new", 'if "max" in (*args, options.get("mode")): raise NotImplementedError("max")'
    )
    sweep = "--sweep", DATA / "failing" / "three.toml", "--where", "mode=max"
    results = [cli("ab", "--base", sys.executable, "--new", lacking, *sweep, "--budget", "1s", "--json", "v.json")]
    document = json.loads(Path("v.json").read_text())
    base, new = (document[side]["path"] for side in ("base", "new"))
    results += [
        cli("compare", base, new),
        cli("gate", new, "--history", "history", "--keep", "--stable", base),
    ]
    assert [case["verdict"] for case in document["cases"]] == ["unsupported"]
    assert [(result.exit_code, "No longer supported (1)" in result.stdout) for result in results] == [(1, True)] * 3


@pytest.mark.parametrize(
    ("factor", "flag", "words"),
    [
        (2.0, "intermittent", "the slowdown is intermittent, so its ratio and times follow the mean"),
        (0.5, "intermittent", "the speed-up is intermittent"),
        (2.0, "on_wall_time", "judged on wall time"),
    ],
)
def test_how_a_case_was_timed_shows_in_every_report(compare, monkeypatch, factor, flag, words):
    cases, measure = [Case({**case, "device": "cuda"}) for case in THREE], comparison.measure_changes

    def flagged(*arguments):
        changes = measure(*arguments)
        return changes | {cases[0].id: replace(changes[cases[0].id], **{flag: True})}

    monkeypatch.setattr(comparison, "measure_changes", flagged)
    result = compare(
        *(simulated_run(cases, n, lambda _, n=n: factor**n, pairing="p") for n in (0, 1)), "--markdown=v.md"
    )
    first, second, _ = result.document["cases"]
    assert (first[flag], words in first["note"], second[flag], second["note"]) == (True, True, False, "")
    assert words in result.stdout and words in Path("v.md").read_text()
    assert ("except 1 on wall time" in result.document["method"]) == (flag == "on_wall_time")


def test_a_users_own_test_has_a_verdict_and_its_threshold_is_named():
    users_case = Case({"op": "test_mine", "name": "test_mine.py::test_mine"})
    runs = simulated_run(THREE, 1), simulated_run(THREE, 2, lambda case: 1.3 if case is THREE[0] else 1)
    for run, seconds in zip(runs, (1.0, 3.0), strict=True):
        run.outcomes[users_case.id] = Outcome(users_case, "measured", "", replicates=[Replicate(0, [seconds])])
    verdicts = of_comparison(comparison.Comparison(*runs, Thresholds()))
    assert [(v.id, v.threshold) for v in verdicts.records if v.kind is Kind.SLOWER] == [
        (THREE[0].id, 0.05),
        (users_case.id, 0.5),
    ]
    assert list(verdicts.commands) == [THREE[0].id]
    assert "Threshold 5%. For 1 test that pytest-benchmark timed by itself" in verdicts.method
    assert verdicts.method.endswith("threshold is 50%.")


def test_a_history_of_other_tools_files_states_what_was_applied(cli):
    report = cli("report", DATA / "failing" / "plain-history").stdout
    assert "nothing allows for the machine's speed. Threshold 50%." in report
    assert "corrected" not in report and "bagbench ab" not in report


@pytest.mark.parametrize(
    ("verdict", "note", "status"),
    [
        ("unsupported", "ran in the base run, now unsupported: no kernel", 1),
        ("unsupported", "ran in the base run, now skipped: needs 9 GB", 3),
        ("inconclusive", "a run ended before its turn", 3),
        ("unsupported", "skipped: there is no device cuda", 0),
    ],
)
def test_a_verdict_file_without_reasons_gives_the_right_status(tmp_path, verdict, note, status):
    document = json.loads((DATA / "release-8c611b5" / "gate.json").read_text())
    document["cases"][0] |= {"verdict": verdict, "note": note}
    (tmp_path / "old.json").write_text(json.dumps(document))
    assert read_verdicts(tmp_path / "old.json").exit_status == status


def test_a_command_to_reproduce_selects_exactly_its_case(cli, write_sweep):
    sweep = write_sweep(small_bags([10, 100], 'sparse = [false, true]\ndevice = ["cpu", "cuda", "cuda:1", "cuda:10"]'))
    run = replace(simulated_run([], 1), source=sweep)
    for case in load_sweep(sweep).cases:
        words = shlex.split(ab_command(case, run.environment, run.environment, run))
        assert cli("list", *words[words.index("--sweep") :]).stdout.split() == [case.id]


@pytest.mark.parametrize(("factor", "first_word", "status"), [(1.0, "No", 2), (2.0, "Regression:", 1)])
def test_a_file_that_cannot_be_written_costs_neither_the_verdict_nor_the_others(compare, factor, first_word, status):
    result = compare(simulated_run(THREE, 1), simulated_run(THREE, 2, lambda case: factor), "--csv", "base.json/v.csv")
    assert (result.exit_code, result.stdout.split()[0], len(result.verdicts)) == (status, first_word, 3)
    assert result.stderr.splitlines()[-1].startswith("Error: base.json/v.csv: cannot be written")


def test_no_case_in_common_is_exit_2(compare):
    result = compare(simulated_run(CASES[:2], 1), simulated_run(CASES[2:4], 2))
    assert (result.exit_code, "no measured case in common" in result.stderr) == (2, True)


def test_a_run_from_before_an_axis_existed_still_joins(compare, tmp_path):
    compare(simulated_run(CASES[:3], 1), simulated_run(CASES[:3], 2))
    document = json.loads((tmp_path / "base.json").read_text())
    for entry in document["benchmarks"]:
        del entry["extra_info"]["case"]["flush_l2"]
    (tmp_path / "base.json").write_text(json.dumps(document))
    assert compare_runs("base.json", "new.json")["ratio"].notna().tolist() == [True] * 3


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda run: change_environment(run, cpu="Other CPU"), "hardware differs"),
        (lambda run: run.settings.update(allocator="system"), "allocator policy differs"),
        (lambda run: change_environment(run, variables={"OMP_NUM_THREADS": "8"}), "OMP_NUM_THREADS differs"),
        (
            lambda run: run.outcomes.update(simulated_run([Case({**CASES[0], "threads": 8})], 3).outcomes),
            "threads differ",
        ),
        (lambda run: setattr(run, "method", 2), "method differs"),
        (lambda run: setattr(run, "partial", True), "partial"),
    ],
)
def test_unlike_conditions_are_warned_of(compare, change, warning):
    new = simulated_run(CASES[:3], 2)
    change(new)
    result = compare(simulated_run(CASES[:3], 1), new)
    assert warning in result.stderr
    assert len(result.document["warnings"]) == 1


def test_everything_moving_together_is_warned_of(compare):
    assert "moved together" in compare(simulated_run(CASES, 1), slowed(lambda case: True)).stderr


def test_a_folder_means_its_newest_run_by_the_time_inside(tmp_path):
    newest, older = slowed(is_sparse_backward), simulated_run(CASES, 1)
    older.started = "2020-01-01T00:00:00+00:00"
    write_run(newest, tmp_path / "a.json")
    write_run(older, tmp_path / "z.json")
    os.utime(tmp_path / "a.json", (0, 0))
    (tmp_path / "verdicts.json").write_text('{"format": 1, "cases": []}')
    assert (compare_runs(tmp_path / "z.json", tmp_path)["verdict"] == "slower").sum() == 11


def test_an_output_never_replaces_an_input(compare, tmp_path):
    result = compare(simulated_run(CASES[:1], 1), simulated_run(CASES[:1], 2), "--csv", "base.json")
    assert (result.exit_code, "benchmarks" in json.loads((tmp_path / "base.json").read_text())) == (2, True)


def test_an_output_may_replace_a_report_in_a_folder_of_runs_but_no_run(cli, tmp_path):
    for name, started in (("old", "2020-01-01"), ("new", "2021-01-01")):
        write_run(replace(simulated_run(THREE, 1), started=started), tmp_path / "runs" / f"{name}.json")
    calls = (cli("compare", "runs", "runs", "--json", f"runs/{name}.json") for name in ("v", "v", "old"))
    assert [result.exit_code for result in calls] == [0, 0, 2]


def test_compare_never_imports_torch(compare):
    compare(simulated_run(CASES[:1], 1), simulated_run(CASES[:1], 2))
    command = [sys.executable, "-X", "importtime", "-m", "bagbench", "compare", "base.json", "new.json"]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert ("pandas" in imported, "torch" in imported) == (True, False)
