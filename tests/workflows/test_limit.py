"""--limit, from the command to the stored run and its reports."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import ROOT, bags, simulated_run, with_multiples

from bagbench import load_results
from bagbench.formats.writer import write_run
from bagbench.model.samples import Outcome, Replicate

SMALL = "embedding_bag", "rows=100", "bags=4", "bag_size=4"
QUICK = "--processes=1", "--max-time=0.005", "--out=run.json"
OWN_CODE = """
import bagbench, torch

def bag(*words, **options):
    return torch.nn.functional.embedding_bag(*words, **options)

@bagbench.benchmark(limit=7)
def summing(case):
    return lambda: sum(range(2000))
"""
# A built-in operator needs a real GPU, so a user's benchmark is made to move 3,000 bytes beyond the simulated cache.
ON_A_GPU = """
from bagbench.engine.worker import bandwidth
from bagbench.model.least_work import Buffer, LeastWork, Move
from bagbench.model.operator import Operator

Operator.least_work = lambda self: LeastWork([Move("cuda", Buffer(3500, "a table"))], None)
bandwidth.copy_bandwidth = lambda device, cpu_cache, free_memory: {"gb_per_second": 2.0, "cache_bytes": 500}
"""


@pytest.fixture(autouse=True)
def own_code(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)


def extra_infos(path="run.json"):
    return [entry["extra_info"] for entry in json.loads(Path(path).read_text())["benchmarks"]]


def test_time_shows_the_limit_beside_a_users_kernel(cli, c_compiler):
    result = cli("time", *SMALL, "impl=eager,mine.py:bag", "--limit", "--json=run.json")
    assert result.exit_code == 0
    assert re.search(r"median +limit +multiple", result.stdout)
    assert re.search(r"mine.py:bag +[\d.]+ \S?s +[\d.]+ \S?s +[\d.,]+x", result.stdout)
    stored = extra_infos()
    assert load_results("run.json")["limit"].tolist() == [extra["limit_seconds"] for extra in stored]
    assert [len(visit["limits"]) == visit["rounds"] for extra in stored for visit in extra["visits"]] == [True] * 2


def test_every_phase_gets_a_limit(cli, c_compiler):
    assert cli("run", *SMALL, "phase=forward,backward,step", "--limit", *QUICK).exit_code == 0
    assert (load_results("run.json")["limit"] > 0).tolist() == [True] * 3


def test_a_run_without_the_option_does_no_least_work(cli, monkeypatch):
    monkeypatch.setattr("bagbench.workflows.run.least_work_library", lambda: pytest.fail("it compiled"))
    assert "limit" not in cli("run", *SMALL, *QUICK).stdout.replace(str(Path.cwd()), "")
    assert "limit_seconds" not in extra_infos()[0] and "limit" not in load_results("run.json")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"CC": "", "PATH": "nowhere"}, "it needs a C compiler, and there is none"),
        ({"CC": "no-such-cc -O2"}, "CC names 'no-such-cc -O2', which is not there"),
        ({"CC": "false"}, "the C compiler false failed"),
    ],
)
def test_without_a_compiler_a_run_says_so_and_gives_its_times_but_no_limit(cli, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = cli("run", *SMALL, "--limit", *QUICK)
    assert result.exit_code == 0
    assert cause in " ".join(result.stderr.split()) and "multiple" not in result.stdout
    assert "limit_seconds" not in extra_infos()[0]
    frame = load_results("run.json")
    assert frame["median"][0] > 0 and frame["limit"].isna().all() and cause in frame["why_no_limit"][0]


def test_a_users_benchmark_has_no_limit_and_keeps_its_axis_of_that_name(cli, c_compiler):
    result = cli("run", "mine.py:summing", "--limit", *QUICK)
    assert result.exit_code == 0 and "No limit for 1 case: only a built-in operator" in result.stdout
    row = load_results("run.json").iloc[0]
    assert row.isna()["limit"] and 7 in row.filter(like="limit").tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="the simulated GPU needs Linux")
def test_a_gpu_gets_a_bandwidth_bound_by_that_name_and_needs_no_compiler(cli, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    shutil.copy(ROOT / "tests" / "support" / "simulated_gpu.py", site / "sitecustomize.py")
    (tmp_path / "mine.py").write_text(OWN_CODE + ON_A_GPU)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setattr("bagbench.engine.pool.WorkerPool.copy_bandwidth", lambda *_: None)
    result = cli("run", "mine.py:summing", "device=cuda", "--limit", *QUICK)
    assert result.exit_code == 0 and "compiler" not in result.output
    assert re.search(r"device +bandwidth bound +multiple", result.stdout)
    assert load_results("run.json")["limit"][0] == pytest.approx(3000 / 2e9)


def outcome_of(*replicates):
    return Outcome(bags(10)[0], "measured", replicates=list(replicates))


def test_a_change_of_the_machines_speed_between_a_case_and_one_turn_does_not_move_the_multiple():
    outcome = outcome_of(
        Replicate(0, [24.0] * 4, limits=[20.0] * 4),
        Replicate(1, [12.0] * 4, limits=[20.0] * 4),
        Replicate(2, [12.0] * 4, limits=[10.0] * 4),
    )
    assert outcome.median / outcome.limit == pytest.approx(1.2)


@given(st.lists(st.tuples(st.floats(1e-7, 10), st.floats(1e-7, 10)), min_size=1, max_size=12), st.floats(0.1, 100))
def test_the_limit_lies_among_the_least_works_times_and_ignores_the_kernels_speed(pairs, slowdown):
    samples, limits = zip(*pairs, strict=True)
    limit = outcome_of(Replicate(0, list(samples), limits=limits)).limit
    assert min(limits) * 0.999999 <= limit <= max(limits) * 1.000001
    slower = [slowdown * sample for sample in samples]
    assert outcome_of(Replicate(0, slower, limits=limits)).limit == pytest.approx(limit)


def stored_with_multiples(multiples):
    """A case with r rows takes r times 100 µs."""
    run = simulated_run(bags(*multiples), 0, lambda case: case["rows"], noise=0, pairing="steady")
    run.pairing = None
    write_run(with_multiples(run, lambda case: multiples[case["rows"]]), Path("run.json"))


def test_reports_name_the_most_time_to_gain_and_not_the_largest_multiple(cli):
    stored_with_multiples({1: 50, 10: 2, 100: 1.25, 20: 0.5})
    assert cli("report", "run.json", "--markdown=report.md").exit_code == 0
    text = Path("report.md").read_text()
    table = text.partition("Most time to gain")[2].partition("limit:")[0]
    assert re.findall(r"([\d.]+x) \| ([\d.]+ \Ss)", table) == [
        ("1.25x", "2.00 ms"),
        ("2.00x", "500 µs"),
        ("50.0x", "98.0 µs"),
    ]
    assert re.search(r"rows:20-\S+ took 0.50x of its limit, which is therefore no bound", text)
    assert "copy" not in text


def test_a_report_gives_every_cases_multiple_the_largest_first(cli):
    stored_with_multiples({1: 2, 10: 4})
    table = cli("report", "run.json").stdout.partition("Each case against its limit")[2]
    assert re.findall(r"(\S+ µs) +(\S+x) +\S+-rows:(\d+)-", table) == [
        ("250 µs", "4.00x", "10"),
        ("50.0 µs", "2.00x", "1"),
    ]


def test_by_sets_the_multiples_side_by_side(cli):
    stored_with_multiples({1: 4, 10: 2})
    assert re.search(r"4.00x of 25.0 µs[ |]+2.00x of 500 µs", cli("report", "run.json", "--by=rows").stdout)


def test_limits_that_do_not_match_the_samples_are_refused(cli):
    stored_with_multiples({1: 4})
    stored = json.loads(Path("run.json").read_text())
    stored["benchmarks"][0]["extra_info"]["visits"][0]["limits"].pop()
    Path("run.json").write_text(json.dumps(stored))
    result = cli("report", "run.json")
    assert result.exit_code == 2 and "4 samples in a process, but 3 limits" in " ".join(result.stderr.split())
