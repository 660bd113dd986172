"""`bagbench hunt` with real workers, in spaces small enough to be searched to the end.

A planted slowdown is a sleep of a hundred calls' length, and the threshold is 5x, so that noise decides nothing.
"""

import json
import re
import shlex
import textwrap
from pathlib import Path

import pytest
from support.helpers import planted
from support.own_code import holding_all_but, kernel

import bagbench
from bagbench.search.leads import LeadSearch
from bagbench.sweeps.files import load_sweep

OPTIONS = ("--threshold=5x", "--budget=5m", "--json=findings.json")


def document():
    return json.loads(Path("findings.json").read_text())


def conditions():
    return {finding["condition"]: finding["kind"] for finding in document()["findings"]}


def test_a_slowdown_a_crash_and_a_wrong_result_of_the_new_build_are_reported(cli, tmp_path):
    body = """
        if options["mode"] == "sum" and ids.dtype == torch.int32: time.sleep(0.002)
        if options["mode"] == "max" and ids.dtype == torch.int32: ctypes.string_at(0)
        if options["mode"] == "mean" and ids.dtype == torch.int32: return real() * 2
    """
    site = planted(tmp_path / "site", body)["PYTHONPATH"]
    outputs = "--markdown=draft.md", "--html=page.html", "--out=findings.toml"
    words = holding_all_but("mode", "index_dtype")
    result = cli("hunt", "embedding_bag", *words, f"--new-env=PYTHONPATH={site}", *OPTIONS, *outputs)

    assert (result.exit_code, result.stdout.startswith("Regression: 2 findings")) == (1, True)
    assert conditions() == {
        "mode is mean or max, and index_dtype is int32": "failed",
        "mode is sum, and index_dtype is int32": "slower",
    }
    slower = document()["findings"][1]
    assert 5 < slower["low"] <= slower["ratio"] <= slower["high"]
    assert slower["id"] in [case.id for case in load_sweep("findings.toml").cases]
    assert "F.embedding_bag(" in Path("draft.md").read_text(encoding="utf-8")
    assert "<svg" in Path("page.html").read_text(encoding="utf-8")
    (command,) = re.findall(r"^ *bagbench (ab .*)$", result.stdout, re.MULTILINE)
    assert cli(*shlex.split(command)).stdout.startswith("Regression: 1 slower")


def test_a_kernels_report_has_a_condition_for_a_dispatcher(cli):
    body = """
        if options["mode"] == "max":
            raise NotImplementedError
        if options["mode"] == "mean":
            __import__("time").sleep(0.002)
        return real(ids, table, *rest, **options)
    """
    Path("mine.py").write_text(kernel(body))
    result = cli("hunt", "embedding_bag", *holding_all_but("mode"), "--new-set=impl=mine.py:mine", *OPTIONS)
    assert conditions() == {"mode is mean": "slower", "mode is max": "unsupported"}
    assert (result.exit_code, "the new side wins if" in result.stdout) == (1, True)


def test_a_cliff_of_a_users_benchmark_is_set_against_a_larger_case(cli):
    Path("mine.py").write_text(
        textwrap.dedent("""
            import time, bagbench
            @bagbench.benchmark(size=bagbench.Space(2, range(1, 7)))
            def nap(case):
                seconds = 0.005 if case["size"] == 5 else 0.00001
                return bagbench.Workload(lambda: time.sleep(seconds))
        """)
    )
    findings = bagbench.hunt("mine.py:nap", threshold="5x", threads=1)
    assert list(findings["kind"]) == ["cliff"]
    assert (findings["case"][0]["size"], findings["against"][0]["size"]) == (5, 6)
    assert any("No result was checked" in warning for warning in findings.attrs["warnings"])


def test_an_interruption_keeps_what_was_found_and_claims_nothing_more(cli, tmp_path, monkeypatch):
    step = LeadSearch.step

    def interrupted(search, deadline):
        if search.unconfirmed:
            raise KeyboardInterrupt
        return step(search, deadline)

    monkeypatch.setattr(LeadSearch, "step", interrupted)
    site = planted(tmp_path / "site", "if options['mode'] == 'mean': time.sleep(0.002)")["PYTHONPATH"]
    result = cli("hunt", "embedding_bag", *holding_all_but("mode"), f"--new-env=PYTHONPATH={site}", *OPTIONS)
    assert (result.exit_code, result.stdout.startswith("No answer"), conditions()) == (130, True, {})
    assert [suspect["condition"] for suspect in document()["suspects"]] == ["mode is mean"]


def test_a_hunt_that_tried_too_little_gives_no_green_exit(cli):
    result = cli("hunt", "embedding", "--budget=0.1s")
    assert (result.exit_code, "too few to say anything" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--base=python"], "--new is missing"),
        (["--build=python", "--new=python"], "not both"),
        (["--threshold=fast"], "--threshold"),
        (["embedding_bag", "dimm=3"], "dim"),
        (["embedding_bag", "--new-set=sparse"], "AXIS=VALUE"),
        (["--new-set=impl=mine.py:mine"], "Name the operator"),
        (["embedding_bag", "--out=a.json", "--json=a.json"], "the same file"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(cli, words, message):
    result = cli("hunt", *words)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
