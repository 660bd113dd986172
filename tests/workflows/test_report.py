import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.helpers import DATA, bags, change_environment, simulated_night, simulated_run, write_history

from bagbench.formats.writer import default_name, write_run
from bagbench.judge.bandwidth import bandwidth_of
from bagbench.judge.environments import differing_facts
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.render.outline import CodeBlock, Grid, to_markdown

CASES = bags(10, 20, 30)


def step_on_night_12(case, night):
    return 1.3 if case["rows"] == 20 and night >= 12 else 1.0


def test_a_history_names_the_build_and_the_command(cli, tmp_path):
    write_history(tmp_path / "runs", CASES, 20, step_on_night_12)
    (tmp_path / "runs" / "broken.json").write_text('{"bagbench": {"for')
    result = cli("report", "runs", "--markdown", "summary.md")
    summary = Path("summary.md").read_text()
    assert (result.exit_code, "broken.json: is truncated" in result.stderr) == (0, True)
    assert summary.startswith("## Regression: 1 slower, 2 same")
    assert re.search(r"rows:20-.*\| 2\.15\.0\.dev20260113\+cpu \(2026-01-13\)", summary)
    assert re.search(r"bagbench ab --base \S+20260112\+cpu .*--new \S+20260113\+cpu .*-k \S+rows:20-", summary)


@pytest.mark.parametrize(
    "change", [lambda run: change_environment(run, cpu="Slow CPU"), lambda run: run.settings.update(allocator="system")]
)
def test_unlike_machines_never_share_a_series(cli, tmp_path, change):
    write_history(tmp_path, CASES, 10)
    for night in range(10, 15):
        run = simulated_night(CASES, night, lambda case: 2.0)
        change(run)
        write_run(run, tmp_path / f"{night}.json")
    report = cli("report", ".").stdout
    assert report.startswith("No regression")
    assert "Change points" not in report
    assert "5 runs: No regression" in report and "10 runs: No regression" in report


def test_a_slow_machine_and_a_new_numpy_are_no_change(cli, tmp_path):
    for night in range(30):
        run = simulated_night(CASES, night, machine=1.8 if night >= 25 else 1.0)
        for replicate in (
            replicate for outcome in run.outcomes.values() for replicate in outcome.replicates if night < 10
        ):
            change_environment(run, numpy="1")
            replicate.yardsticks["gathers"] *= 3
        write_run(run, tmp_path / f"{night}.json")
    report = cli("report", ".").stdout
    assert re.search(r"\b29 earlier runs", report) and re.search(r"numpy\s+1\s+2\n", report)
    assert "Change points" not in report
    assert not re.search("slower|faster", report.splitlines()[0])
    # The times as measured did rise by half, so it is the correction that holds the change near zero.
    changes = re.findall(r"([-+][\d.]+)%\s+[-+][\d.]+% to ", report)
    assert len(changes) == 3 and all(abs(float(change)) < 15 for change in changes)


def test_versions_stand_in_version_order(cli, tmp_path):
    ordered = ["2.4.1", "2.9.1", "2.10.0.dev20251001+cu128", "2.10.0a0+git1a2b3c", "2.10.0+cpu"]
    for night, place in enumerate([4, 1, 3, 0, 2]):
        run = simulated_night(CASES, night)
        change_environment(run, torch=ordered[place])
        write_run(run, tmp_path / f"{night}.json")
    assert re.search(r"\s+".join([*map(re.escape, ordered), "case"]), cli("report", ".").stdout)


def test_two_runs_and_their_verdict_file_give_the_same_report(cli, tmp_path):
    write_run(simulated_night(CASES, 0), tmp_path / "base.json")
    write_run(simulated_night(CASES, 12, lambda case: step_on_night_12(case, 12)), tmp_path / "new.json")
    cli("compare", "base.json", "new.json", "--json", "verdicts.json")
    reports = [cli("report", *paths).stdout for paths in (["base.json", "new.json"], ["verdicts.json"])]
    (tmp_path / "base.json").unlink()
    reports.append(cli("report", "verdicts.json", "--html", "page.html").stdout)
    assert len({report.splitlines()[0] for report in reports}) == 1
    assert reports[0].startswith("Regression: 1 slower")
    assert ["bagbench ab --base" in report for report in reports] == [True, True, False]


def test_a_pair_among_other_runs_keeps_its_paired_verdicts(cli, tmp_path):
    write_history(tmp_path, CASES, 3)
    for night, side in enumerate(("base", "new"), -2):
        run = simulated_night(CASES, 10 + night, lambda case, side=side: 1.08 if side == "new" else 1, pairing="p")
        write_run(replace(run, side=side, started="2025-01-01"), tmp_path / f"{side}.json")
    assert "paired: True, 2 runs: Regression: 3 slower" in cli("report", ".").stdout


def test_one_run(cli):
    assert cli("report", DATA / "format-1.json").stdout.startswith(
        "One run, with nothing to compare it to: 12 measured"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["."], "holds no stored run"),
        (["gone.json"], "cannot be read"),
        ([".", "--html", "a", "--markdown", "a"], "same file"),
    ],
)
def test_bad_calls(cli, words, message):
    result = cli("report", *words)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_markdown_fits_a_comment_and_code_cannot_escape_its_fence():
    text = to_markdown([CodeBlock("run", "```\n# loose"), Grid("big", ["case"], [], [["µ" * 50]] * 5000)], 65_000)
    assert 64_000 < len(text.encode()) < 65_536
    assert "````\n```\n# loose\n````" in text
    assert text.endswith("µ |\n\n</details>\n\nCut short here, to fit a comment.\n")


def test_runs_that_start_together_get_their_own_names():
    first, second = (replace(simulated_run(CASES, 0), started="2026-01-01T00:00:00") for _ in range(2))
    assert default_name(first) != default_name(second)


@pytest.mark.parametrize(
    ("shape", "seconds", "moved", "bound"),
    [
        ({"rows": 1000, "bags": 4, "bag_size": 4}, 10e-6, 5e3, "dispatch"),
        ({"rows": 10_000}, 100e-6, 2.8e6, "cache"),
        ({"rows": 10_000, "mode": "max"}, 2e-3, 2.8e6, "cache"),
        ({"rows": 2_000_000}, 500e-6, 2.8e6, "memory"),
        ({"rows": 2_000_000, "batches": 1}, 100e-6, 2.8e6, "cache"),
        ({"rows": 500_000, "phase": "backward"}, 20e-3, 130e6, "memory"),
    ],
)
def test_what_bounds_a_case(shape, seconds, moved, bound):
    machine = {"copy_bandwidth": [{"device": "cpu", "threads": 1, "gb_per_second": 10, "cache_bytes": 32e6}]}
    case = Case({"op": "embedding_bag", **shape})
    assert bandwidth_of(case, seconds, moved, Environment.from_json(machine))[1:] == (
        pytest.approx(moved / seconds / 1e10),
        bound,
    )
    assert bandwidth_of(case, seconds, moved, Environment()) is None


def test_builds_differ_in_compiler_and_flags_but_not_in_paths():
    base = json.loads((DATA / "format-1.json").read_text())["bagbench"]["environment"]
    config = re.sub(r"GCC \S+", "GCC 99.1", base["torch_config"]).replace("CXX_FLAGS=", "CXX_FLAGS=-I/some/where -O9 ")
    found = {
        name: new
        for name, _, new in differing_facts(*map(Environment.from_json, [base, {**base, "torch_config": config}]))
    }
    assert found == {"compiler": "GCC 99.1", "compiler flags of one side only": "-O9"}
