import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.helpers import bags, change_environment, simulated_night, small_bags, write_history

from bagbench.engine.pool import UnusableBuild
from bagbench.formats.writer import default_name, write_run
from bagbench.judge.comparison import Comparison

CASES = bags(10, 20, 30)
ACCEPT = '[[accept]]\ncases = "rows:20-"\nreason = "known"\n'
SIDES = "--base", sys.executable, "--new", sys.executable


def slower(factor):
    return lambda case: factor if case["rows"] == 20 else 1.0


@pytest.fixture
def gate(cli, tmp_path):
    """One case has been 30% slower since night 12. Returns the exit status, and that case's verdict."""
    write_history(tmp_path / "history", CASES, 16, lambda case, night: slower(1.3 if night >= 12 else 1)(case))

    def run(*words, tonight=None, accepted=None, **options):
        write_run(tonight or simulated_night(CASES, 16, slower(1.3)), tmp_path / "tonight.json")
        (tmp_path / "accepted.toml").write_text(accepted or "")
        run.result = cli(
            "gate",
            "tonight.json",
            "--history",
            "history",
            "--accepted",
            "accepted.toml",
            "--json",
            "v.json",
            *words,
            **options,
        )
        cases = json.loads(Path("v.json").read_text())["cases"] if Path("v.json").exists() else []
        return run.result.exit_code, next((case["verdict"] for case in cases if case["case"]["rows"] == 20), None)

    return run


def test_a_regression_still_fails_when_last_night_had_it_too(gate):
    assert gate("--junit", "junit.xml") == (1, "slower")
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "since 2.15.0.dev20260113" in suite.find("testcase/failure").get("message")


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        ('up_to = "35%"', (0, "accepted")),
        ('up_to = "35%"\nbuild = "2.15.0.dev20260113"', (0, "accepted")),
        ('up_to = "10%"', (1, "slower")),
        ('up_to = "35%"\nbuild = "2.14.0"', (1, "slower")),
        ('up_to = "35%"\nbuild = "2.15.0.dev20270113"', (1, "slower")),
        ("failing = true", (1, "slower")),
    ],
)
def test_an_accepted_change_stops_failing_but_covers_no_other(gate, entry, outcome):
    assert gate(accepted=ACCEPT + entry) == outcome


def test_a_further_step_outgrows_its_acceptance(gate):
    assert gate(tonight=simulated_night(CASES, 16, slower(1.8)), accepted=ACCEPT + 'up_to = "35%"') == (1, "slower")


@pytest.mark.parametrize(("night", "verdict"), [(12, "accepted"), (5, "slower"), (99, "slower")])
def test_a_source_build_in_an_entry_is_placed_by_its_run(gate, tmp_path, night, verdict):
    def name(night):
        return f"2.15.0a0+git{night:07x}"

    runs = [simulated_night(CASES, n, slower(1.3 if n >= 12 else 1)) for n in range(17)]
    for number, run in enumerate(runs):
        write_run(change_environment(run, torch=name(number)), tmp_path / "history" / f"{number}.json")
    assert gate(tonight=runs[-1], accepted=f'{ACCEPT}up_to = "35%"\nbuild = "{name(night)}"')[1] == verdict
    assert ("is not known to be" in gate.result.stderr) == (night == 99)


def test_where_stands_in_place_of_cases_or_narrows_them(gate):
    entry = '[[accept]]\nreason = "known"\nup_to = "35%"\n'
    assert gate(accepted=entry + 'where = "rows=20 sparse=false"') == (0, "accepted")
    assert gate(accepted=entry + 'where = "rows=2"') == (1, "slower")
    assert gate(accepted=entry + 'where = "rows=20"\ncases = "backward"') == (1, "slower")


def test_an_idle_entry_is_named_though_another_has_its_reason(gate):
    assert gate(accepted=f'{ACCEPT}up_to = "35%"\n{ACCEPT}failing = true') == (0, "accepted")
    assert [f"[[accept]] {number} accepted nothing" in gate.result.stderr for number in (1, 2)] == [False, True]


