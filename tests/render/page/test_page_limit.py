"""The page of a run with --limit charts, sorts and filters its cases by their multiples."""

from playwright.sync_api import expect
from support import pages
from support.pages import column, listed, search, wait_for_filter

CASES = pages.DEFAULT_ON_CPU
FURTHEST_FIRST = [case.id for case in sorted(CASES, key=pages.multiple, reverse=True)]


def test_the_chart_shows_the_furthest_cases_and_each_leads_to_its_case(show):
    page = show("one run")
    names = page.locator("#furthest .annotation-text")
    assert [name.partition(": ")[2] for name in names.all_text_contents()] == FURTHEST_FIRST[:12]
    names.nth(1).click()
    expect(page.locator("#case-name")).to_have_text(FURTHEST_FIRST[1])
    assert "--limit" in page.inner_text("#case-commands")

    page = show("one run")
    mark = page.locator("#furthest .point").nth(2)
    mark.hover(force=True)
    expect(page.locator("#furthest .hovertext")).to_contain_text("against")
    mark.click(force=True)
    expect(page.locator("#case-name")).to_have_text(FURTHEST_FIRST[2])


def test_the_table_is_sorted_by_the_multiple(show):
    page = show("one run")
    header = page.locator("#cases th", has_text="multiple")
    header.click()
    assert listed(page)[:20] == FURTHEST_FIRST[:20]
    header.click()
    assert listed(page)[:20] == FURTHEST_FIRST[::-1][:20]
    assert column(page, "cases", "multiple")[0] == "1.05x"


def test_the_filter_and_its_menu_bound_the_multiple(show):
    page = show("one run")
    search(page, "multiple > 2 multiple<=2.3x")
    assert sorted(listed(page)) == sorted(case.id for case in CASES if 2 < pages.multiple(case) <= 2.3)
    assert page.locator("#furthest .point").count() == 3
    page.select_option("#multiple", "multiple<1.5")
    wait_for_filter(page, "multiple<1.5")
    assert sorted(listed(page)) == sorted(FURTHEST_FIRST[-5:])
    search(page, "multiple>big")
    expect(page.locator("#matches")).to_contain_text("needs a number")


def test_a_page_without_limits_offers_none(show):
    page = show("history")
    expect(page.locator("#limit-section")).to_be_hidden()
    expect(page.locator("#multiple")).to_be_hidden()
    search(page, "multiple>2")
    expect(page.locator("#matches")).to_contain_text("Measure the run with --limit")
