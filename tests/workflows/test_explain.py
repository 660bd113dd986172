import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.helpers import bags, planted_build, simulated_run, small_bags

from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.samples import Outcome
from bagbench.render.explanation import Explanation, outline, to_json
from bagbench.render.outline import to_terminal
from bagbench.render.verdict_sets import of_comparison
from bagbench.stats.profiles import OUTSIDE, contributions

# Slows the kernel of an operator that embedding_bag's mean calls, beneath the dispatcher.
SLOW_KERNEL = """
if not hasattr(torch, "planted"):
    def slow_div(tensor, other):
        time.sleep(0.002)
        tensor.detach().numpy().__itruediv__(other.numpy())
        return tensor
    torch.planted = torch.library.Library("aten", "IMPL")
    torch.planted.impl("div_.Tensor", slow_div, "CPU")
if options["mode"] == "sum":
    time.sleep(0.001)
"""


def test_explain_ranks_the_planted_operator_and_function_first_and_its_script_runs(
    cli, write_sweep, tmp_path, monkeypatch, few_pairs
):
    few_pairs(2)
    monkeypatch.setattr("bagbench.workflows.explain._PAIRS", 2)
    monkeypatch.setattr("bagbench.workflows.explain._TURNS", 4)
    new, sweep = planted_build(tmp_path / "new", SLOW_KERNEL), write_sweep(small_bags(10, 'mode = ["mean", "sum"]'))
    result = cli(
        "explain", "--base", sys.executable, "--new", new, "--sweep", sweep, "--budget", "1s", "--json", "e.json"
    )
    case, in_python = json.loads(Path("e.json").read_text())["cases"]
    assert result.exit_code == (1 if "slower" in (case["verdict"], in_python["verdict"]) else 3)
    function = in_python["functions"][0]
    assert (function["name"], function["base_calls"], function["new_line"]) == (
        "embedding_bag (sitecustomize.py)",
        0,
        6,
    )
    assert function["new_seconds"] > 0.0009 and re.match(r"\w+: .* a call[;,] ", result.stdout)
    first = case["contributions"][0]
    assert (first["name"], first["base_calls"], first["new_calls"]) == ("aten::div_", 1, 1)
    assert first["new_seconds"] - first["base_seconds"] > 0.0015
    assert case["allocated_bytes"]["base"] >= 4 * 64 * 4
    assert "aten::_embedding_bag" in {
        event.get("name") for event in json.loads(Path(case["traces"]["new"]).read_text())["traceEvents"]
    }
    assert "The profiler adds" in result.stdout and "OpenMP" in result.stdout

    (report,) = tmp_path.glob("results/explain-*/report.md")
    script, _ = re.findall(r"```python\n(.*?)```", report.read_text(encoding="utf-8"), re.DOTALL)
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", script, re.MULTILINE))
    assert imported - set(sys.stdlib_module_names) == {"numpy", "torch"}
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert re.match(rf"torch {re.escape(torch.__version__)}: [\d.]+ us a call", printed)


@pytest.mark.parametrize(
    ("timed", "profiled", "status"),
    [
        ("measured", None, 0),
        ("unsupported", None, 1),
        ("skipped", None, 3),
        ("measured", "failed", 1),
        ("measured", "skipped", 3),
    ],
)
def test_the_exit_status_covers_timing_and_profiling(timed, profiled, status):
    cases = bags(10, 20)
    base, new = (simulated_run(cases, seed, pairing="p") for seed in (1, 2))
    if timed != "measured":
        new.outcomes[cases[1].id].give_up(timed, "there is no device here")
    problems = {cases[1].id: Outcome(cases[1], profiled, "planted")} if profiled else {}
    explanation = Explanation(of_comparison(Comparison(base, new, Thresholds())), {}, problems, (base.environment,) * 2)
    assert (explanation.exit_status, json.loads(to_json(explanation))["exit_status"]) == (status, status)
    assert (cases[1].id in to_terminal(outline(explanation, for_tracker=False))) == (status != 0)


def test_contributions_follow_each_turn_through_a_wandering_machine():
    def profile(speed, **operators):
        times = {name: [speed * seconds, 1] for name, seconds in operators.items()}
        return {"operator": times, "kernel": {}, "profiled": speed * (1 + sum(operators.values()))}

    pairs = [[(profile(s, kept=5, gone=1), profile(s, kept=7, came=3)) for s in (1, 2, 2, 9)]] * 2
    assert [(part.name, part.base_seconds, part.new_seconds) for part in contributions(pairs)] == [
        ("came", 0, 6),
        ("kept", 10, 14),
        (OUTSIDE, 2, 2),
        ("gone", 2, 0),
    ]
