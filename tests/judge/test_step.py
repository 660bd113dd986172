"""Verdicts on a model's step. Each table's forward takes 1 ms, its backward 2 ms, and its step 10 ms of the 100."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.helpers import simulated_night, simulated_run

from bagbench.formats.writer import write_run
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.overrides import with_overrides

TENTHS_OF_A_MILLISECOND = {"forward": 10, "backward": 20, "step": 100}
STEP = "step_seconds = 0.1\n"


def table(rows, keys=""):
    return f'[[sweep]]\nop = "embedding"\nrows = {rows}\nphase = ["forward", "backward", "step"]\n{keys}\n'


ITEMS = table(10, 'name = "items"')
USERS = table(20, 'name = "users"')


def times(**factors):
    return lambda case: TENTHS_OF_A_MILLISECOND[case["phase"]] * factors.get(case["phase"], 1)


@pytest.fixture
def compare(cli, write_sweep):
    """Return the result and the verdict file, for a new side whose phases are slower by these factors."""

    def run(text, *words, noise=0.002, **factors):
        sweep = load_sweep(write_sweep(text))
        for seed, (side, slowdown) in enumerate({"base": times(), "new": times(**factors)}.items()):
            stored = simulated_run(sweep.cases, seed, slowdown, noise=noise, pairing="one")
            stored.step = sweep.step
            write_run(stored, Path(f"{side}.json"))
        result = cli("compare", "base.json", "new.json", "--json", "v.json", *words)
        return result, json.loads(Path("v.json").read_text())

    return run


def test_a_slower_part_keeps_its_verdict_but_passes_if_the_whole_is_no_slower(compare):
    result, document = compare(STEP + ITEMS, "--junit", "j.xml", "--csv", "v.csv", forward=1.3)
    assert (result.exit_code, document["exit_status"]) == (0, 0)
    assert [case["verdict"] for case in document["cases"]] == ["slower", "same", "same"]
    assert result.stdout.startswith("No regression of the step: the step of 100 ms changes by")
    assert "Only its tables were measured" in " ".join(result.stdout.split())
    assert document["step"]["low_seconds"] < 0 < document["step"]["high_seconds"] < 0.0005
    assert ElementTree.parse("j.xml").find("testsuite").get("failures") == "0"
    assert document["cases"][0]["table_names"] == ["items"]
    assert Path("v.csv").read_text().splitlines()[1].endswith(",items")


@pytest.mark.parametrize(
    ("text", "milliseconds"),
    [
        pytest.param(ITEMS, 3, id="parts are not counted again"),
        pytest.param(table(10, "calls_per_step = 3"), 3 + 2 * (0.3 + 0.6), id="three calls and one update"),
        pytest.param(ITEMS + table(10, 'name = "equal"'), 6, id="equal tables both count"),
        pytest.param(table(10, "calls_per_step = 0.5"), 1.5, id="every second step"),
    ],
)
def test_the_effect_counts_each_piece_of_work_once(compare, text, milliseconds):
    result, document = compare(STEP + text, forward=1.3, backward=1.3, step=1.3)
    step = document["step"]
    assert (result.exit_code, step["base_seconds"]) == (1, 0.1)
    assert step["change_seconds"] == pytest.approx(milliseconds / 1000, rel=0.03)
    assert step["low_seconds"] < milliseconds / 1000 < step["high_seconds"]


@pytest.mark.parametrize(
    ("text", "threshold", "status", "label"),
    [
        (ITEMS, "2%", 1, "Regression"),
        (ITEMS, "3%", 3, "No answer"),
        (ITEMS, "4%", 0, "No regression of the step"),
        (ITEMS + USERS, "4%", 1, "Regression"),
    ],
)
def test_the_status_follows_what_the_slower_cases_cost_together(compare, text, threshold, status, label):
    result, _ = compare(STEP + text, "--step-threshold", threshold, step=1.3)
    assert result.exit_code == status
    assert result.stdout.startswith(f"{label}: the step of 100 ms")


@pytest.mark.parametrize("text", [table(10), ITEMS])
def test_without_step_seconds_any_slower_case_fails(compare, text):
    result, document = compare(text, "--step-threshold", "50%", forward=1.3)
    assert result.stdout.startswith("Regression: 1 slower, 2 same")
    assert result.exit_code == 1
    assert "step" not in document
    assert ("step" in json.loads(Path("new.json").read_text())["bagbench"]) == (text == ITEMS)


def test_a_slower_case_outside_the_model_still_fails(compare):
    result, _ = compare(STEP + ITEMS + table(20), forward=1.3)
    assert result.exit_code == 1
    assert "does not include 3 cases" in result.stderr


def test_a_verdict_file_keeps_its_threshold_and_the_report_of_a_run_its_shares(cli, compare):
    compare(STEP + ITEMS + USERS, "--step-threshold", "10%", step=1.3)
    assert cli("report", "v.json").stdout.startswith("No regression of the step")
    rows = [line.split() for line in cli("report", "base.json").stdout.splitlines()]
    assert ["users", "1", "10.0", "ms", "10.0%"] in rows
    assert ["all", "tables", "2", "20.0", "ms", "20.0%"] in rows


@pytest.mark.parametrize(("threshold", "status"), [("1%", 1), ("10%", 0)])
def test_the_gate_judges_the_step(cli, write_sweep, threshold, status):
    sweep = load_sweep(write_sweep(STEP + ITEMS))
    for night in range(9):
        is_tonight = night == 8
        stored = simulated_night(sweep.cases, night, times(step=1.5) if is_tonight else times())
        stored.step = sweep.step
        write_run(stored, Path("tonight.json" if is_tonight else f"history/{night}.json"))
    result = cli("gate", "tonight.json", "--history", "history", "--step-threshold", threshold)
    assert result.exit_code == status
    assert "the step of 100 ms changes by +" in result.stdout.splitlines()[0]


def test_a_side_with_other_values_keeps_the_names(write_sweep):
    sweep = with_overrides(load_sweep(write_sweep(STEP + ITEMS)), [], ["sparse=true"], None)
    for side in ("base", "new"):
        ids = [sweep.case_for(side, case).id for case in sweep.cases]
        assert sweep.step_for(side).names == {case_id: ["items"] for case_id in ids}
