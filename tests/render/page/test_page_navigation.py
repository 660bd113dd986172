"""A link opens on what was shared, and the view never jumps, empties or changes case by itself."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from support import pages
from support.pages import DEFAULT, REGRESSED, column, listed, search, top_of, wait_for_filter

from bagbench.errors import InputError
from bagbench.sweeps.selection import select


def view_of(page):
    fields = [page.input_value(name) for name in ("#filter", "#verdict", "select[name=phase]", "#scaling-by")]
    return listed(page), page.inner_text("#case-name"), page.locator("th[aria-sort]").all_inner_texts(), fields


def test_the_address_holds_the_view_for_another_tab_and_for_back(show, tabs):
    page = show("history")
    page.locator("#axis-menus").evaluate("menus => menus.open = true")
    steps = [
        lambda: search(page, "op=embedding_bag"),
        lambda: page.select_option("select[name=phase]", "backward"),
        lambda: page.select_option("#verdict", "same"),
        lambda: page.locator("#cases th", has_text="new time").click(),
        lambda: page.locator("#cases a").nth(3).click(),
        lambda: page.select_option("#scaling-by", "phase"),
    ]
    views = [view_of(page)]
    for step in steps:
        step()
        views.append(view_of(page))
    assert len(set(map(repr, views))) == len(views)
    other_tab = tabs.open(page.url)
    assert view_of(other_tab) == views.pop()
    expect(other_tab.locator("#scaling")).to_be_in_viewport()
    while views:
        page.go_back()
        assert view_of(page) == views.pop()


def test_a_link_with_a_filter_opens_on_its_rows_even_on_a_phone(tabs, address_of):
    page = tabs.open(f"{address_of('history')}#{urlencode({'filter': 'rows=1e4 forward'})}", pages.PHONE)
    assert len(listed(page)) == 2
    for part in ("#filter", "#cases tbody tr"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.95)


def test_a_missing_or_filtered_case_gets_a_notice_and_no_other_takes_its_place(show):
    page = show("history")
    search(page, "forward")
    expect(page.locator("#case-name")).to_have_text(REGRESSED.id)
    expect(page.locator("#case-notice")).to_have_text("The filter below leaves this case out.")
    page.evaluate("location.hash = 'case=gone'")
    expect(page.locator("#case-notice")).to_have_text("This page has no such case.")
    expect(page.locator("#case-notice")).to_be_in_viewport()
    expect(page.locator("#case-facts")).to_be_hidden()
    page.evaluate("hash => location.hash = hash", urlencode({"case": REGRESSED.id, "series": 1}))
    expect(page.locator("#case-notice")).to_contain_text("but another has")


def test_a_double_click_leaves_a_chart_as_it_is(show):
    page = show("history")
    page.locator("#cases a", has_text="forward-rows:100000").first.click()
    ticks = page.locator("#history .ytick").all_text_contents()
    page.locator("#history").dblclick()
    page.wait_for_timeout(100)
    assert page.locator("#history .ytick").all_text_contents() == ticks != []
    lowest, highest = page.eval_on_selector("#history", "chart => chart.layout.yaxis.range")
    assert lowest < 4.4e-4 < highest


@pytest.mark.parametrize("section", ["cases", "commands"])
def test_typing_in_the_sticky_filter_moves_nothing(show, section):
    page = show("history")
    page.click(f"#contents [data-section={section}]")
    top = top_of(page, f"#{section}-section")
    page.click("#filter")
    typed = ""
    for key in "for":
        page.keyboard.type(key)
        typed += key
        wait_for_filter(page, typed)
        assert top_of(page, f"#{section}-section") == pytest.approx(top, abs=2)


def test_every_part_below_the_filter_follows_it(show):
    page = show("history")
    assert listed(page, "changes") == [REGRESSED.id] and page.inner_text("#commands").count("bagbench ab") == 1
    search(page, "rows=1000 forward")
    expect(page.locator("#matches")).to_have_text("2 of 12 cases match: 2 same.")
    assert listed(page, "changes") == [] and "bagbench" not in page.inner_text("#commands")
    assert page.locator("#largest .point").count() == 2
    assert (len(listed(page, "builds")), len(listed(page, "ratios"))) == (2, 1)
    page.click("#clear")
    assert len(listed(page)) == 12


FILTERS = {
    "sparse": "sparse=true",
    "dense": "sparse=false",
    "rows:1000,1e4": "rows=1000,1e4",
    "backward Sparse !max !rows:1000": "phase=backward sparse=true rows=1e4,1e5",
    "ROWS = 1e3, 10_000 mode='mean'": "rows=1000,10000 mode=mean",
    "dtype=float32 embedding": "dtype=float32 op=embedding",
    "padding_idx=none op=embedding !phase=step,forward": "padding_idx=none op=embedding phase=backward",
    "lengths_weigh": "op=sparse_lengths_weighted_sum",
}


def test_the_filter_selects_what_where_does(show):
    page = show("one run")
    for typed, words in FILTERS.items():
        search(page, typed)
        wanted = {case.id for case in select(DEFAULT, where=[words]).cases}
        expect(page.locator("#matches")).to_contain_text(f"{len(wanted)} of {len(pages.DEFAULT.cases)}")
        assert set(listed(page)) <= wanted


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("phase=backward,sparse=true", "is not AXIS=VALUE. Separate such words by spaces"),
        ("rows=10,000", "10,000 is ambiguous, because a comma separates values. For one number, write 10_000."),
        ("rows:10,000", "For one number, write 10_000."),
        ("rows=1000 rows=1e4", "rows is named twice. For either of two values, write rows=A,B."),
        ("rows=", "has no value. Write one after the = sign."),
        ("row=5", "is no axis 'row'"),
        ("phase=bwd", "backward"),
    ],
)
def test_the_filter_says_what_where_says_of_a_mistake(show, typed, hint):
    with pytest.raises(InputError) as refusal:
        select(DEFAULT, where=[typed.replace(":", "=")])
    assert hint in str(refusal.value)
    page = show("history")
    search(page, typed)
    expect(page.locator("#matches.notice")).to_contain_text(hint)
    assert listed(page) == []


def test_the_menus_show_and_replace_bare_words(show):
    page = show("history")
    page.locator("#axis-menus").evaluate("menus => menus.open = true")
    search(page, "backward dense rows:1e4")
    menus = [page.input_value(f"select[name={axis}]") for axis in ("phase", "sparse", "rows")]
    assert menus == ["backward", "false", "10000"]
    page.select_option("select[name=sparse]", "true")
    assert page.input_value("#filter") == "backward rows:1e4 sparse=true"


def test_back_returns_the_focus_to_the_row_and_the_pager_keeps_it(show):
    page = show("one run")
    next_page = page.locator("#cases-pager button").last
    next_page.focus()
    for _ in range(7):
        page.keyboard.press("Enter")
        expect(next_page).to_be_focused()
        expect(next_page).to_be_in_viewport(ratio=0.95)
    expect(page.locator("#cases-pager")).to_contain_text(f"to {len(pages.DEFAULT_ON_CPU)}")
    row = page.locator("#cases a").last
    row.focus()
    page.keyboard.press("Enter")
    expect(page.locator("#case-name")).to_be_focused()
    expect(page.locator("#case-name")).to_be_in_viewport()
    page.go_back()
    expect(row).to_be_focused()
    expect(row).to_be_in_viewport()


def test_the_sticky_filter_does_not_cover_the_focus(show):
    page = show("one run")
    link = page.locator("#cases a").nth(5)
    page.locator("#cases a").nth(6).focus()
    link.evaluate("link => link.scrollIntoView()")
    page.keyboard.press("Shift+Tab")
    is_clear = "document.activeElement.getBoundingClientRect().top >= controls.getBoundingClientRect().bottom"
    page.wait_for_function(f"() => {is_clear}", timeout=5000)
    expect(link).to_be_focused()


def test_the_keyboard_skips_to_each_section(show):
    page = show("history")
    sections = page.locator("section[id$=-section]:visible").count()
    for contents in ("#contents", "#skips"):
        assert page.locator(f"{contents} a").count() == sections
    page.focus("#clear")
    page.keyboard.press("Tab")
    expect(page.locator("#skips a").first).to_be_focused()
    for link in page.locator("#contents a").all():
        link.press("Enter")
        heading = page.locator(f"#{link.get_attribute('data-section')}-section h2").first
        expect(heading).to_be_focused()
        expect(heading).to_be_in_viewport()


def test_the_keyboard_sorts_without_losing_its_place_and_reaches_every_control(show):
    page = show("history")
    header = page.locator("#cases th button", has_text="change")
    header.focus()
    for order in ("descending", "ascending"):
        page.keyboard.press("Enter")
        expect(header).to_be_focused()
        expect(page.locator(f"#cases th[aria-sort={order}]")).to_have_text("change")
        changes = [float(text.rstrip("%")) for text in column(page, "cases", "change")]
        assert changes == sorted(changes, reverse=order == "descending")
    search(page, REGRESSED.id)
    page.evaluate("addEventListener('focusin', (event) => (event.target.dataset.reached = 'yes'))")
    controls = "a:visible, button:visible, select:visible, input:visible, summary:visible"
    page.locator("#contents a").first.focus()
    for _ in range(page.locator(f"{controls}, .scroll:visible").count() - 1):
        page.keyboard.press("Tab")
    assert page.locator(controls).evaluate_all("all => all.filter((one) => !one.dataset.reached).length") == 0
