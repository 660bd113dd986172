"""Where workers run, under which settings, and which of their calls are timed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.helpers import ROOT, planted, small_bags, wait_for

from bagbench import load_results
from bagbench.engine import capacity, host
from bagbench.engine.budget import Budget
from bagbench.engine.plan import Plan
from bagbench.engine.schedule import RANDOM, SampleShape
from bagbench.model.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are pinned and tuned only on Linux")
needs_two_cores = pytest.mark.skipif(len(host.ranked_cores()) < 2, reason="needs two cores")

NOTE_THE_WORKER = """
import json
tunables = os.environ.get("GLIBC_TUNABLES", "")
cores = len(set().union(*(os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task"))))
json.dump([cores, torch.get_num_threads(), "tcache_count=0" in tunables], open(f"{rows}.json", "w"))
"""
SMALL_AND_LARGE = (
    small_bags(10) + small_bags(11, "threads = 2") + small_bags(8192, 'phase = "backward"')  # A gradient of 2 MiB.
)


@needs_two_cores
@pytest.mark.parametrize("pin", [pytest.param(True, marks=pytest.mark.fresh_workers), False])
def test_workers_are_pinned_and_large_blocks_get_their_own(cli, write_sweep, tmp_path, monkeypatch, pin):
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", NOTE_THE_WORKER)["PYTHONPATH"])
    words = [] if pin else ["--no-pin", "--allocator", "system"]
    assert cli("run", "--sweep", write_sweep(SMALL_AND_LARGE), "--processes", 1, *words).exit_code == 0
    seen = [json.loads(Path(f"{rows}.json").read_text()) for rows in (10, 11, 8192)]
    if pin:
        assert seen == [[1, 1, False], [2, 2, False], [1, 1, True]]
    else:
        assert seen == [[len(host.ranked_cores()), threads, False] for threads in (1, 2, 1)]


@needs_two_cores
def test_a_users_import_of_torch_under_omp_proc_bind_takes_no_core_away(tmp_path):
    failing = ROOT / "tests" / "data" / "failing" / "bound-threads"
    (tmp_path / "test_mine.py").write_text((failing / "test_mine.py.txt").read_text())
    command = [sys.executable, "-m", "pytest", "benchmarks", tmp_path / "test_mine.py", "-p", "no:cacheprovider"]
    command += [f"--sweep={failing / 'threads.toml'}", f"--out={tmp_path / 'run.json'}", "--processes=1", "-k", "bag"]
    done = subprocess.run(command, cwd=ROOT, env={**os.environ, "OMP_PROC_BIND": "close"}, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert load_results(tmp_path / "run.json")["status"].tolist() == ["measured"] * 2


@needs_two_cores
def test_a_thread_limit_is_named(cli, write_sweep, monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    result = cli("run", "--sweep", write_sweep(small_bags(10, "threads = [1, 2]")), "--processes", 1)
    assert "1 case skipped: needs 2 threads, and OMP_THREAD_LIMIT is 1" in result.stdout


def test_a_mac_is_named_by_its_chip(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, "Apple M2 Pro\n"))
    assert host._cpu_name() == "Apple M2 Pro"


def test_a_coarse_monotonic_clock_costs_no_comparison(cli, monkeypatch, few_pairs):
    few_pairs(2)
    monkeypatch.setattr(time, "monotonic", lambda: time.perf_counter() // 0.2 * 0.2)
    result = cli("ab", "embedding", "rows=9", "--new-env=A=1", "--json=ab.json")
    assert Path("ab.json").exists(), result.output
    assert json.loads(Path("ab.json").read_text())["cases"][0]["ratio"] > 0


def test_a_containers_cpu_quota_limits_the_threads(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "self").write_text("0::/job\n")
    (tmp_path / "job" / "cpu.max").write_text("max 100000\n")
    assert host.cpu_quota(tmp_path, tmp_path / "self") is None
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    assert host.cpu_quota(tmp_path, tmp_path / "self") == 1.5
    assert "CPU quota is 1.5" in capacity.why_too_few_cores(2, 64, 1.5, {})
    assert capacity.why_too_few_cores(1, 64, 0.5, {}) is None


def test_a_run_goes_on_after_ctrl_z_and_times_no_pause(tmp_path, write_sweep):
    in_a_sample = """
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "sample": frame = frame.f_back
    if frame and not os.path.exists("timing"): open("timing", "w"); time.sleep(1)
    """
    words = "--sweep", write_sweep(small_bags(10)), "--processes", "1", "--case-timeout", "4", "--out", "run.json"
    environment = {**os.environ, **planted(tmp_path / "site", in_a_sample)}
    job = subprocess.Popen(
        [sys.executable, "-m", "bagbench", "run", *words], cwd=tmp_path, env=environment, start_new_session=True
    )
    wait_for((tmp_path / "timing").exists)
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(4.5)
    os.killpg(job.pid, signal.SIGCONT)
    assert job.wait() == 0
    (entry,) = json.loads((tmp_path / "run.json").read_text())["benchmarks"]
    assert entry["stats"]["max"] * entry["stats"]["iterations"] < 4


@pytest.mark.parametrize("period", [2, 3, 10, 50])
@pytest.mark.parametrize(("call_seconds", "on_cuda"), [(1e-3, False), (4e-4, False), (1.3e-4, False), (0.01, True)])
def test_every_place_in_a_period_of_calls_is_timed_equally_often(period, call_seconds, on_cuda):
    RANDOM.seed(0)
    shape = SampleShape.choose(Plan(None, [], Settings()), call_seconds, on_cuda)
    judged_calls = shape.calls // 2 if on_cuda else shape.calls  # On a GPU the second half gives the device time.
    timed = [0] * period
    made = 0
    for _ in range(300 * period):
        made += shape.draw_rewarm() + shape.calls
        for call in range(made - judged_calls, made):
            timed[call % period] += 1
    assert min(timed) > 0.75 * max(timed)


def test_a_case_gets_another_pair_only_if_it_fits_an_equal_part_of_what_is_left():
    budget = Budget(30, cases=3)
    budget.charge("slow", 500, guaranteed=True)
    budget.charge("quick", 2, guaranteed=False)
    assert budget.left == 18
    assert budget.affordable({"slow": 7, "quick": 1, "other": 2}) == ["quick", "other"]
    assert budget.affordable({"slow": 7, "quick": 1}) == ["quick", "slow"]
