import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support import referenced
from support.helpers import DATA, bags, change_environment, simulated_night, simulated_run, write_history

from bagbench.formats.writer import default_name, write_run
from bagbench.judge.environments import differing_facts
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
        if night < 10:
            change_environment(run, numpy="1")
            for outcome in run.outcomes.values():
                for replicate in outcome.replicates:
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


def test_one_run_names_its_machine_and_no_cause_of_a_cases_time(cli):
    report = cli("report", DATA / "release-ca00cb1" / "run.json").stdout
    assert re.match(r"One run on AMD EPYC, 2 cores: 4 measured", report)
    assert not re.search("bound by|dispatch|copy", report)


@pytest.mark.parametrize(
    ("factor", "end", "words", "conclusion"),
    [
        (1.25, 20, [], "Regression: 1 slower, 2 same. The slowdown is +2"),
        (1.25, 16, [], "No regression: 1 faster, 2 same\n"),
        (1.25, 20, ["--window", 10], "No regression: 3 same\n"),
        (0.75, 20, [], "No regression: 1 faster, 2 same\n"),
    ],
)
def test_a_change_stays_until_it_is_undone_or_old(cli, tmp_path, factor, end, words, conclusion):
    def slowdown(case, night):
        return factor if case["rows"] == 9 and 2 <= night < end else 1

    write_history(tmp_path / "runs", bags(9, 10, 11), 20, slowdown)
    assert cli("report", "runs", *words).stdout.startswith(conclusion)


def test_a_regression_on_a_changed_machine_has_a_short_headline_with_its_own_size(cli, tmp_path):
    nights = [referenced.night(number) for number in range(6)]
    nights.append(referenced.night(6, slowdown=referenced.slow(1.15), machine=1.4))
    referenced.stored(tmp_path / "runs", nights)
    result = cli("report", "runs")
    headline = result.stdout.splitlines()[0]
    assert len(headline) <= 120 and "since 2.15.0.dev20260107+cpu. The machine changed" in headline
    assert list(map(float, re.findall(r"([\d.]+)%", headline))) == pytest.approx([15], abs=3)
    assert re.search(r"own times moved by about \+[34]\d\.\d%, in all 20 cases", " ".join(result.stderr.split()))


def test_the_headline_names_a_regression_on_a_machine_that_did_not_run_last(cli, tmp_path):
    for night in range(10):
        slow = simulated_night(CASES, night, partial(step_on_night_12, night=night + 6))
        write_run(change_environment(slow, cpu="Slow Lake"), tmp_path / f"slow-{night}.json")
        write_run(change_environment(simulated_night(CASES, night + 1), cpu="Fine Lake"), tmp_path / f"{night}.json")
    assert re.match(r"Regression: 1 slower, 2 same\. .* That is on Slow Lake", cli("report", ".").stdout)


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


def test_builds_differ_in_compiler_and_flags_but_not_in_paths():
    base = json.loads((DATA / "format-1.json").read_text())["bagbench"]["environment"]
    config = re.sub(r"GCC \S+", "GCC 99.1", base["torch_config"]).replace("CXX_FLAGS=", "CXX_FLAGS=-I/some/where -O9 ")
    facts = {
        name: new
        for name, _, new in differing_facts(*map(Environment.from_json, [base, {**base, "torch_config": config}]))
    }
    assert facts == {"compiler": "GCC 99.1", "compiler flags of one side only": "-O9"}
