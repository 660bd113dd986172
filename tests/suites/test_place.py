import json
import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA

from bagbench.suites.embeddings.placing import rules
from bagbench.suites.embeddings.placing.report import ratio_of
from bagbench.suites.embeddings.placing.task import Placement
from bagbench.suites.embeddings.values import GREEDY_RULES, PLACEMENT_RULES
from bagbench.sweeps.files import load_sweep

PLAIN = DATA / "traces" / "expected" / "plain"
BINS = {f"bin_{number}": 0 for number in range(17)}


def placements(cli, *words):
    result = cli("place", *words, "--json", "p.json")
    assert result.exit_code == 0, result.stderr
    return json.loads(Path("p.json").read_text())["placements"]


def test_the_greedy_rules_are_autoshards(cli):
    expected = json.loads((DATA / "traces" / "placements.json").read_text())
    actual = []
    for file, devices in {(entry["task"].partition(":")[0], entry["devices"]) for entry in expected}:
        entries = placements(
            cli, PLAIN / file, "--devices", devices, "--placement", ",".join(GREEDY_RULES), "--dry-run"
        )
        actual += [{key: entry[key] for key in expected[0]} for entry in entries]
    assert sorted(map(str, actual)) == sorted(map(str, expected))


def test_a_device_may_be_written_as_a_float_or_as_text(cli):
    Path("mine.json").write_text('[0, 1.0, "1", 0.0, 1]')
    (entry,) = placements(cli, f"{PLAIN / 'train.txt'}:1", "--devices", 2, "--dry-run", "--placement", "mine.json")
    assert entry["device_of"] == [0, 1, 1, 0, 1]


def test_a_rule_without_room_is_left_out_unless_it_was_asked_for(cli):
    Path("t.txt").write_text("0,1,2")
    configs = [{"row": rows, "dim": 1, "pooling_factor": 1, **BINS} for rows in (100, 100, 200)]
    Path("table_configs.json").write_text(json.dumps(configs))
    words = "t.txt", "--devices", 2, "--device-memory", "400B", "--dry-run"
    names = {entry["placement"] for entry in placements(cli, *words)}
    assert "size_greedy" in names and "round_robin" not in names
    assert "not placed by round_robin" in cli("place", *words).stderr
    assert cli("place", *words, "--placement", "round_robin").exit_code == 2


def test_the_trace_decides_what_can_be_timed_before_anything_is(cli):
    cli("trace", "prepare", "--data", DATA / "traces" / "trace_t24_bs512.pt.gz", "--out-dir", ".", "--T-range", "5,6")
    Path("t.txt").write_text("9\n0,6")
    assert "t.txt:2: its tables have no ids" in cli("place", "t.txt", "--devices", 2).stderr
    for rows, message in {1: "only 1 rows", 10**11: "of memory"}.items():
        Path("table_configs.json").write_text(json.dumps([{"row": rows, "dim": 8, "pooling_factor": 0, **BINS}] * 24))
        result = cli("place", "t.txt:1", "--devices", 1, "--placement", "random", "--device-memory", "9TB")
        assert result.exit_code == 2 and message in " ".join(result.stderr.split())


TABLES = st.lists(
    st.builds(rules.TableToPlace, st.integers(1, 50), st.integers(1, 9), st.integers(0, 9), st.floats(0, 9)),
    min_size=1,
    max_size=12,
)


@given(TABLES, st.integers(1, 4), st.sampled_from(PLACEMENT_RULES))
def test_no_rule_overfills_a_device_or_refuses_what_surely_fits(tables, devices, rule):
    sizes = [table.size for table in tables]
    cap = sum(sizes) / devices + max(sizes)
    loads = rules.loads(sizes, rules.place(rule, tables, devices, cap), devices)
    assert max(loads) <= cap and sum(loads) == sum(sizes)


def test_measured_finds_the_balance_that_a_greedy_pass_misses():
    tables = [rules.TableToPlace(1, 1, 1, seconds) for seconds in (3, 3, 2, 2, 2)]
    assert rules.loads([3, 3, 2, 2, 2], rules.place("measured", tables, 2), 2) == [6, 6]


def test_a_layer_that_took_longer_than_its_tables_gives_up_a_cheap_one():
    tables = [rules.TableToPlace(1, 1, 1, seconds) for seconds in (9, 1, 8, 2)]
    assert rules.corrected(tables, [0, 0, 1, 1], [10, 10], math.inf) == [0, 0, 1, 1]
    assert rules.corrected(tables, [0, 0, 1, 1], [12, 10], math.inf) == [0, 1, 1, 1]
    assert rules.corrected(tables, [0, 0, 1, 1], [12, 10], 2) == [0, 0, 1, 1]


def test_a_machines_speed_cancels_in_the_ratio():
    speeds = (1, 3, 2)
    base = Placement(None, "", [], seconds=[[2 * speed, speed] for speed in speeds])
    slower = Placement(None, "", [], seconds=[[3 * speed, speed] for speed in speeds])
    assert ratio_of(slower, base) == pytest.approx((1.5, 1.5, 1.5))


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("", "--device-memory 10kB", "Its tables take"),
        ("", "--device-memory lots", "not a size"),
        ("", "--placement measured", "needs measuring"),
        ("", "--placement dim", "not a known value"),
        ("[0, 1]", "--placement mine.json", "places 2 tables, but train.txt:1 has 5"),
        ("[0, 1, 0.5, 0, 0]", "--placement mine.json", "names the device 0.5"),
        ("[0, 1, 2, 0, 0]", "--placement mine.json", "from 0 to 1"),
        ('[{"task": "train.txt:2", "device_of": [0]}]', "--placement mine.json", "has 0 placements"),
        ("[0, 0, 0, 0, 0]", "--placement mine.json --json mine.json", "also an input"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, content, words, message):
    Path("mine.json").write_text(content)
    result = cli("place", f"{PLAIN / 'train.txt'}:1", "--devices", 2, "--dry-run", *words.split())
    assert result.exit_code == 2 and message in " ".join(result.stderr.split())


def test_placements_are_measured_and_a_users_own_is_scored_and_can_shard_a_case(cli, write_sweep, monkeypatch):
    monkeypatch.setattr("bagbench.suites.embeddings.placing.command._SAMPLES_IN_A_PROCESS", 2)
    monkeypatch.setattr("bagbench.suites.embeddings.placing.measuring._COSTING_PROCESSES", 1)
    shutil.copy(DATA / "traces" / "trace_t24_bs512.pt.gz", "t.pt.gz")
    cli("trace", "prepare", "--data", "t.pt.gz", "--out-dir", "out", "--T-range", "5,6")
    Path("mine.json").write_text('{"device_of": [1, 1, 1, 1, 1]}')
    words = "--devices", 2, "--placement", "dim_greedy,measured,mine.json", "--processes", 2, "--html", "p.html"
    greedy, measured, mine = placements(cli, "out/train.txt", *words)
    assert (greedy["ratio"], mine["balance"], mine["device_seconds"][0], mine["against"]) == (1, 0, 0, "dim_greedy")
    assert all(0 < seconds < math.inf for seconds in measured["device_seconds"])
    assert mine["low"] <= mine["ratio"] <= mine["high"]
    assert "█" in Path("p.html").read_text(encoding="utf-8")
    sweep = write_sweep('[[sweep]]\nop = "dlrm"\ntask = "out/train.txt"\nranks = 2\nplacement = "mine.json"')
    assert load_sweep(sweep).cases[0]["placement"] == (1,) * 5
