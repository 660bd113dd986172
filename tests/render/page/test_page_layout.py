"""A phone and a screen reader lose no name, figure or label."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from support import pages
from support.pages import LAPTOP, PHONE, TURNED_PHONE, listed, search

FAULTS_OF_LAYOUT = """() => {
  const faults = [];
  const overlap = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  for (const table of document.querySelectorAll(".scroll")) {
    const hasSign = getComputedStyle(table, "::before").content.includes("Scroll");
    if (table.scrollWidth > table.clientWidth + 1 && !hasSign) faults.push(`cut: ${table.ariaLabel}`);
  }
  for (const chart of document.querySelectorAll(".chart")) {
    if (!chart.offsetParent) continue;
    const frame = chart.getBoundingClientRect();
    const labels = [...chart.querySelectorAll("text")].filter((label) => label.textContent);
    const boxes = labels.map((label) => label.getBoundingClientRect());
    boxes.forEach((box, number) => {
      const isCut = box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
      if (isCut) faults.push(`cut in ${chart.id}: ${labels[number].textContent}`);
      const isOverprinted = boxes.slice(0, number).some((other) => overlap(box, other));
      if (isOverprinted) faults.push(`overprinted in ${chart.id}: ${labels[number].textContent}`);
    });
  }
  return faults;
}"""


@pytest.mark.parametrize("name", ["one run", "comparison", "history"])
def test_nothing_is_cut_or_overprinted_as_a_phone_turns(show, name):
    page = show(name)
    for window in (LAPTOP, PHONE, TURNED_PHONE):
        pages.resize(page, window)
        assert page.evaluate(FAULTS_OF_LAYOUT) == []
        ticks = page.locator("#scaling .ytick").all_text_contents()
        assert len(set(ticks)) == len(ticks) >= 2
        assert all(re.fullmatch(r"0|[\d.]+ [nµm]?s", tick) for tick in ticks)


@pytest.mark.parametrize("window", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_newest_build_and_the_step_have_labels(show, window):
    page = show("history", window)
    for chart, builds in {"history": [pages.LAST_BUILD, pages.STEP_BUILD], "health": [pages.LAST_BUILD]}.items():
        for build in builds:
            expect(page.locator(f"#{chart} .annotation-text", has_text=build).first).to_be_visible()


def test_a_phone_gets_the_heat_maps_names_and_figures(show):
    page = show("history", PHONE)
    assert listed(page, "builds")[0] == pages.REGRESSED.id
    latest = page.locator("#builds td.figure").first
    latest.scroll_into_view_if_needed()
    expect(latest).to_be_in_viewport(ratio=0.95)
    assert re.fullmatch(r"[\d.]+ µs\n\+2\d\.\d%", latest.inner_text().strip())
    assert page.locator("#builds-section .scroll.overflows").count() == 1


@pytest.mark.parametrize(("name", "window"), [("one run", PHONE), ("history", LAPTOP)])
def test_axe_finds_nothing_serious(show, name, window):
    page = show(name, window)
    search(page, "rows=1000 backward sparse")
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious] == []


@pytest.mark.parametrize("spread", [1.0, 1.3, 7, 40, 1e5])
def test_a_time_axis_has_several_numbers_for_any_range(show, spread):
    page = show("history")
    for must_be_log in (True, False):
        axis = page.evaluate(
            "([times, isLog]) => verticalTimeAxis(timeScale(times, isLog))", [[3.3e-4, 3.3e-4 * spread], must_be_log]
        )
        assert len(set(axis["ticktext"])) == len(axis["ticktext"]) >= 2
