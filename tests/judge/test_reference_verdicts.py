import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.helpers import change_environment
from support.referenced import CASES, night, slow, stored

from bagbench.judge.comparison import Comparison
from bagbench.judge.history import History
from bagbench.judge.series import Series
from bagbench.judge.snapshots import whole_snapshot
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.verdict import Kind
from bagbench.render.verdict_sets import of_comparison
from bagbench.render.verdicts import conclusion

OLD, NEW = ("2.12.0",), ("2.13.0",)
FIRST = CASES[0].id


def compared(base, new):
    return of_comparison(Comparison(base, new, Thresholds()))


def history_of(runs, window=90):
    return History(Series(list(map(whole_snapshot, runs))), Thresholds(), window)


def alarms(verdicts):
    return {verdict.id: verdict.kind.value for verdict in verdicts if verdict.kind in (Kind.SLOWER, Kind.FASTER)}


@pytest.fixture
def gate(cli, tmp_path):
    def run(runs, *words):
        *_, tonight = stored(tmp_path / "history", runs)
        result = cli("gate", tonight, "--history", "history", "--json", "v.json", *words)
        result.cases = json.loads(Path("v.json").read_text())["cases"] if result.exit_code != 2 else []
        return result

    return run


@pytest.mark.parametrize("machine", [0.7, 1.0, 1.6])
def test_two_runs_are_judged_by_their_ratios_whatever_the_machine_did(machine):
    verdicts = compared(night(0), night(1, slowdown=slow(1.12), machine=machine))
    assert alarms(verdicts.records) == {FIRST: "slower"}
    assert verdicts.records[0].ratio == pytest.approx(1.12, abs=0.03)
    assert verdicts.records[0].new_seconds / verdicts.records[0].base_seconds == pytest.approx(1.12 * machine, rel=0.1)
    assert all(verdict.by_reference for verdict in verdicts.records) and "reference, torch 2.12.0" in verdicts.method
    assert ("The machine changed" in conclusion(verdicts)) == (machine != 1)


def test_a_slowdown_of_every_case_is_the_builds_and_no_warning_excuses_it():
    verdicts = compared(night(0), night(1, slowdown=slow(1.2, CASES)))
    assert (len(alarms(verdicts.records)), verdicts.warnings, verdicts.remarks) == (len(CASES), [], [])


def test_the_stated_rates_hold_for_two_runs():
    runs = [night(number, machine=1 + number % 3 / 4) for number in range(80)]
    trials = [compared(*pair).records for pair in zip(runs[::2], runs[1::2], strict=True)]
    assert sum(bool(alarms(verdicts)) for verdicts in trials) <= 2
    covered = sum(verdict.low < 1 < verdict.high for verdicts in trials for verdict in verdicts)
    assert covered >= 0.95 * len(trials) * len(CASES)


@pytest.mark.parametrize("field", ["torch", "torch_commit", "torch_libraries", "python", "cuda"])
def test_another_build_in_the_same_place_is_another_reference(field):
    base, new = night(0), night(1)
    change_environment(new.references[0], build=base.references[0].environment.build, **{field: "9.9"})
    verdicts = compared(base, new)
    assert not any(verdict.by_reference for verdict in verdicts.records)
    assert any("share no reference" in warning for warning in verdicts.warnings)


def test_a_variable_that_slows_both_builds_does_not_cancel():
    new = change_environment(night(1, machine=2), variables={"OMP_NUM_THREADS": "64"})
    assert set(alarms(compared(night(0), new).records).values()) == {"slower"}


def test_an_edit_that_slows_a_users_kernel_in_both_builds_does_not_cancel():
    runs = [night(number, machine=1 + (number > 2)) for number in range(6)]
    for number, run in enumerate(runs):
        run.outcomes[FIRST].code = {"mine.py:f": "edited" if number > 2 else "first"}
    assert alarms(compared(runs[2], runs[3]).records) == alarms(history_of(runs).verdicts) == {FIRST: "slower"}


def test_a_case_that_the_reference_lacks_is_judged_by_its_times():
    runs = [night(number, slowdown=slow(1 + (number == 3))) for number in range(4)]
    for run in runs:
        run.references[0].outcomes[FIRST].give_up("unsupported", "no such dtype")
    pair, history = compared(*runs[2:]), history_of(runs)
    for verdicts, warnings in ((pair.records, pair.warnings), (history.verdicts, history.warnings())):
        assert alarms(verdicts) == {FIRST: "slower"}
        assert [verdict.id for verdict in verdicts if not verdict.by_reference] == [FIRST]
        assert "The reference, torch 2.12.0, has no time for 1 case: no such dtype" in warnings


def test_wall_time_is_set_against_the_references_wall_time():
    cases = [Case({**case, "device": "cuda"}) for case in CASES[:3]]
    runs = [night(number, cases=cases) for number in range(4)]
    for number, run in enumerate(runs):
        for side in (run, *run.references):
            for place, outcome in enumerate(side.outcomes.values()):
                factor = (3 if number == 3 else 2) * (1.3 if (side is run, number, place) == (True, 3, 0) else 1)
                for replicate in outcome.replicates:
                    replicate.metrics["wall"] = [factor * sample for sample in replicate.samples]
    for verdicts in (compared(*runs[2:]).records, history_of(runs).verdicts):
        assert [verdict.metrics["wall"].ratio for verdict in verdicts] == pytest.approx([1.3, 1, 1], rel=0.04)
        assert [verdict.metrics["wall"].kind.value == "worse" for verdict in verdicts] == [True, False, False]
        assert not alarms(verdicts)


