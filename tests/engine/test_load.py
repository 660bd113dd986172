"""Time without a core counts for no side, and a machine that is too busy gives no green exit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import bags, simulated_night

from bagbench import load_results
from bagbench.formats.reader import read_run
from bagbench.formats.writer import write_run
from bagbench.stats.load import Load, doubt_from_load

BENCHMARKS = """
import threading, time, bagbench

def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def on_a_thread():
    helper = threading.Thread(target=burn, args=(0.02,))
    helper.start()
    helper.join()

@bagbench.benchmark(how="burns")
def work(case):
    return {
        "burns": lambda: burn(0.02),
        "sleeps": lambda: (time.sleep(0.01), burn(0.01)),
        "delegates": on_a_thread,
    }[case["how"]]
"""


@pytest.fixture
def crowded_core(monkeypatch):
    """Two busy loops share the core that the workers get."""
    core = max(os.sched_getaffinity(0))
    monkeypatch.setattr("bagbench.engine.host.ranked_cores", lambda: [core])
    loop = f"import os\nos.sched_setaffinity(0, [{core}])\nwhile os.getppid() == {os.getpid()}: pass"
    loops = [subprocess.Popen([sys.executable, "-c", loop]) for _ in range(2)]
    yield
    for process in loops:
        process.kill()
        process.wait()


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="Only Linux tells how long a thread waited.")
def test_waiting_for_the_core_is_taken_off_and_sleep_and_other_threads_are_not(cli, request):
    """Each call owns 20 ms by its own clocks, and takes about three times as long beside the loops."""
    Path("mine.py").write_text(BENCHMARKS)
    request.getfixturevalue("crowded_core")
    result = cli(
        "run", "mine.py:work", "how=burns,sleeps,delegates", "--processes=1", "--out=run.json", "--min-rounds=5"
    )
    burns, sleeps, delegates = load_results("run.json")["median"]
    assert (0.02 <= burns < 0.025, 0.02 <= sleeps < 0.035, delegates >= 0.02) == (True, True, True)
    assert "The machine was too busy" in result.stdout
    replicate = next(iter(read_run(Path("run.json")).outcomes.values())).replicates[0]
    assert replicate.taken_off == replicate.preempted > 0.4


def test_equal_waits_that_were_taken_off_add_no_doubt_and_those_left_in_do():
    assert doubt_from_load(Load(0.8, 0.8), Load(0.8, 0.8)) == 0
    assert 0.1 < doubt_from_load(Load(0.0, 0.0), Load(0.8, 0.8)) < 0.25
    assert doubt_from_load(Load(0.8, 0.0), Load(0.8, 0.0)) > 0.5


def write_nights(slowdown, preempted, taken_off, pairing=None):
    for night, name in enumerate(["history/base.json", "new.json"]):
        run = simulated_night(bags(10), night, lambda case, night=night: slowdown**night, pairing=pairing)
        for replicate in run.having("measured")[0].replicates * night:
            replicate.preempted = preempted
            replicate.taken_off = taken_off
        write_run(run, Path(name))


@pytest.mark.parametrize(
    ("slowdown", "taken_off", "verdict", "status"),
    [
        (1.35, 0.0, "inconclusive", 3),
        (1.0, 0.0, "inconclusive", 3),
        (1.0, 0.6, "inconclusive", 3),
        (30, 0.6, "slower", 1),
    ],
)
@pytest.mark.parametrize("how", ["paired", "stored", "gate"])
def test_a_verdict_that_load_could_have_changed_exits_3(cli, how, slowdown, taken_off, verdict, status):
    write_nights(slowdown, 0.6, taken_off, pairing="one" if how == "paired" else None)
    words = ["gate", "new.json", "--history=history"] if how == "gate" else ["compare", "history/base.json", "new.json"]
    result = cli(*words, "--json=verdicts.json")
    (case,) = json.loads(Path("verdicts.json").read_text())["cases"]
    assert (case["verdict"], result.exit_code) == (verdict, status)
    assert (case["reason"] == "busy") == (status == 3)
    assert "Warning: The machine was too busy" in result.output
