"""A sharded layer, on real processes."""

import json
import os
import socket
import sys
from pathlib import Path

import psutil
import pytest
import torch
from support import forking
from support.helpers import planted

from bagbench import load_results
from bagbench.engine import host
from bagbench.engine.process import CaseError, Worker
from bagbench.engine.protocol import Prepare, Recheck, Release, TakeSamples
from bagbench.model.case import Case
from bagbench.model.variant import Variant

PYTHON = os.environ.get("BAGBENCH_TEST_PYTHON", sys.executable)  # Another release's interpreter can be tried.
SMALL = {"op": "dlrm", "rows": [50, 70, 30], "dim": [4, 8, 6], "bags": 7, "bag_size": 3, "ranks": 2}
needs_two_cores = pytest.mark.skipif(len(host.ranked_cores()) < 2, reason="needs two cores")
# The number of rows chooses the fault.
FAULTS = """
import torch.distributed as dist
if not hasattr(dist, "real"):
    dist.real = dist.all_to_all_single
    def all_to_all_single(result, *rest, **options):
        dist.real(result, *rest, **options)
        is_backward = torch._C._current_graph_task_id() >= 0
        if dist.fault == ("backward" if is_backward else "forward"):
            result.copy_(result.flip(0))
    dist.all_to_all_single = all_to_all_single
dist.fault = {11: "forward", 12: "backward"}.get(rows)
if rows == 18 and not hasattr(dist, "late_group") and os.path.exists(os.environ["PYTHONPATH"] + "/built"):
    dist.late_group = dist.new_group(backend="gloo")
if rows == 17: raise NotImplementedError("no kernel")
if dist.get_rank() == 1:
    if rows == 13: return real() * 1.01
    if rows == 14: os.kill(os.getpid(), 9)
    if rows == 16: raise NotImplementedError("no kernel")
    if rows == 15: time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def worker(site):
    variables = planted(site, FAULTS)
    started = Worker(PYTHON, host.worker_variables(Variant(variables=variables), "retain"))
    yield started
    started.close()


def prepare(worker, **axes):
    case = Case(SMALL | axes)
    assert case.benchmark.why_invalid(case) is None
    worker.ask(Release(), 60)
    return worker.ask(Prepare.of(case, [], check=True), 60)


def test_every_placement_passes_the_check_on_the_same_inputs(worker):
    placements = ("round_robin", [1, 1, 1], [0, 0, 0], "random", "lookup_greedy", "measured")
    digests = {prepare(worker, placement=placement, phase="step", sparse=True).digest for placement in placements}
    assert len(digests) == 1


@pytest.mark.parametrize(
    "axes",
    [
        {"phase": "step", "optimizer": "sgd"},
        {"phase": "step", "optimizer": "adagrad", "sparse": True},
        {"phase": "step", "optimizer": "rwsadagrad"},
        {"phase": "step", "optimizer": "adam", "sparse": True},
        {"phase": "forward", "weighted_pooling": "fixed"},
        {"phase": "backward", "weighted_pooling": "learned"},
        {"phase": "step", "weighted_pooling": "learned"},
        {"phase": "backward", "mode": ["sum", "mean", "max"], "placement": [1, 1, 1]},
        {"phase": "step", "dtype": "bfloat16", "bags": 1},
        {"inference": True},
    ],
    ids=str,
)
def test_two_ranks_pass_the_check_before_and_after_their_samples(worker, axes):
    prepare(worker, **axes)
    worker.ask(TakeSamples(2, [1]), 60)
    worker.ask(Recheck(), 60)


@pytest.mark.parametrize(
    ("rows", "message"), [(11, "did not give rank"), (12, "changed the gradient"), (13, "output differs.*on rank 1")]
)
def test_a_wrong_exchange_or_a_wrong_rank_fails_the_check(worker, rows, message):
    with pytest.raises(CaseError, match=message):
        prepare(worker, rows=rows, phase="step")


def test_a_call_is_as_slow_as_its_slowest_rank_and_ranks_stay_on_the_loopback(worker):
    prepare(worker, rows=15)
    (sample,) = worker.ask(TakeSamples(2, [1]), 60).samples
    assert sample["lookup_time"] > 0.02
    assert sample["seconds"] == pytest.approx(sample["lookup_time"] + sample["exchange_time"])
    ranks = [process for process in psutil.Process().children(recursive=True) if "rank" in process.cmdline()]
    ranks += forking.running()
    assert {link.laddr.ip.removeprefix("::ffff:") for rank in ranks for link in rank.net_connections()} == {"127.0.0.1"}


def test_ranks_can_still_meet_after_the_case_is_built_as_nccl_does(worker, site):
    prepare(worker, rows=18)
    (site / "built").touch()
    assert worker.ask(TakeSamples(2, [1]), 20).samples


def test_the_peak_memory_is_exact_and_that_of_the_fullest_rank(worker):
    peaks = [prepare(worker, placement=[rank] * 3, bags=8, phase="step").exact["peak_memory"] for rank in (0, 1, 1, 0)]
    assert len(set(peaks)) == 1 and peaks[0] > 2 * 4 * (50 * 4 + 70 * 8 + 30 * 6)


@needs_two_cores
def test_explain_profiles_the_rank_that_got_slower(cli, tmp_path, monkeypatch, few_pairs):
    few_pairs(1)
    monkeypatch.setattr("bagbench.workflows.explain._PAIRS", 1)
    slower = f"PYTHONPATH={planted(tmp_path / 'site', FAULTS)['PYTHONPATH']}"
    words = "dlrm", "tables=2", "rows=15", "bags=4", "ranks=2", "--budget", "1s", "--json", "e.json"
    assert "The tables are of rank 1" in cli("explain", *words, "--new-env", slower).stdout
    (case,) = json.loads(Path("e.json").read_text())["cases"]
    assert (case["rank"], case["functions"][0]["name"]) == (1, "embedding_bag (sitecustomize.py)")


@needs_two_cores
@pytest.mark.fresh_workers
def test_a_killed_rank_costs_one_case_and_leaves_no_process(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", FAULTS)["PYTHONPATH"])
    result = cli("time", "dlrm", "tables=2", "rows=10,14", "bags=4", "ranks=2,1000", "--json", "run.json")
    frame = load_results("run.json").set_index(["ranks", "rows"])
    assert (result.exit_code, frame.loc[2, "status"].to_dict()) == (1, {10: "measured", 14: "failed"})
    assert "rank 1 crashed (Killed)" in frame.loc[(2, 14), "reason"] and "exchange time" in result.stdout
    assert "needs 1000 cores" in frame.loc[(1000, 10), "reason"]
    mine = [
        process
        for process in psutil.process_iter(["environ"])
        if process.pid != os.getpid() and (process.info["environ"] or {}).get("PYTHONPATH") == str(tmp_path / "site")
    ]
    assert psutil.wait_procs(mine, timeout=5)[1] == []


@needs_two_cores
def test_a_lacking_feature_on_any_rank_is_unsupported_and_costs_no_other_case(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "site", FAULTS)["PYTHONPATH"])
    result = cli("time", "dlrm", "tables=2", "rows=16,17,10", "bags=4", "ranks=2", "--json", "run.json")
    statuses = load_results("run.json").set_index("rows")["status"].to_dict()
    assert (result.exit_code, statuses) == (0, {16: "unsupported", 17: "unsupported", 10: "measured"})


@needs_two_cores
def test_a_rank_that_dies_as_it_starts_is_no_hang(cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os, sys\nif 'rank' in sys.orig_argv: os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "rank 1 crashed (Killed)" in cli("time", "dlrm", "rows=10", "ranks=2").stdout


@needs_two_cores
def test_the_placement_is_measured_once_for_all_processes(cli, monkeypatch):
    placements = []
    send = Worker.send

    def noting(worker, request, *arguments, **options):
        if isinstance(request, Prepare):
            placements.append(request.parameters["placement"])
        send(worker, request, *arguments, **options)

    monkeypatch.setattr(Worker, "send", noting)
    cli("run", "dlrm", "tables=2", "rows=10", "ranks=2", "placement=measured", "--processes=2", "--max-time=0.01")
    assert (placements[0], sorted(placements[1])) == ("measured", [0, 1])


def test_each_gpu_must_hold_the_tables_that_are_placed_on_it():
    cases = [Case(SMALL | {"rows": 10**6, "device": "cuda", "placement": ranks}) for ranks in ([0, 1, 0], [1, 1, 1])]
    spread, heaped = (case.benchmark.footprint(case).resident for case in cases)
    assert heaped / spread == pytest.approx((4 + 8 + 6) / (4 + 6), rel=0.01)


def test_only_run_starts_under_torchrun(cli, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    assert "Only `bagbench run`" in cli("time", "dlrm", "ranks=2").stderr


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_exchange_through_nccl(cli):
    words = "tables=3", "rows=100", "bags=7", "ranks=2", "phase=forward,backward,step", "device=cuda"
    assert cli("time", "dlrm", *words, "--json", "run.json").exit_code == 0
    assert load_results("run.json")[["status", "judged_on"]].values.tolist() == [["measured", "wall"]] * 3


# A step would cost each fresh worker the import of torch's optimizers, so only the forks take it.
@pytest.mark.parametrize(
    ("shares_store", "phase"), [(True, "step"), pytest.param(False, "forward", marks=pytest.mark.fresh_workers)]
)
def test_two_torchrun_agents_measure_the_cases_of_their_world_size(cli, tmp_path, shares_store, phase):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    words = ["--no-python" if forking.SERVERS in os.environ else "-m", "bagbench", "run", "dlrm", "rows=10", "bags=4"]
    words += ["ranks=1,2", f"phase={phase}", "--processes=1"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PATH": forking.write_command(tmp_path / "bin")}
    if shares_store:
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    else:
        torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
        variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    agents = [forking.Popen([*torchrun, f"--node-rank={rank}", *words], env=variables) for rank in (0, 1)]
    try:
        assert [agent.wait(120) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    (stored,) = Path("results").iterdir()
    assert load_results(stored)[["ranks", "status"]].values.tolist() == [[2, "measured"]]