@pytest.mark.parametrize(("up_to", "outcome"), [("20%", (3, "inconclusive")), ("200%", (0, "accepted"))])
def test_an_undecided_case_is_accepted_only_by_its_ratio(gate, up_to, outcome):
    write_run(simulated_night(CASES, 0, processes=1, pairing="x"), Path("stable.json"))
    tonight = change_environment(simulated_night(CASES, 16, slower(2), processes=1, pairing="y"), cpu="New CPU")
    assert gate("--stable", "stable.json", tonight=tonight, accepted=f'{ACCEPT}up_to = "{up_to}"') == outcome


def without_time(night, status):
    run = simulated_night(CASES, night)
    run.outcomes[CASES[1].id].give_up(status, "planted")
    return run


@pytest.mark.parametrize("status", ["failed", "unsupported"])
@pytest.mark.parametrize(
    ("entry", "is_accepted"),
    [
        ("failing = true", True),
        ('failing = true\nbuild = "2.15.0.dev20260117"', True),
        ('failing = true\nbuild = "2.15.0.dev20260110"', False),
        ('failing = true\nbuild = "2.15.0.dev20270117"', False),
        ('up_to = "900%"', False),
    ],
)
def test_a_case_that_stopped_running_fails_unless_it_is_known_to(gate, status, entry, is_accepted):
    """It last ran in the build of 16 January, which stays its baseline on later nights."""
    for night in (16, 17):
        outcome = gate("--keep", tonight=without_time(night, status), accepted=ACCEPT + entry)
        assert outcome == ((0, "accepted") if is_accepted else (1, status))


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("unsupported", (1, "unsupported")), ("skipped", (3, "unsupported")), ("pending", (3, "inconclusive"))],
)
def test_a_lost_case_counts_every_night_within_the_window(gate, status, outcome):
    for night in (16, 17, 18):
        assert gate("--keep", "--window", 3, tonight=without_time(night, status)) == outcome
    if status != "pending":
        assert gate("--window", 3, tonight=without_time(19, status)) == (0, "unsupported")


def test_a_run_that_lacks_shards_has_no_answer_on_any_night(gate):
    for night in (16, 17):
        assert gate("--keep", tonight=replace(simulated_night(CASES[:1], night), partial=True)) == (3, "inconclusive")
    assert gate(tonight=simulated_night(CASES[:1], 18)) == (0, "removed")


def test_other_inputs_do_not_hide_a_large_slowdown(gate):
    tonight = simulated_night(CASES, 16, slower(4))
    tonight.outcomes[CASES[1].id].digest = "other"
    assert gate(tonight=tonight) == (3, "inconclusive")


def test_an_intermittent_slowdown_is_called_one(gate, tmp_path):
    write_history(tmp_path / "history", CASES, 16)
    tonight = simulated_night(CASES, 16, processes=12)
    for replicate in tonight.outcomes[CASES[1].id].replicates:
        replicate.samples[0] *= 10
    assert gate(tonight=tonight) == (1, "slower")
    assert "Slower (1): the slowdown is intermittent" in gate.result.stdout


def test_strict_does_not_pass_a_noisy_night(gate, tmp_path):
    write_history(tmp_path / "history", CASES, 16)
    tonight = simulated_night(CASES, 16, noise=0.1)
    assert [gate(*words, tonight=tonight) for words in ([], ["--strict"])] == [(0, "inconclusive"), (3, "inconclusive")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[accept]]\ncases = "a"\nup_to = "5%"', "has no reason"),
        ('[[accept]]\nreason = "known"\nup_to = "5%"', "has no cases. Add where"),
        (ACCEPT + 'where = "rws=20"', "Did you mean 'rows'?"),
        (ACCEPT, "accepts nothing"),
        (ACCEPT + 'upto = "5%"', "accepted.toml:4: [[accept]] 1, upto: no such key. Did you mean 'up_to'?"),
        (ACCEPT + "up_to = 20", "Give a percentage"),
        (ACCEPT + 'up_to = "5%"\nbuild = "yesterday"', "not a torch version"),
        ("[accept]", "double brackets"),
    ],
)
def test_a_bad_file_of_accepted_changes(gate, text, message):
    assert gate(accepted=text) == (2, None)
    assert message in gate.result.stderr


