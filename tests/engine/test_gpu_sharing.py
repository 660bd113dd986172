"""Whole commands on a simulated GPU that is full, exclusive, or not the first."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.helpers import ROOT

from bagbench import load_results
from bagbench.model.variant import Variant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulated GPU needs Linux")

BENCHMARKS = """
import fcntl, os, torch, bagbench

def work():
    return sum(range(2000))

@bagbench.benchmark(size=1)
def plain(case):
    assert torch.cuda.current_device() == int(case["device"].partition(":")[2] or 0)
    return work

@bagbench.benchmark(size=1)
def large(case):
    '''The GPU holds one case of size 2, and none of size 3.'''
    memory = open("gpu-memory", "w")
    try:
        if case["size"] == 2:
            fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if case["size"] == 3:
            raise OSError
    except OSError:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 9.00 GiB.") from None
    return lambda: memory and work()
"""


@pytest.fixture(autouse=True)
def simulated_gpu(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    shutil.copy(ROOT / "tests" / "support" / "simulated_gpu.py", site / "sitecustomize.py")
    (tmp_path / "mine.py").write_text(BENCHMARKS)
    monkeypatch.setenv("PYTHONPATH", str(site))


@pytest.fixture
def exclusive_mode(monkeypatch):
    monkeypatch.setattr("bagbench.engine.gpu.state_of", lambda gpu: {"exclusive": True})


def statuses(path="run.json"):
    return load_results(path)["status"].tolist()


def test_a_case_runs_with_its_own_gpu_as_the_current_device(cli):
    result = cli("run", "mine.py:plain", "device=cuda:1,cuda", "--processes=1", "--out=run.json")
    assert statuses() == ["measured"] * 2, result.output


def test_a_family_that_does_not_fit_is_measured_member_by_member(cli):
    result = cli("run", "mine.py:large", "size=2,3", "seed=0,1", "device=cuda", "--processes=2", "--out=run.json")
    frame = load_results("run.json")
    assert frame.groupby("size")["status"].agg(set).to_dict() == {2: {"measured"}, 3: {"skipped"}}
    assert result.exit_code == 3 and "the GPU ran out of memory" in result.stdout
    assert not any(
        entry["extra_info"].get("family") for entry in json.loads(Path("run.json").read_text())["benchmarks"]
    )


def test_a_run_in_which_no_case_had_room_lacks_evidence_and_is_no_bad_input(cli):
    assert cli("run", "mine.py:large", "size=3", "device=cuda", "--processes=1").exit_code == 3


def test_a_reference_leaves_a_full_gpu_to_the_build(cli, monkeypatch):
    reference = Variant("reference", is_reference=True)  # A typed reference would not get the simulation's PYTHONPATH.
    monkeypatch.setattr("bagbench.engine.builds.reference_variants", lambda *_: [reference])
    words = "mine.py:large", "size=2", "device=cuda", "--processes=1", "--out=run.json"
    result = cli("run", *words, "--reference", sys.executable)
    assert (result.exit_code, statuses()) == (0, ["measured"])
    assert "has no time for 1 case: the GPU ran out of memory" in " ".join(result.output.split())


def test_sides_that_do_not_fit_together_are_missing_evidence(cli, few_pairs):
    few_pairs(1)
    result = cli("ab", "mine.py:large", "size=2", "device=cuda", "--new-env=A=1", "--json=ab.json")
    (verdict,) = json.loads(Path("ab.json").read_text())["cases"]
    assert (result.exit_code, verdict["verdict"]) == (3, "inconclusive")


def test_an_exclusive_gpu_serves_a_run_one_worker_at_a_time_and_no_comparison(cli, exclusive_mode, monkeypatch):
    monkeypatch.setenv("EXCLUSIVE", "context")
    result = cli("run", "mine.py:plain,mine.py:large", "seed=0,1", "device=cuda", "--processes=2", "--out=run.json")
    assert statuses() == ["measured"] * 4, result.output
    result = cli("ab", "mine.py:plain", "device=cuda", "--new-env=A=1")
    assert result.exit_code == 2 and "cuda:0 is in exclusive-process mode" in result.stderr


def test_an_exclusive_gpu_behind_mps_serves_a_comparison(cli, exclusive_mode, few_pairs):
    few_pairs(1)
    cli("ab", "mine.py:plain", "device=cuda", "--new-env=A=1", "--json=ab.json")
    assert json.loads(Path("ab.json").read_text())["cases"][0]["ratio"] > 0
