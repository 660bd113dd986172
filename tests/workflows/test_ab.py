import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch
from support import forking
from support.helpers import DATA, change_environment, planted, planted_build, simulated_night, small_bags, wait_for

from bagbench.engine.engine import started
from bagbench.engine.hold import Hold
from bagbench.engine.host import describe_machine
from bagbench.engine.plan import Plan
from bagbench.engine.protocol import TakeSamples
from bagbench.engine.stopping import FixedPasses
from bagbench.formats.writer import write_run
from bagbench.model.case import Case
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.sweeps.files import load_sweep

SLOWER_AND_BROKEN = """
assert "FROM_PARENT" not in "".join(sys.path)
if rows == 11: time.sleep(0.001)
if rows == 13: return real() + 1
sys.calls = getattr(sys, "calls", 0) + 1
if rows == 12 and sys.calls % 400 == 0: time.sleep(0.1)
"""


def test_ab_finds_what_was_planted_and_compare_agrees_later(cli, write_sweep, tmp_path, monkeypatch):
    """Real workers show that each fault reaches its own case, and that the stored runs give the same document.

    The wide threshold keeps the machine's noise out of it. tests/stats holds the verdicts at 5%.
    """
    monkeypatch.setenv("PYTHONPATH", planted(tmp_path / "FROM_PARENT", "os._exit(3)")["PYTHONPATH"])
    new_path = planted(tmp_path / "site", SLOWER_AND_BROKEN)["PYTHONPATH"]
    sides = "--base", sys.prefix, "--new", sys.executable, "--new-env", f"PYTHONPATH={new_path}"
    sweep = write_sweep(small_bags([10, 11, 12, 13]))
    result = cli("ab", *sides, "--sweep", sweep, "--threshold", "100%", "--budget", "4s", "--json", "ab.json")
    document = json.loads(Path("ab.json").read_text())
    assert [case["verdict"] for case in document["cases"]] == ["same", "slower", "slower", "failed"]
    assert ["intermittent" in case["note"] for case in document["cases"]] == [False, False, True, False]
    sleeper = document["cases"][1]
    assert sleeper["new_seconds"] > 0.0005 > sleeper["base_seconds"]
    assert (result.exit_code, document["paired"]) == (1, True)
    assert all(2 <= case["processes"] <= 12 for case in document["cases"][:2])
    cli("compare", document["base"]["path"], document["new"]["path"], "--threshold", "100%", "--json", "later.json")
    assert json.loads(Path("later.json").read_text()) == document
    assert not forking.running()
    assert not [child for child in psutil.Process().children() if "boot.py" in " ".join(child.cmdline())]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are paused only on Linux")
def test_sides_alternate_fairly_and_the_idle_one_is_stopped(monkeypatch):
    case = Case({"op": "embedding", "rows": 100, "lookups": 8})
    order = []
    settings = Settings(processes=1, min_rounds=64, max_time=0)
    ask = Hold.ask

    def watched(hold, subject, request):
        reply = ask(hold, subject, request)
        if isinstance(request, TakeSamples):
            order.append(subject.pool.variant.name)
            (idle,) = (other.worker._process.pid for other in hold.live if other is not subject)
            wait_for(lambda: psutil.Process(idle).status() == psutil.STATUS_STOPPED)
        return reply

    monkeypatch.setattr(Hold, "ask", watched)
    with started(Plan(Sweep("one", (case,)), [Variant("a"), Variant("b")], settings)) as engine:
        engine.measure(FixedPasses(settings), lambda progress: None)
    assert Counter(zip(order[::2], order[1::2], strict=True)) == {("a", "b"): 32, ("b", "a"): 32}
    assert 1 <= sum(first == second for first, second in itertools.pairwise(order)) <= 7  # only where the lead changes


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--new", "/no/such/python"], "does not exist"),
        (["--new", "."], "no bin/python"),
        (["--new", __file__], "cannot run a worker"),
        (["--new", sys.executable, "--new-env", "OMP"], "NAME=VALUE"),
        (["--new", sys.executable, "--budget", "soon"], "not a duration"),
    ],
)
def test_bad_calls(cli, words, message):
    result = cli("ab", "--sweep", "smoke", "--base", sys.executable, *words)
    assert (result.exit_code, message in result.stderr) == (2, True)


THREE = DATA / "failing" / "three.toml"


def test_a_sleeping_case_on_a_slow_import_is_confirmed_and_starves_nobody(cli, tmp_path):
    """The budget is less than one import, and less than one turn of the sleeping case.

    The test is about sharing out that budget, so its wide threshold lets a few noisy turns decide each case.
    """
    new = planted_build(tmp_path / "new", 'if options["mode"] == "max": time.sleep(0.05)')
    cases, machine = load_sweep(str(THREE)).cases, describe_machine()
    for night, slowdown in enumerate([1.0, 30.0]):
        run = simulated_night(cases, night, lambda case, slowdown=slowdown: slowdown)
        write_run(
            change_environment(run, torch=torch.__version__, cpu=machine["cpu"], cores=machine["cores"]),
            tmp_path / "history" / f"{night}.json",
        )
    words = "--base", sys.executable, "--new", new, "--budget", "40ms", "--threshold", "900%", "--json", "gate.json"
    result = cli("gate", "history/1.json", "--history", "history", *words)
    verdicts = json.loads(Path("gate.json").read_text())["cases"]
    assert [case["verdict"] for case in verdicts] == ["same", "same", "slower"]
    assert all(2 <= case["processes"] <= 5 for case in verdicts)
    assert (result.exit_code, verdicts[2]["note"]) == (1, "")
