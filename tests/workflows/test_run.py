import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from support.helpers import planted, small_bags, wait_for

from bagbench import load_results
from bagbench.engine import host
from bagbench.model.variant import Variant


def test_a_run_is_stored_with_what_it_takes_to_judge_it(cli, write_sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv(
        "PYTHONPATH", planted(tmp_path / "site", "open('pids', 'a').write(f'{os.getpid()} ')")["PYTHONPATH"]
    )
    sweep = write_sweep(small_bags(10, 'device = ["cpu", "cuda"]\nthreads = [1, 4096]'))
    result = cli("run", "--sweep", sweep, "--processes", 3)
    assert result.exit_code == 0, result.output
    assert "2 cases skipped: there is no device cuda" in result.stdout
    assert "needs 4096 cores" in result.stdout
    assert len(set((tmp_path / "pids").read_text().split())) == 3
    (path,) = (tmp_path / "results").iterdir()
    document = json.loads(path.read_text())
    assert {"torch", "torch_config", "cpu", "gpus", "numpy", "variables"} <= set(document["bagbench"]["environment"])
    assert {"allocator", "pin"} <= set(document["bagbench"]["settings"])
    (entry,) = document["benchmarks"]
    assert entry["extra_info"]["lookups_per_second"] == pytest.approx(16 / entry["stats"]["median"])
    assert entry["extra_info"]["gb_per_second"] == pytest.approx((20 * 8 + 20 * 256) / entry["stats"]["median"] / 1e9)


def test_a_gpu_job_never_passes_on_the_cpu(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli("run", "--sweep", "smoke", "-k", "cuda")
    assert (result.exit_code, "requires cuda" in result.stderr) == (2, True)
    assert not list(tmp_path.glob("results/*"))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tie a hung worker's life to its parent's")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_is_readable_and_leaves_no_worker(tmp_path, write_sweep, stop):
    hang_once_stored = "if os.path.exists('run.json'): open('hung', 'w'); time.sleep(600)"
    sweep = write_sweep(small_bags(list(range(10, 19))))  # Fewer cases would be one family, and finish together.
    parent = subprocess.Popen(
        [sys.executable, "-m", "bagbench", "run", "--sweep", sweep, "--out", "run.json"],
        cwd=tmp_path,
        env={**os.environ, **planted(tmp_path / "site", hang_once_stored)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    )
    wait_for((tmp_path / "hung").exists)
    workers = psutil.Process(parent.pid).children()
    parent.send_signal(stop)
    assert b"Traceback" not in parent.communicate()[1]
    assert workers
    wait_for(lambda: not any(map(is_running, workers)))
    frame = load_results(tmp_path / "run.json")
    assert (sorted(frame["status"]), frame["partial"].all()) == (["measured", *["pending"] * 8], True)


def test_a_containers_limit_counts_as_free_memory(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "self").write_text("0::/job\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "job" / "memory.max").write_text("1000\n")
    (tmp_path / "job" / "memory.stat").write_text("anon 300\nfile 600\n")
    assert host._cgroup_headroom(tmp_path, tmp_path / "self") == [700]


def test_a_users_own_malloc_setting_is_left_alone_on_every_side():
    assert (
        host.allocator_policy("retain", [Variant(), Variant(variables={"MALLOC_MMAP_THRESHOLD_": "4096"})]) == "system"
    )
    assert "MALLOC_MMAP_MAX_" not in host.worker_variables(Variant(), "system")
