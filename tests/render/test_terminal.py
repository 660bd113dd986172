"""Tables on terminals of any width."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import DATA, simulated_run

from bagbench.model.case import Case
from bagbench.model.samples import Outcome
from bagbench.render.outline import Grid, to_terminal
from bagbench.render.run_report import render_run
from bagbench.sweeps.files import load_sweep
from bagbench.units import format_seconds


@pytest.mark.parametrize("width", [120, 80, 60, 40])
def test_a_run_keeps_whole_figures_and_rows_that_can_be_told_apart(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    run = simulated_run(load_sweep(str(DATA / "failing" / "narrow.toml")).cases, 0)
    table = render_run(run).partition("Times are per call")[0]
    assert max(map(len, table.splitlines())) <= width
    assert (table.count("100-1,000,000"), table.count("backward"), table.count("weighted_pooling:learned")) == (1, 1, 1)
    for outcome in run.outcomes.values():
        assert format_seconds(outcome.median) in table
        assert f"{outcome.figures()['gb_per_second']:,.2f}" in table


def test_lists_that_span_one_range_are_spelled_out():
    cases = [Case({"op": "dlrm", "rows": rows}) for rows in ([10, 20, 90], [10, 30, 90], [10, 20, 80])]
    assert re.findall(r"rows:\S+", render_run(simulated_run(cases, 0))) == ["rows:[10+20+90]", "rows:[10+30+90]"]


@given(st.integers(24, 130), st.integers(1, 3), st.integers(1, 12), st.integers(0, 10**12))
def test_any_table_keeps_every_word_and_figure(width, labels, figures, number):
    rows = [
        [*(f"row{row}-{n} of {number:,}" for n in range(labels)), *(f"{row}.{n:02} µs" for n in range(figures))]
        for row in range(2)
    ]
    grid = Grid("Title", [f"label {n}" for n in range(labels)], [f"time {n}" for n in range(figures)], rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(width))
        text = to_terminal([grid])
        assert "Title" in to_terminal([replace(grid, rows=[])])
    assert max(map(len, text.splitlines())) <= width
    assert text.split().count(f"{number:,}") >= 2 * labels
    whole = [*grid.figures, *(cell for row in rows for cell in row[labels:]), "row0-0", f"row1-{labels - 1}"]
    assert [cell for cell in whole if cell not in text] == []


def test_a_case_that_is_judged_on_wall_time_is_starred_and_explained(monkeypatch):
    run = simulated_run([Case({"op": "embedding", "rows": rows, "device": "cuda"}) for rows in (10, 20)], 0)
    figures = Outcome.figures
    on_gpu = {"wall_seconds": 1e-3, "peak_memory": 1000}
    monkeypatch.setattr(
        Outcome,
        "figures",
        lambda self: figures(self) | on_gpu | {"judged_on": "wall" if self.case["rows"] == 10 else "device"},
    )
    text = render_run(run)
    assert ["*" in line for line in text.splitlines() if " dense " in line] == [True, False]
    assert "Verdicts use the wall time" in text
