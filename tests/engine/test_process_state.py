"""No case inherits another's settings, no worker's death costs more than its case, and nothing outlives a command."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from support.helpers import wait_for
from support.own_code import sweep_in

from bagbench import load_results
from bagbench.engine.protocol import Prepare, Release, TakeSamples
from bagbench.engine.worker.handlers import Handlers
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties processes to their command")


@pytest.mark.parametrize("built", list(itertools.permutations([False, True])))
@pytest.mark.parametrize("released", list(itertools.permutations([0, 1])))
def test_each_held_case_runs_under_its_own_setting(monkeypatch, built, released):
    seen = []
    real = torch.nn.functional.embedding_bag

    def noting(*arguments, **options):
        seen.append(torch.are_deterministic_algorithms_enabled())
        return real(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "embedding_bag", noting)
    worker = Handlers()
    for slot, is_deterministic in enumerate(built):
        case = Case({"op": "embedding_bag", "rows": 9, "bags": 2, "deterministic": is_deterministic})
        worker.answer(Prepare.of(case, [], check=True), slot)
    for slot in (0, 1, 0):
        seen.clear()
        worker.answer(TakeSamples(2, [1]), slot)
        assert set(seen) == {built[slot]}
    for slot in released:
        assert not worker.answer(Release(), slot).is_spoiled
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    "change",
    [
        "torch.set_default_dtype(torch.float64)",
        "torch.set_grad_enabled(False)",
        "torch.use_deterministic_algorithms(True, warn_only=True)",
        "torch.backends.mkldnn.enabled = False",
        "torch.set_anomaly_enabled(True)",
        "torch.set_num_threads(3)",
    ],
)
def test_what_a_users_benchmark_sets_ends_with_its_case(tmp_path, change):
    source = f"import torch, bagbench\n@bagbench.benchmark\ndef mine(case):\n    {change}\n    return int\n"
    (case,) = sweep_in(tmp_path, source, op="mine.py:mine").cases
    worker = Handlers()
    before = ProcessState.current()
    worker.answer(Prepare.of(case, [], check=True))
    assert ProcessState.current() != before
    assert not worker.answer(Release()).is_spoiled
    assert ProcessState.current() == before


LASTING_CHANGES = """
import torch, bagbench

def has_denormals():
    return float(torch.tensor(1e-40) * 1.0) != 0

def flush_denormal(*arguments, **options):
    torch.set_flush_denormal(True)
    return torch.nn.functional.embedding_bag(*arguments, **options)

def needs_denormals(*arguments, **options):
    assert has_denormals()
    return torch.nn.functional.embedding_bag(*arguments, **options)

@bagbench.benchmark(change="flush")
def changing(case):
    assert has_denormals() and torch.empty(1).device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    if case["change"] == "flush":
        torch.set_flush_denormal(True)
    elif case["change"] == "device":
        torch.set_default_device("meta")
    elif case["change"] == "autocast":
        torch.autocast("cpu").__enter__()
    return int
"""


@pytest.mark.parametrize(
    "words",
    [
        ["embedding_bag", "rows=9", "bags=2", "impl=mine.py:flush_denormal,mine.py:needs_denormals"],
        ["mine.py:changing", "change=flush,device,autocast,none"],
    ],
)
def test_a_change_that_cannot_be_undone_reaches_no_other_case(cli, words):
    Path("mine.py").write_text(LASTING_CHANGES)
    result = cli("time", *words, "--json", "run.json")
    run = load_results("run.json")
    is_the_culprit = run["id"].str.contains("mine.py:flush_denormal")  # A kernel is failed for such a change.
    assert set(run["status"][~is_the_culprit]) == {"measured"}, result.output


WITHOUT_DISTRIBUTED = """
import sys
if any(word.endswith("boot.py") for word in sys.orig_argv):
    import torch.distributed as dist
    for name in [name for name in vars(dist) if not name.startswith("_")]:
        delattr(dist, name)
    dist.is_available = lambda: False
"""


def test_a_build_without_distributed_lacks_only_ranks(cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_DISTRIBUTED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("bagbench.engine.capacity.why_too_few_cores", lambda *_: None)
    result = cli("time", "dlrm", "tables=2", "rows=10", "bags=4", "ranks=1,2", "--json", "run.json")
    assert (result.exit_code, load_results("run.json")["status"].tolist()) == (0, ["measured", "unsupported"])
    assert "built without distributed" in result.stdout


KILLED_WHILE_STARTING = """
import os, sys
if any(word.endswith("boot.py") for word in sys.orig_argv):
    with open("starts", "a") as starts:
        starts.write(".")
        starts.flush()
        if starts.tell() in {numbers}:
            os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("numbers", ["[1]", "[3, 4]"])
def test_a_worker_that_is_killed_while_it_starts_is_replaced(cli, tmp_path, monkeypatch, numbers):
    (tmp_path / "sitecustomize.py").write_text(KILLED_WHILE_STARTING.format(numbers=numbers))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = cli("run", "embedding", "rows=9", "--processes=3", "--reference", sys.executable, "--out=run.json")
    assert result.exit_code == 0, result.output
    (entry,) = json.loads(Path("run.json").read_text())["benchmarks"]
    assert len(entry["extra_info"]["visits"]) == 3


def test_a_build_whose_workers_always_die_is_named_without_advice_on_python(cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(KILLED_WHILE_STARTING.format(numbers="range(99)"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = cli("time", "embedding", "rows=9")
    assert result.exit_code == 2 and "died in every attempt" in result.stderr and "3.10" not in result.stderr


STARTS_A_CHILD = """
import subprocess, sys, time, bagbench

@bagbench.benchmark(hangs=False)
def mine(case):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"], start_new_session=True)
    open("children", "a").write(f"{child.pid} ")
    time.sleep(100 if case["hangs"] else 0)
    return int
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@on_linux
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_benchmarks_child_does_not_outlive_the_command(cli, is_killed):
    Path("mine.py").write_text(STARTS_A_CHILD)
    children = Path("children")
    if is_killed:
        with subprocess.Popen([sys.executable, "-m", "bagbench", "time", "mine.py:mine", "hangs=true"]) as command:
            wait_for(lambda: children.exists() and children.read_text())
            command.kill()
    else:
        assert cli("time", "mine.py:mine").exit_code == 0
    wait_for(lambda: not any(is_running(int(pid)) for pid in children.read_text().split()))


@on_linux
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_ctrl_c_while_ranks_start_leaves_no_file(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    slow_rank = "import sys, time\nif 'rank' in sys.orig_argv: open('starting', 'w'); time.sleep(100)\n"
    (tmp_path / "sitecustomize.py").write_text(slow_rank)
    site = {"PYTHONPATH": str(tmp_path)}
    words = [sys.executable, "-m", "bagbench", "time", "dlrm", "rows=10", "ranks=2"]
    with subprocess.Popen(words, cwd=tmp_path, env={**os.environ, **site, "TMPDIR": str(temporary)}) as command:
        wait_for((tmp_path / "starting").exists)
        command.send_signal(signal.SIGINT)
    assert (command.returncode, list(temporary.iterdir())) == (130, [])
