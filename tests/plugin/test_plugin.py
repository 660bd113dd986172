import json
import sys
from types import SimpleNamespace

import pytest
from support import forking
from support.helpers import planted, small_bags

from bagbench import load_results

FAULTS = """
if rows == 11: return real() * 1.001
if rows == 12: ctypes.string_at(0)
if rows == 13: time.sleep(600)
if rows == 14: raise NotImplementedError("no such kernel here")
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, run_pytest):
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "s.toml").write_text(small_bags([10, 11, 12, 13, 14, 15, 10**12]))
    result = run_pytest(
        *("--benchmark-only", f"--sweep={folder / 's.toml'}", f"--out={folder / 'run.json'}", "--processes=2"),
        *("--case-timeout=3", f"--benchmark-json={folder / 'theirs.json'}", f"--benchmark-storage={folder / 'saved'}"),
        *("--benchmark-save=first", "--benchmark-max-time=0", "--benchmark-min-rounds=10"),
        env=planted(folder / "site", FAULTS),
    )
    return SimpleNamespace(folder=folder, result=result, frame=load_results(folder / "run.json").set_index("rows"))


@pytest.mark.parametrize(
    ("rows", "status", "reason"),
    [
        (11, "failed", "wrong result: the output differs"),
        (12, "failed", "Segmentation fault"),
        (13, "failed", "hung"),
        (14, "unsupported", "no such kernel here"),
        (10**12, "skipped", "needs 256 TB of memory"),
    ],
)
def test_a_fault_ends_its_own_case_and_records_no_time(faulty, rows, status, reason):
    assert faulty.frame.loc[rows, "status"] == status
    assert reason in faulty.frame.loc[rows, "reason"]
    assert reason in faulty.result.stdout
    assert faulty.frame["median"].isna()[rows]


def test_the_other_cases_are_measured_as_asked(faulty):
    assert faulty.result.returncode == 1
    assert "3 failed, 2 passed, 2 skipped" in faulty.result.stdout
    measured = faulty.frame[faulty.frame["status"] == "measured"]
    assert sorted(measured.index) == [10, 15]
    assert measured[["rounds", "processes"]].to_numpy().tolist() == [[12, 2], [12, 2]]  # Ten take three shares of four.
    assert not measured["partial"].any()


def test_pytest_benchmarks_own_files_are_whole_stored_runs(faulty):
    for path in (faulty.folder / "theirs.json", faulty.folder / "saved"):
        assert load_results(path).set_index("rows")["median"].equals(faulty.frame["median"])


def test_pytest_benchmark_reads_a_stored_run(faulty):
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "run.json"]
    result = forking.run(command, cwd=faulty.folder)
    assert (result.returncode, "rows:15-" in result.stdout) == (0, True)


def test_compare_fail(faulty, run_pytest, tmp_path):
    result = run_pytest(
        *(f"--sweep={faulty.folder / 's.toml'}", "-k", "rows:15-", f"--out={tmp_path / 'run.json'}", "--processes=1"),
        *(f"--benchmark-storage={faulty.folder / 'saved'}", "--benchmark-compare", "--benchmark-compare-fail=min:0.01"),
        env=planted(tmp_path / "site", "time.sleep(0.02)"),
    )
    assert result.returncode == 1
    assert "Performance has regressed" in result.stdout + result.stderr
    assert "Traceback" not in result.stdout + result.stderr
    assert len(json.loads((tmp_path / "run.json").read_text())["benchmarks"]) == 1


def test_collect_only_gives_an_item_for_each_case(run_pytest, cli):
    lines = run_pytest("--collect-only", "-q", "--sweep=upstream").stdout.splitlines()
    collected = [line.partition("[")[2].rstrip("]") for line in lines if "::" in line]
    assert len(collected) == 120
    assert sorted(collected) == sorted(cli("list", "--sweep", "upstream").stdout.split())


def test_disable_checks_in_process(run_pytest):
    result = run_pytest("--benchmark-disable", "--sweep=smoke", "--device=cpu")
    assert (result.returncode, "12 passed" in result.stdout, "Stored in" in result.stdout) == (0, True, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--sweep=smok"], "Did you mean 'smoke'?"),
        (["-k", "nothing_like_it"], "No case"),
        (["--benchmark-cprofile=tottime"], "--benchmark-cprofile cannot be honoured"),
        (["--benchmark-compare=9999"], "no saved run"),
        ([f"--benchmark-json={__file__}/x.json"], "cannot be written"),
        (["--sweep=nightly"], "requires cuda"),
    ],
)
def test_bad_calls_exit_2_without_a_traceback(run_pytest, words, message):
    result = run_pytest(*words, env={"CUDA_VISIBLE_DEVICES": ""})
    output = result.stdout + result.stderr
    assert (result.returncode, message in output, "Traceback" in output) == (2, True, False), output
