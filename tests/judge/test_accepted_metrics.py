"""A metric is accepted by the same rules as a time."""

import json
from pathlib import Path

import pytest
from support.helpers import bags, simulated_night

from bagbench import InputError
from bagbench.formats.accepted import read_accepted
from bagbench.formats.writer import write_run
from bagbench.judge.acceptance import Acceptance, AcceptedChanges
from bagbench.judge.versions import Build
from bagbench.model.verdict import Kind, MetricKind, MetricVerdict, Reason, Verdict

(CASE,) = bags(10)
ENTRY = '[[accept]]\nwhere = "rows=10"\nreason = "known"\n'
MEMORY = 'metric = "peak_memory"\n'
SINCE_NIGHT_2 = 'up_to = "20%"\nbuild = "2.15.0.dev20260103"'


@pytest.fixture
def gate(cli):
    """Judge the last of some nights, each given by its peak memory."""

    def run(peaks, entry, *words):
        for night, peak in enumerate(peaks):
            measured = simulated_night([CASE], night)
            measured.outcomes[CASE.id].exact = {"peak_memory": peak}
            write_run(measured, Path(f"runs/{night}.json"))
        Path("accepted.toml").write_text(ENTRY + MEMORY + entry)
        options = "--history runs --accepted accepted.toml --metric-threshold peak_memory=5% --json v.json"
        return cli("gate", f"runs/{len(peaks) - 1}.json", *options.split(), *words)

    return run


@pytest.mark.parametrize(
    ("peaks", "words", "status"),
    [
        ([1000, 1000, 1150, 1150, 1150], [], 0),
        ([1000, 1000, 1150, 1150, 1322], ["--window", "2"], 1),
        ([1000, 1000, 1150, 1001, 1150], [], 1),
        ([1150, 1150, 1150, 1150, 1322], [], 1),
    ],
    ids=["in force", "left the window", "was undone", "never came"],
)
def test_an_accepted_memory_change_lapses_once_the_baseline_has_its_build(gate, peaks, words, status):
    result = gate(peaks, SINCE_NIGHT_2, *words)
    assert result.exit_code == status
    assert ("has lapsed" in result.stderr) == (status == 1)


@pytest.mark.parametrize(("stable_night", "status"), [(1, 0), (3, 1)])
def test_an_accepted_memory_change_lapses_against_a_stable_build_too(gate, stable_night, status):
    stable = simulated_night([CASE], stable_night)
    stable.outcomes[CASE.id].exact = {"peak_memory": 1000}
    write_run(stable, Path("stable.json"))
    assert gate([1150] * 5, SINCE_NIGHT_2, "--stable", "stable.json").exit_code == status
    memory = json.loads(Path("v.json").read_text())["cases"][0]["metrics"]["peak_memory"]
    assert memory["baseline"] == stable.environment.torch


@pytest.mark.parametrize(
    ("up_to", "status", "words"),
    [("4 KiB", 0, "No new regression"), ("4kB", 1, "it allows 4.00 kB more"), ("900%", 1, "give a size")],
)
def test_a_size_accepts_a_rise_from_zero_bytes(gate, up_to, status, words):
    result = gate([0, 0, 4096], f'up_to = "{up_to}"')
    assert result.exit_code == status
    assert words in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('up_to = "4 kB"', "a size cannot bound a time"),
        ('metric = "wall"\nup_to = "4 kB"', "a size cannot bound a time"),
        (MEMORY + 'up_to = "1,500 kB"', "is not a size"),
        (MEMORY + 'up_to = "0 B"', "is not a size"),
    ],
)
def test_a_wrong_size_is_refused(tmp_path, entry, message):
    path = tmp_path / "accepted.toml"
    path.write_text(ENTRY + entry)
    with pytest.raises(InputError, match=message):
        read_accepted(path)


@pytest.mark.parametrize(
    ("is_proven", "ratio", "low", "baselines", "is_accepted"),
    [
        (True, 1.3, 1.15, ["2.12.0"], True),
        (True, 1.3, 1.25, ["2.12.0"], False),
        (True, 2.0, 1.1, ["2.12.0"], False),
        (False, 1.15, 0.9, ["2.12.0"], True),
        (False, 1.3, 0.9, ["2.12.0"], False),
        (True, 1.15, 1.1, ["2.13.0"], False),
        (True, 1.15, 1.1, ["2.12.0", "2.13.0"], False),
    ],
)
def test_a_time_and_a_metric_with_the_same_figures_fare_alike(is_proven, ratio, low, baselines, is_accepted):
    def against(baseline):
        figures = {"ratio": ratio, "low": low, "high": ratio**2 / low, "threshold": 0.05, "baseline": baseline}
        wall = MetricVerdict(MetricKind.WORSE if is_proven else MetricKind.INCONCLUSIVE, **figures)
        kind = Kind.SLOWER if is_proven else Kind.INCONCLUSIVE
        return Verdict(CASE.id, kind, Reason.MEASURED, metrics={"wall": wall}, **figures)

    entries = [Acceptance("line 1", "known", up_to=0.2, build="2.13.0", metric=metric) for metric in (None, "wall")]
    verdict = AcceptedChanges(entries, {CASE.id: CASE}, Build("2.14.0")).apply(*map(against, baselines))
    assert bool(verdict.accepted_by) == is_accepted
    assert bool(verdict.metrics["wall"].accepted_by) == is_accepted