@pytest.fixture
def side_by_side(monkeypatch):
    """Sets what the confirmation finds: a slowdown, or an error to raise."""

    def plant(slowdown_or_error, **options):
        def measure_pair(sweep, sides, settings, thresholds, *_):
            assert [case["rows"] for case in sweep.cases] == [20]
            if isinstance(slowdown_or_error, Exception):
                raise slowdown_or_error
            runs = (
                simulated_night(sweep.cases, n, slower(f), pairing="p", **options)
                for n, f in ((0, 1), (16, slowdown_or_error))
            )
            return Comparison(*runs, thresholds)

        monkeypatch.setattr("bagbench.workflows.gate.measure_pair", measure_pair)

    return plant


@pytest.mark.parametrize(
    ("paired", "options", "outcome", "words"),
    [
        (1.3, {}, (1, "slower"), "1 suspect measured again"),
        (1.0, {}, (0, "same"), "Not confirmed side by side"),
        (1.0, {"noise": 0.2}, (1, "slower"), "did not decide it"),
        (3.0, {"processes": 1}, (1, "slower"), "did not decide it"),
    ],
)
def test_only_suspects_are_measured_again_and_only_evidence_clears_them(
    gate, side_by_side, paired, options, outcome, words
):
    side_by_side(paired, **options)
    assert gate(*SIDES) == outcome
    assert words in gate.result.output
    assert ("Not confirmed" in gate.result.output) == (outcome[0] == 0)


@pytest.mark.parametrize("error", [UnusableBuild("Installing failed"), ZeroDivisionError("a bug")])
def test_a_confirmation_that_breaks_leaves_the_verdict_standing(gate, side_by_side, error):
    side_by_side(error)
    assert gate(*SIDES, may_break=True) == (1, "slower")
    assert gate.result.stdout.startswith("Regression: 1 slower") and str(error) in gate.result.stderr


def test_an_entry_that_has_lapsed_does_not_come_back_against_the_stable_build(gate, side_by_side):
    side_by_side(1.3)
    assert gate(*SIDES, accepted=ACCEPT + 'up_to = "35%"\nbuild = "2.15.0.dev20260105"') == (1, "slower")


@pytest.mark.parametrize(("entry", "outcome"), [("failing = true", (1, "slower")), ('up_to = "35%"', (2, "accepted"))])
@pytest.mark.parametrize("words", [["--html", "tonight.json/page.html"], ["--keep"]], ids=["page", "history"])
def test_the_verdict_comes_before_a_file_that_cannot_be_written(gate, words, entry, outcome):
    tonight = simulated_night(CASES, 16, slower(1.3))
    Path("history", default_name(tonight)).mkdir()  # Permissions would not stop root.
    assert gate(*words, tonight=tonight, accepted=ACCEPT + entry) == outcome
    assert f": 1 {outcome[1]}, 2 same" in gate.result.stdout.splitlines()[0]
    assert "cannot be written" in gate.result.output.splitlines()[-1]


@pytest.mark.parametrize("name", ["tonight.json", "accepted.toml", "history/3.json", "sweep.toml"])
def test_an_output_that_would_replace_an_input_is_refused_before_measuring(gate, monkeypatch, write_sweep, name):
    monkeypatch.setattr("bagbench.workflows.gate.measure_pair", lambda *_: pytest.fail("it measured"))
    tonight = replace(simulated_night(CASES, 16, slower(1.3)), source=write_sweep(small_bags(10)))
    assert gate(*SIDES, "--markdown", name, tonight=tonight) == (2, None)
    assert "is also an input" in gate.result.stderr


def test_a_new_machine_has_no_past_and_cannot_go_green(gate, tmp_path):
    tonight = simulated_night(CASES, 16)
    change_environment(tonight, cpu="New CPU")
    for _ in range(2):
        assert gate("--keep", tonight=tonight) == (2, "added")
    assert len(list((tmp_path / "history").iterdir())) == 17
