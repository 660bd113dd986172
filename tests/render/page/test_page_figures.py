"""The page answers first, and each figure is what its label says."""

import re
import statistics

import pytest
from playwright.sync_api import expect
from support import pages
from support.pages import column, legend, listed, read_seconds, search, top_of

from bagbench.formats.reader import read_run
from bagbench.judge.contrasts import rows_by
from bagbench.render.run_report import render_run

A_DEVICE = len(pages.DEFAULT_ON_CPU)


def run_behind(page):
    folder = pages.folder_of(page)
    return read_run(folder / "runs" / "run.json")


def test_one_run_opens_with_its_machine_and_the_terminals_tables(show):
    page = show("one run")
    expect(page.locator("h1")).to_have_text(f"One run on Some CPU, 2 cores: {A_DEVICE} measured, {A_DEVICE} skipped")
    terminal = [line.split() for line in render_run(run_behind(page)).splitlines()]
    rows = page.locator("#conclusion tbody tr").all_inner_texts()
    assert len(rows) > 15 and all(row.split() in terminal for row in rows)
    expect(page.locator("#conclusion table").first).to_be_in_viewport()
    assert top_of(page, "#controls") > top_of(page, "#terms")
    expect(page.locator("#case-section")).to_be_hidden()


def test_each_figure_of_the_summary_leads_to_its_cases(show):
    page = show("one run")
    gains = "[aria-label='Most time to gain']"  # There the names are the links.
    assert page.locator(f"#conclusion td.figure:not(:empty):not(:has(a), {gains} *)").count() == 0
    assert page.locator(f"{gains} td:first-child a").count() == 5
    figure = page.locator("[aria-label='sparse against dense'] td[data-label=backward] a").first
    ratio = figure.inner_text()
    figure.click()
    sparse = page.inner_text("#case-name")
    assert "-backward-" in sparse and "-sparse-" in sparse
    page.locator("#case-ratios li", has_text=f"{ratio} of the same case with sparse=false").locator("a").click()
    expect(page.locator("#case-name")).to_have_text(sparse.replace("-sparse-", "-"))


def test_every_ratio_of_a_run_is_shown_and_agrees_with_its_times(show):
    page = show("one run")
    sets = [row for row in rows_by(run_behind(page), "sparse")[1] if row[True].status == row[False].status]
    shown = []
    for _ in range(3):
        shown += listed(page, "ratios")
        times, baselines, ratios = (column(page, "ratios", label) for label in ("time", "its time", "ratio"))
        quotients = [read_seconds(time) / read_seconds(base) for time, base in zip(times, baselines, strict=True)]
        assert [float(ratio.strip("=?x")) for ratio in ratios] == pytest.approx(quotients, rel=0.02)
        page.locator("#ratios-pager button").last.dispatch_event("click")
    assert sorted(shown) == sorted(row[True].case.id for row in sets)


def test_cases_without_a_time_are_listed_with_their_reasons(show):
    page = show("one run")
    expect(page.locator("#conclusion li")).to_have_text(f"{A_DEVICE} cases skipped: {pages.NO_GPU}")
    expect(page.locator("#untimed-pager")).to_contain_text(f"of {A_DEVICE}")
    assert set(column(page, "untimed", "reason")) == {pages.NO_GPU}

    page = show("gpu")
    assert column(page, "untimed", "verdict") == ["failed", "unsupported", "unsupported"]
    reasons = ["the result is wrong", "unsupported: this build lacks the kernel", "skipped: its table does not fit"]
    assert all(map(str.endswith, column(page, "untimed", "reason"), reasons))
    expect(page.locator("#case-verdict")).to_contain_text("the result is wrong")
    page.locator("#cases a").last.click()
    assert {"device time", "wall time"} <= set(page.locator("#case-facts dt").all_text_contents())


def test_no_cause_of_a_cases_time_is_guessed(show):
    page = show("one run")
    search(page, "rows=2e6 phase=forward cpu")
    page.locator("#cases a").first.click()
    expect(page.locator("#case-facts")).to_contain_text("The case's time over its limit.")
    assert not re.search("bound by|dispatch|making the call|fits the cache", page.inner_text("main"))


def test_scaling_opens_on_a_chart_in_which_the_axis_matters(show):
    page = show("one run")
    assert legend(page, "scaling") == ["dense", "sparse"] and page.input_value("#scaling-size") == "rows"
    ratios = [float(text.removesuffix("x of dense")) for text in column(page, "scaling-table", "ratio") if text]
    assert len(ratios) > 1 and ratios == pytest.approx([0.5] * len(ratios), rel=0.05)


def test_sizes_that_span_decades_get_two_logarithmic_scales(show):
    page = show("history")
    expect(page.locator("#scaling .xtitle")).to_have_text("rows (logarithmic)")
    expect(page.locator("#scaling .ytitle")).to_have_text("time per call (logarithmic)")