def test_after_quiet_nights_the_gate_says_same_and_then_where_to_start(gate):
    nights = [night(number, machine=1 + number % 2 / 50) for number in range(6)]
    quiet = gate(nights)
    assert (quiet.exit_code, quiet.stdout.splitlines()[0]) == (0, "No regression: 20 same")
    slowed = gate([*nights, night(6, slowdown=slow(1.1))])
    assert slowed.exit_code == 1
    assert slowed.stdout.startswith(f"Regression: 1 slower, 19 same. Start with {FIRST}: +")
    assert "since 2.15.0.dev20260107" in slowed.stdout.splitlines()[0]


def test_on_a_changed_machine_the_gates_headline_is_short_and_gives_the_regressions_size(gate):
    nights = [night(number) for number in range(6)]
    headline = gate([*nights, night(6, slowdown=slow(1.1), machine=1.3)]).stdout.splitlines()[0]
    assert headline.startswith("Regression: 1 slower, 19 same. The slowdown is +")
    assert "since 2.15.0.dev20260107" in headline and "The machine" in headline and len(headline) < 150


def test_a_new_kernel_that_slows_the_machine_is_named_and_the_build_is_not_blamed(gate):
    nights = [night(number, machine=1.3 if number >= 6 else 1) for number in range(8)]
    for number, run in enumerate(nights):
        change_environment(run, system=f"Linux-{5 + (number >= 6)}")
    result = gate(nights)
    assert result.exit_code == 0 and "Change points" not in result.stdout
    assert "20 same. The machine changed on 2026-01-07." in result.stdout.splitlines()[0]
    assert "The machine changed on 2026-01-07 (system: Linux-5 to Linux-6)" in result.stderr


PLANS = {
    "through a night against both": [()] * 3 + [OLD] * 4 + [OLD + NEW] + [NEW] * 4,
    "across a break": [()] * 3 + [OLD] * 5 + [NEW] * 4,
    "with nights that lack one": [OLD] * 4 + [(), OLD, OLD, (), (), OLD, NEW, OLD],
    "and back to none": [OLD] * 6 + [()] * 6,
}


@pytest.mark.parametrize("plan", PLANS)
def test_no_change_of_reference_shows_a_step_or_raises_an_alarm(plan):
    for first in (0, 20):
        runs = [night(first + number, references) for number, references in enumerate(PLANS[plan])]
        for end in range(2, len(runs) + 1):
            history = history_of(runs[:end])
            assert (alarms(history.verdicts), history.changes()) == ({}, [])
            assert len(history.verdicts) == len(CASES)


@pytest.mark.parametrize(
    ("plan", "start", "factor"),
    [
        ("through a night against both", 5, 1.15),
        ("through a night against both", 7, 1.15),
        ("through a night against both", 8, 1.15),
        ("across a break", 3, 1.8),
        ("across a break", 8, 1.5),
        ("across a break", 10, 1.1),
        ("with nights that lack one", 6, 1.15),
    ],
)
def test_a_slowdown_does_not_pass_because_the_reference_changed(plan, start, factor):
    runs = [night(n, references, slow(factor if n >= start else 1)) for n, references in enumerate(PLANS[plan])]
    history = history_of(runs)
    assert alarms(history.verdicts) == {FIRST: "slower"}
    assert history.verdicts[0].since.startswith(runs[start].environment.torch)


def test_a_machine_that_changed_under_an_old_reference_is_not_blamed_on_the_build_later():
    runs = [night(n, references, machine=1 + (n >= 5)) for n, references in enumerate([OLD] * 10 + [NEW] * 4)]
    assert not alarms(history_of(runs).verdicts)


@pytest.mark.parametrize(("plan", "words"), [("through a night against both", "goes on"), ("across a break", "break")])
def test_the_report_shows_each_change_of_reference(cli, tmp_path, plan, words):
    stored(tmp_path / "runs", [night(number, references) for number, references in enumerate(PLANS[plan])])
    result = cli("report", "runs", "--markdown", "report.md")
    assert result.stdout.startswith("No regression") and "11 earlier runs" in result.stdout
    newest, oldest = Path("report.md").read_text().partition("Changes of the reference")[2].splitlines()[4:6]
    assert "2.13.0" in newest and words in newest and "| none |" in oldest


def test_the_gate_can_take_the_reference_as_the_stable_build(gate):
    nights = [night(number, slowdown=slow(1.5)) for number in range(3)]
    assert gate(nights).exit_code == 0
    result = gate(nights, "--against-reference")
    assert (result.exit_code, [case["id"] for case in result.cases if case["verdict"] == "slower"]) == (1, [FIRST])
    refused = gate([replace(nights[0], references=())], "--against-reference")
    assert (refused.exit_code, "has no reference" in refused.stderr) == (2, True)


@pytest.mark.parametrize("slower_from", [3, 5, 6, 7, 8])
def test_a_machine_that_changes_near_a_break_shows_no_step(slower_from):
    plan = [NEW] * 6 + [OLD] * 4
    history = history_of([night(n, references, machine=1 + (n >= slower_from)) for n, references in enumerate(plan)])
    assert (alarms(history.verdicts), history.changes()) == ({}, [])


@pytest.mark.parametrize("runs", [2, 3])
def test_a_short_history_of_few_processes_knows_how_little_it_knows(runs):
    nights = ([whole_snapshot(night(7 * seed + n, processes=2)) for n in range(runs)] for seed in range(20))
    assert sum(bool(alarms(History(Series(snapshots), Thresholds(0.005)).verdicts)) for snapshots in nights) <= 1
