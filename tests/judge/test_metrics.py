import json
from functools import partial
from pathlib import Path

import pytest
from support.helpers import bags, simulated_night, simulated_run
from support.own_code import kernel, prepared, sweep_in

from bagbench import compare_runs
from bagbench.engine.protocol import Prepare, Release
from bagbench.engine.worker.handlers import Handlers
from bagbench.formats.writer import write_run
from bagbench.model.case import Case

CASES = bags(10, 20)
TABLE, IDS, OUTPUT = 10_000 * 64 * 4, 4 * 16 * 8, 16 * 64 * 4


def peak(case):
    return prepared(case).exact["peak_memory"]


def test_peak_memory_is_the_inputs_and_what_a_call_allocates():
    shape = {"op": "embedding", "rows": 10_000, "lookups": 16, "batches": 4}
    forward, dense, sparse = (
        peak(Case(shape | axes)) for axes in ({}, {"phase": "backward"}, {"phase": "backward", "sparse": True})
    )
    assert forward == TABLE + IDS + 2 * OUTPUT  # The output's gradient is an input too.
    assert (dense, sparse) == (pytest.approx(2 * TABLE, rel=0.01), pytest.approx(TABLE, rel=0.01))


@pytest.mark.parametrize("temporary", ["table.detach().clone()", "torch.empty_like(table)"])
def test_a_temporary_counts_whether_or_not_it_is_touched(tmp_path, temporary):
    source = kernel(f"{temporary}\nreturn real(ids, table, *rest, **options)")
    cases = sweep_in(tmp_path, source, op="embedding_bag", rows=10_000, bags=4, impl=["eager", "mine.py:mine"]).cases
    eager, planted = map(peak, cases)
    assert planted - eager == pytest.approx(TABLE, rel=0.01)
    assert eager == peak(cases[0])


def with_memory(run, second):
    for outcome, value in zip(run.outcomes.values(), (1000, second), strict=True):
        outcome.exact = {} if value is None else {"peak_memory": value}
    return run


def verdicts_of(result):
    return result.exit_code, json.loads(Path("v.json").read_text())["cases"][-1]


@pytest.mark.parametrize(
    ("base", "new", "option", "status", "verdict"),
    [
        (1000, 2000, None, 0, "worse"),
        (1000, 2000, "peak_memory=10%", 1, "worse"),
        (1000, 2000, "peak_memory=150%", 0, "same"),
        (1000, 1020, "Peak-Memory=1%", 1, "worse"),
        (2000, 1000, "peak_memory=10%", 0, "better"),
        (0, 1, "peak_memory=10%", 1, "worse"),
        (None, 1000, None, 0, "inconclusive"),
        (None, 1000, "peak_memory=10%", 3, "inconclusive"),
        (None, None, "peak_memory=10%", 3, "inconclusive"),
    ],
)
def test_memory_is_always_reported_and_fails_only_with_its_threshold(cli, base, new, option, status, verdict):
    for seed, value in enumerate((base, new)):
        write_run(with_memory(simulated_run(CASES, seed, pairing="p"), value), Path(f"{seed}.json"))
    result = cli("compare", "0.json", "1.json", "--json", "v.json", *["--metric-threshold", option] * bool(option))
    code, case = verdicts_of(result)
    memory = case["metrics"]["peak_memory"]
    assert (code, case["verdict"], memory["verdict"], memory["base"], memory["new"]) == (
        status,
        "same",
        verdict,
        base,
        new,
    )
    assert ("Peak memory is worse in 1 case" in result.stdout) == (verdict == "worse")
    assert compare_runs("0.json", "1.json")["peak_memory_new"].fillna(-1).tolist()[1] == (-1 if new is None else new)


@pytest.mark.parametrize(("option", "message"), [("memory=5%", "peak_memory"), ("5%", "NAME=N%"), ("wall=x", "x")])
def test_a_wrong_metric_threshold_is_refused(cli, option, message):
    write_run(simulated_run(CASES, 0), Path("run.json"))
    result = cli("compare", "run.json", "run.json", "--metric-threshold", option)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(("words", "status"), [([], 0), (["--metric-threshold", "wall=10%"], 1)])
def test_a_slower_dispatch_shows_in_wall_time_alone(cli, words, status):
    cases = [Case({"op": "embedding", "device": "cuda"})]
    for seed, dispatch in enumerate((3.0, 4.5)):
        run = simulated_run(cases, seed, pairing="p")
        for replicate in run.outcomes[cases[0].id].replicates:
            replicate.metrics = {"wall": [dispatch * sample for sample in replicate.samples]}
            replicate.cuda = {"wall": replicate.metrics["wall"][0], "launch_gaps": 0}
        write_run(run, Path(f"{seed}.json"))
    code, case = verdicts_of(cli("compare", "0.json", "1.json", "--json", "v.json", *words))
    wall = case["metrics"]["wall"]
    assert (code, case["verdict"], wall["verdict"]) == (status, "same", "worse")
    assert (wall["ratio"], wall["base"]) == (pytest.approx(1.5, rel=0.03), pytest.approx(3e-4, rel=0.03))


def test_the_gate_keeps_failing_on_memory_until_it_is_accepted(cli):
    for night in range(8):
        write_run(with_memory(simulated_night(CASES, night), 1000 if night < 5 else 1500), Path(f"runs/{night}.json"))
    write_run(with_memory(simulated_night(CASES, 8), 1500), Path("tonight.json"))
    gate = partial(cli, "gate", "tonight.json", "--history", "runs", "--json", "v.json")
    limit = "--metric-threshold", "peak_memory=5%"
    assert [verdicts_of(gate(*words))[0] for words in ((), limit)] == [0, 1]
    for entry, status in [('up_to = "60%"', 1), ('metric = "peak_memory"\nup_to = "60%"', 0)]:
        Path("accepted.toml").write_text(f'[[accept]]\nwhere = "rows=20"\nreason = "known"\n{entry}')
        code, case = verdicts_of(gate(*limit, "--accepted", "accepted.toml"))
        assert (code, case["metrics"]["peak_memory"]["ratio"]) == (status, 1.5)


@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize("keeps", [False, True])
def test_a_worker_is_replaced_only_if_a_kernel_left_memory_in_it(tmp_path, phase, keeps):
    source = kernel(
        f"mine.kept = torch.ones(9) if {keeps} else None\nreturn real(ids, table, *rest, **options).detach()"
    )
    (case,) = sweep_in(tmp_path, source, op="embedding_bag", rows=10, phase=phase, impl="mine.py:mine").cases
    worker = Handlers()
    worker.answer(Prepare.of(case, [], check=True))
    assert worker.answer(Release()).is_spoiled == keeps
