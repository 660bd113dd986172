"""A summary never contradicts its verdicts, and names only causes that apply."""

import re
from pathlib import Path

import pytest
from support.helpers import bags, change_environment, simulated_night, simulated_run, write_history

from bagbench.formats.writer import write_run
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.case import Case
from bagbench.model.verdict import Kind, Reason, Verdict
from bagbench.render.outline import BulletList, Grid
from bagbench.render.verdicts import conclusion, outline
from bagbench.workflows.gate import run_gate
from bagbench.workflows.report import RunArchive

MEANS = "Geometric mean of the change (cases)"
SLOWER = (Kind.SLOWER, 1.3)
SAME = (Kind.SAME, 1.0)


def report(cases, results):
    """Return the report on cases whose results are given as a kind and a ratio each."""
    records = [
        Verdict(case.id, kind, Reason.MEASURED, ratio, threshold=0.05, base_seconds=2e-4, new_seconds=2e-4 * ratio)
        for case, (kind, ratio) in zip(cases, results, strict=True)
    ]
    return list(outline(VerdictSet(records, {case.id: case for case in cases}, [], "base", "new", "")))


def traits(cases, is_slower):
    parts = report(cases, [SLOWER if is_slower(case) else SAME for case in cases])
    return [line for part in parts if isinstance(part, BulletList) and "in common" in part.title for line in part.items]


@pytest.mark.parametrize(
    ("others", "their_rows"),
    [
        ((Kind.INCONCLUSIVE, 0.78), []),
        ((Kind.FASTER, 0.78), [["embedding_bag", "faster", "-22.0% (3)"]]),
        (SAME, [["embedding_bag", "same", "+0.0% (3)"]]),
    ],
)
def test_no_other_verdict_dilutes_the_mean_of_a_regression(others, their_rows):
    parts = report(bags(10, 20, 30, 40), [others, others, others, (Kind.SLOWER, 1.61)])
    (means,) = [part for part in parts if isinstance(part, Grid) and part.title == MEANS]
    assert list(means.rows) == [["embedding_bag", "slower", "+61.0% (1)"], *their_rows]


@pytest.mark.parametrize("command", ["compare", "gate"])
def test_one_regression_among_noisy_cases_leads_the_summary_in_every_form(cli, command):
    slow, *noisy = bags(10, 20, 30, 40)
    for night, name in enumerate(["runs/base.json", "new.json"]):
        run = simulated_night([slow], night, lambda case, night=night: 1.61**night)
        run.outcomes |= simulated_run(noisy, night, lambda case, night=night: 0.8**night, noise=0.6).outcomes
        write_run(run, Path(name))
    if command == "compare":
        terminal = cli("compare", "runs/base.json", "new.json", "--markdown", "out.md").stdout
        cli("report", "runs/base.json", "new.json", "--html", "out.html")
    else:
        terminal = cli("gate", "new.json", "--history", "runs", "--markdown", "out.md", "--html", "out.html").stdout
    assert terminal.startswith("Regression: 1 slower, 3 inconclusive")
    for text in (terminal, Path("out.md").read_text(), Path("out.html").read_text()):
        table = text.partition(MEANS)[2].partition("Slower (1)")[0]
        (mean,) = re.findall(r"([-+][\d.]+)% \(\d\)", table)
        assert float(mean) == pytest.approx(61, abs=10)


def test_a_machine_without_a_regression_is_not_told_to_start_with_one(tmp_path):
    slow, steady = bags(10, 20)
    write_history(tmp_path, [slow], 4)
    for night in range(4):
        write_run(change_environment(simulated_night([steady], night), cpu="Other"), tmp_path / f"other-{night}.json")
    tonight = simulated_night([slow, steady], 4, lambda case: 2 if case is slow else 1)
    other_machine = change_environment(simulated_night([steady], 4), cpu="Other").environment
    tonight.shard_environments = {1: tonight.environment, 2: other_machine}
    tonight.outcomes[slow.id].shard = 1
    tonight.outcomes[steady.id].shard = 2
    archive = RunArchive()
    archive.add_folder(tmp_path)
    overview = run_gate(tonight, archive, None, [], None, Thresholds(), window=90)
    conclusions = [conclusion(view.verdicts) for view in overview.views]
    assert sorted(line.startswith("Regression") for line in conclusions) == [False, True]
    for line in conclusions:
        assert (f"Start with {slow.id}" in line) == line.startswith("Regression")


@pytest.mark.parametrize("op", ["embedding_bag", "dlrm"])
def test_an_optimizer_is_no_trait_of_cases_that_take_no_step(op):
    phases = [{"phase": "forward"}, {"phase": "backward"}, {"phase": "step", "optimizer": "adam"}]
    cases = [Case({"op": op, **phase, "seed": seed}) for phase in phases for seed in range(3)]
    assert traits(cases, lambda case: case["phase"] != "step") == ["forward or backward (6 of 6 such cases)"]


def test_an_optimizer_is_a_trait_of_the_steps_that_use_it():
    phases = [{"phase": "forward"}, {"phase": "step"}, {"phase": "step", "optimizer": "adam"}]
    cases = [Case({"op": "embedding_bag", **phase, "seed": seed}) for phase in phases for seed in range(3)]
    assert traits(cases, lambda case: case in cases[3:6]) == ["optimizer sgd (3 of 3 such cases)"]


def test_a_value_that_all_cases_with_its_axis_share_is_no_trait():
    operators = ["embedding", "embedding_bag", "sparse_lengths_sum"]
    cases = [Case({"op": op, "seed": seed}) for op in operators for seed in range(3)]
    assert traits(cases, lambda case: case.op != "embedding") == []
