import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.helpers import DATA, bags, simulated_run

from bagbench import load_results
from bagbench.formats.writer import write_run
from bagbench.judge.contrasts import contrasts, rows_by
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.samples import Outcome
from bagbench.render.run_report import render_run
from bagbench.sweeps.files import load_sweep


def run_of(cases, slowdown=lambda case: 1.0, seed=0, wander=0.0, alternated=True, **options):
    """The machine's speed wanders from process to process, and alike for all cases only if they alternate."""
    run, random = simulated_run(cases, seed, slowdown, pairing="steady", **options), np.random.default_rng(seed)
    run.pairing, levels = None, random.lognormal(0, wander, 12)
    for outcome in run.outcomes.values():
        outcome.family, levels = ("one", levels) if alternated else (None, random.lognormal(0, wander, 12))
        for replicate, level in zip(outcome.replicates, levels, strict=False):
            replicate.samples = [sample * level for sample in replicate.samples]
    return run


@pytest.mark.parametrize(
    ("alternated", "processes", "widths"), [(True, 6, (0, 0.1)), (False, 6, (0.3, 9)), (True, 1, (0.09, 0.2))]
)
def test_intervals_hold_the_truth_and_are_wider_without_alternation(alternated, processes, widths):
    trials = []
    for seed in range(200):
        run = run_of(bags(10, 12), lambda case: case["rows"] / 10, seed, 0.2, alternated, processes=processes)
        first, second = run.outcomes.values()
        trials += contrasts(run, [(first, second)], Thresholds())
        assert trials[-1].ratio == pytest.approx(second.median / first.median)
    assert np.mean([contrast.low <= 1.2 <= contrast.high for contrast in trials]) >= 0.95
    assert widths[0] < np.median([contrast.high / contrast.low - 1 for contrast in trials]) < widths[1]


def costs(case):
    return {"forward": 1, "backward": 10, "step": 20}[case["phase"]] * (
        0.25 if case["sparse"] and case["phase"] != "forward" else 1
    )


def test_the_summary_of_default_answers_its_questions_on_one_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    cases = load_sweep("default").cases
    run = run_of([case for case in cases if not case.on_cuda], costs, noise=0.0001)
    run.outcomes |= {case.id: Outcome(case, "skipped", "there is no device cuda") for case in cases if case.on_cuda}
    lines = render_run(run).splitlines()
    assert len(lines) <= 55 and max(map(len, lines)) <= 80
    headers = [" ".join(line.split()) for line, below in itertools.pairwise(lines) if below.startswith("──")]
    assert headers == [
        *("by phase forward backward step", "sparse against dense forward backward step", "by mode sum mean max"),
        *("by dtype float32 float16 bfloat16 float64", "by bags 64 512 4,096", "by dim 16 64 65 128 256"),
    ]
    squeezed = [" ".join(line.split()) for line in lines]
    assert {"embedding_bag 100 µs 10.0x 20.0x", "embedding_bag =1.00x 0.25x 0.25x"} <= set(squeezed)
    assert sum("cuda" in line for line in lines) == 1
    assert render_run(run, everything=True).count(" dense") > 80


@pytest.mark.parametrize(("wander", "waited", "warning"), [(0.0, 0.0, None), (0.3, 0.0, "noisy"), (0.0, 0.2, "busy")])
def test_a_noisy_or_busy_machine_gets_a_warning(wander, waited, warning):
    run = run_of(bags(10, 20), wander=wander)
    for replicate in (replicate for outcome in run.outcomes.values() for replicate in outcome.replicates):
        replicate.preempted = waited
    assert re.findall(r"Warning: The machine \w+ (?:too )?(\w+)", render_run(run)) == [warning] * bool(warning)