def test_linear_growth_looks_linear_and_is_given_in_figures(show):
    page = show("one run")
    page.select_option("#scaling-size", "dim")
    expect(page.locator("#scaling .xtitle")).to_have_text("dim (linear)")
    expect(page.locator("#scaling .ytitle")).to_have_text("time per call (linear)")
    points = [point.bounding_box() for point in page.locator("#scaling .trace").first.locator(".point").all()]
    assert len(points) > 2
    assert statistics.correlation([box["x"] for box in points], [box["y"] for box in points]) < -0.999
    growth = [float(text.rstrip("x")) for text in column(page, "scaling-table", "its growth") if text]
    assert (min(growth), max(growth)) == pytest.approx((1, 16), rel=0.05)


def test_scaling_stays_under_any_filter_and_keeps_its_other_choices(show):
    page = show("one run")

    def choices():
        return [page.input_value(f"#scaling-{name}") for name in ("size", "by", "chart")]

    page.select_option("#scaling-by", "mode")
    page.select_option("#scaling-chart", index=1)
    chosen = choices()
    for words in ("rows=1e4", "mode=max", "op=dlrm", "nothing", ""):
        search(page, words or " ")
        expect(page.locator("#scaling .point").first).to_be_visible()
    assert choices() == chosen
    page.select_option("#scaling-size", "dim")
    assert choices()[:2] == ["dim", "mode"]
    page.select_option("#scaling-size", "rows")
    assert choices() == chosen


def test_the_usual_speed_is_that_of_usual_nights(show):
    """The machine was 30% slower on the first three nights, and on the last."""
    page = show("history")
    times = page.eval_on_selector("#history", "chart => Object.fromEntries(chart.data.map(t => [t.name, t.y]))")
    usual = times["at the machine's usual speed"]
    assert statistics.median(usual[:9]) == pytest.approx(statistics.median(times["as measured"][3:9]), rel=0.03)


def test_a_paired_comparison_tells_derived_times_from_measured_ones(show):
    page = show("comparison")
    new = read_run(pages.EXAMPLE / "new-torch-2.13.0.json")
    base, derived, measured = (
        list(map(read_seconds, column(page, "cases", label)))
        for label in ("base time", "new time, derived", "new time, measured")
    )
    assert measured == pytest.approx([new.outcomes[case_id].median for case_id in listed(page)], rel=0.006)
    changes = [1 + float(text.rstrip("%")) / 100 for text in column(page, "cases", "change")]
    assert [after / before for before, after in zip(base, derived, strict=True)] == pytest.approx(changes, rel=0.01)
    assert "new, derived" in page.locator("#conclusion th").all_text_contents()
    assert "derived" in page.inner_text("#case-facts") and "as measured" not in page.inner_text("main")

    dense, sparse, ratios = (column(page, "scaling-table", label) for label in ("dense", "sparse", "ratio"))
    quotients = [read_seconds(after) / read_seconds(before) for before, after in zip(dense, sparse, strict=True)]
    assert [float(text.split("x")[0].lstrip("=?")) for text in ratios] == pytest.approx(quotients, rel=0.03)
    page.select_option("#scaling-by", "-")
    assert legend(page, "scaling") == ["base", "new, derived"]


def test_a_machine_whose_last_run_is_older_names_its_last_build(show):
    page = show("history")
    page.locator("#heat .hm").scroll_into_view_if_needed()
    box = page.locator("#heat .hm").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + 5)
    expect(page.locator("#heat-cell")).to_contain_text(pages.LAST_BUILD)
    page.select_option("#view", index=1)
    state = page.inner_text("#machine-state")
    assert "last run is of 2.15.0.dev20260106" in state and f"has not run {pages.LAST_BUILD}" in state
    expect(page.locator("#heat-cell")).not_to_contain_text(pages.LAST_BUILD)
    page.locator("#conclusion a[data-case]").first.click()
    expect(page.locator("#case-verdict")).to_contain_text("slower")


TOPICS = {"change": r"\bchange\b", "correction": "machine's own", "GPU": "On a GPU", "derived": "derived"}


@pytest.mark.parametrize(
    ("name", "topics"),
    [
        ("one run", []),
        ("comparison", ["change", "derived"]),
        ("history", ["change", "correction"]),
        ("gpu", ["change", "GPU"]),
    ],
)
def test_the_help_speaks_of_what_the_page_has(show, name, topics):
    page = show(name)
    text = page.inner_text("main") + page.title()
    assert [topic for topic, words in TOPICS.items() if re.search(words, text)] == topics
    assert not re.search(r"`|-0\.0%|undefined|NaN|null|\bfalse\.", text)
    assert all(len(meaning) > 10 for meaning in page.locator("#case-facts dd.quiet:visible").all_inner_texts())