@pytest.mark.parametrize(
    ("shapes", "axis", "values"),
    [
        ([{"sparse": True}, {}], "sparse", [False, True]),
        ([{"dim": 128}, {}, {"dim": 8}], "dim", [8, 64, 128]),
        ([{"phase": "step"}, {}], "phase", ["forward", "step"]),
        ([{"device": "cuda"}, {}], "device", ["cpu", "cuda"]),
        ([{"padding_idx": 0}, {}], "padding_idx", [None, 0]),
        ([{}, {"op": "sparse_lengths_sum"}, {"mode": "max"}], "op", ["embedding_bag", "sparse_lengths_sum"]),
    ],
)
def test_any_axis_can_be_set_side_by_side_with_its_baseline_first(shapes, axis, values):
    ordered, (row,) = rows_by(run_of([Case({"op": "embedding_bag", **shape}) for shape in shapes]), axis)
    assert ordered == list(row) == values


def test_by_honours_the_threshold_and_writes_a_page(cli):
    cases = [Case({"op": "embedding", "dtype": dtype}) for dtype in ("float16", "float32")]
    write_run(run_of(cases, lambda case: 1.08 if case["dtype"] == "float16" else 1, noise=0.0001), Path("run.json"))
    assert "100 µs  108 µs (1.08x)" in cli("report", "run.json", "--by", "dtype", "--html", "by.html").stdout
    assert "108 µs (1.08x)" in Path("by.html").read_text(encoding="utf-8")
    assert "(=1.08x)" in cli("report", "run.json", "--by", "dtype", "--threshold", "10%").stdout


def test_a_replayed_trace_is_named_by_its_file_and_table(cli):
    trace = DATA / "release-8c611b5" / "trace.pt"
    result = cli("time", "embedding_bag", f"trace={trace}", "trace_tables=0,1", "--json", "run.json")
    assert result.exit_code == 0 and "trace.pt table 1" in result.stdout
    assert json.loads(Path("run.json").read_text())["benchmarks"][0]["extra_info"]["ids_from"] == "trace.pt table 0"


def test_time_gives_the_times_their_ratio_and_how_far_to_trust_them(cli):
    result = cli("time", "embedding", "rows=100", "lookups=16,16384", "--json", "run.json")
    first, second = load_results("run.json")["median"]
    (ratio,) = re.findall(r"16,384 .*? ([\d.]+)x +[\d.]+x to [\d.]+x", result.stdout)
    assert (result.exit_code, float(ratio)) == (0, pytest.approx(second / first, rel=0.01))
    assert "--processes 6" in result.stdout and not Path("results").exists()


@pytest.mark.parametrize(
    ("words", "message"), [(["--by", "mode"], "differ only in 'mode'"), (["--html", "page.html"], "Add --by")]
)
def test_a_view_that_cannot_be_had_is_refused_before_measuring(cli, words, message):
    result = cli("run", "embedding", "dim=8,16", *words)
    assert (result.exit_code, message in result.stderr, Path("results").exists()) == (2, True, False)


def changes_in(text):
    rows = re.findall(r"([\d.]+) µs +([\d.]+) µs +([-+][\d.]+)%", text)
    return [(float(new) / float(base), 1 + float(change) / 100) for base, new, change in rows]


@pytest.mark.parametrize("pairing", ["p", None])
def test_base_new_and_change_agree_or_the_correction_is_shown(cli, pairing):
    cases = bags(*range(10, 25))
    for seed, machine in enumerate((1.0, 1.1)):
        run = simulated_run(cases, seed, lambda case, seed=seed: 1 + 0.3 * seed, machine=machine, pairing=pairing)
        write_run(run, Path(f"{seed}.json"))
    report = cli("compare", "0.json", "1.json", "--markdown", "pull.md").stdout
    assert len(changes_in(report)) == 15
    assert all(shown == pytest.approx(told, rel=0.011) for shown, told in changes_in(report))
    assert ("as measured  corrected" in report) == (pairing is None)
    markdown = Path("pull.md").read_text(encoding="utf-8")
    assert markdown.startswith("## Regression: 15 slower") and "Some CPU" in markdown
    assert "bagbench compare 0.json 1.json --markdown pull.md" in markdown
    assert markdown.count("<details><summary>Slower (15)</summary>") == markdown.count("</details>") == 1
