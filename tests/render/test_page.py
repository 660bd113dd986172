"""The HTML report, driven in headless Chromium with no network."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from support import referenced
from support.helpers import DATA, bags, change_environment, simulated_night, simulated_run, small_bags, write_history

from bagbench.formats.writer import write_run
from bagbench.model.case import Case
from bagbench.model.environment import CopyBandwidth, Gpu
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.selection import select

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = '</script><img src=x onerror="window.hacked=1"><a href="https://example.org">link</a>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the path")


EXAMPLE = DATA.parents[1] / "results" / "example"
DEFAULT = load_sweep("default")
ON_CPU, ON_CUDA = ([case for case in DEFAULT.cases if case.on_cuda == wanted] for wanted in (False, True))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_report(browser, cli):
    """Any error or request fails the test."""
    problems, context = [], browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])

    def open_page(*words, width=1280, address=None):
        if not address:
            assert cli("report", *words, "--html", "page.html").exit_code == 0
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto(address or Path("page.html").absolute().as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []


def is_hit(case):
    return case.op == "embedding_bag" and (case["rows"], case["phase"], case["sparse"]) == (1000, "backward", True)


def cost(case):
    return (0.5 if case["sparse"] else 1) * (case.get("rows", 1000) / 1000) ** 0.3


def as_measured_on(device, run):
    """Give a simulated run all that a real one of `default` has on that device."""
    run.source, gpus = "default", (Gpu("Some GPU"),) * (device == "cuda")
    for outcome in run.outcomes.values():
        outcome.exact = {"peak_memory": 2e6}
        for own in outcome.replicates if gpus else ():
            own.metrics["wall"] = [sample + 2e-5 for sample in own.samples]
            own.cuda = {"wall": own.metrics["wall"][0], "launch_gaps": 0.0, "no_device_work": False, "sm_mhz": 1980}
    return change_environment(run, gpus=gpus, copy_bandwidth=(CopyBandwidth(device, 1, 20.0, 2**25),))


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def nights(request, tmp_path_factory):
    """Eight nights of `default`, in which three cases are 25% slower from the fifth."""
    folder, cases = tmp_path_factory.mktemp(request.param), ON_CUDA if request.param == "cuda" else ON_CPU
    for night in range(8):
        factor = 1.25 if night >= 4 else 1
        run = simulated_night(cases, night, lambda c, f=factor: cost(c) * (f if is_hit(c) else 1), pairing="steady")
        write_run(as_measured_on(request.param, replace(run, pairing=None)), folder / f"{night}.json")
    return folder


def listed(page, table="cases"):
    return page.locator(f"#{table} tbody td:first-child").all_inner_texts()


def search(page, text):
    page.fill("#filter", text)
    page.wait_for_function("text => new URLSearchParams(location.hash.slice(1)).get('filter') === text", arg=text)


def test_the_headline_names_a_regression_on_a_machine_that_did_not_run_last(open_report, tmp_path):
    for night in range(10):
        for cpu, day in (("Slow Lake", night), ("Fine Lake", night + 1)):
            factor = 1.4 if cpu == "Slow Lake" and night > 5 else 1
            run = simulated_night(bags(10, 20), day, lambda case, f=factor: f if case["rows"] == 10 else 1)
            write_run(change_environment(run, cpu=cpu), tmp_path / "runs" / f"{cpu}{night}.json")
    page = open_report("runs")
    expect(page.locator("h1")).to_have_text(re.compile(r"^Regression: 1 slower, 1 same\. That is on Slow Lake"))
    page.select_option("#view", index=1)
    expect(page.locator("#case-verdict")).not_to_contain_text("slower")
    page.locator("#conclusion a").first.click()
    expect(page.locator("#case-verdict")).to_contain_text("slower")


@pytest.mark.parametrize(
    ("factor", "end", "words", "conclusion"),
    [
        (1.25, 20, [], "Regression: 1 slower, 2 same"),
        (1.25, 16, [], "No regression: 1 faster, 2 same"),
        (1.25, 20, ["--window", 10], "No regression: 3 same"),
        (0.75, 20, [], "No regression: 1 faster, 2 same"),
    ],
)
def test_a_change_stays_until_it_is_undone_or_old(open_report, tmp_path, factor, end, words, conclusion):
    write_history(
        tmp_path / "runs", bags(9, 10, 11), 20, lambda c, night: factor if c["rows"] == 9 and 2 <= night < end else 1
    )
    expect(open_report("runs", *words).locator("h1")).to_have_text(conclusion)


def view_of(page):
    fields = [page.input_value(name) for name in ("#filter", "#verdict", "select[name=phase]", "#scaling-by")]
    return listed(page), page.inner_text("#case-name"), page.locator("th[aria-sort]").all_inner_texts(), fields


def test_the_address_holds_the_view_for_another_tab_and_for_back(open_report, nights):
    page = open_report(nights)
    steps = [
        lambda: search(page, "op=embedding_bag"),
        lambda: page.select_option("select[name=phase]", "backward"),
        lambda: page.select_option("#verdict", "same"),
        lambda: page.locator("#cases th", has_text="new time").click(),
        lambda: page.locator("#cases a").nth(3).click(),
        lambda: page.select_option("#scaling-by", "mode"),
    ]
    views = [view_of(page)]
    for step in steps:
        step()
        views.append(view_of(page))
    assert len(set(map(repr, views))) == len(views)
    assert view_of(open_report(address=page.url)) == views.pop()
    while views:
        page.go_back()
        assert view_of(page) == views.pop()


def test_every_part_follows_the_filter_or_says_that_it_does_not(open_report, nights):
    page = open_report(nights)
    expect(page.locator("#conclusion .unfiltered")).to_be_hidden()
    assert len(listed(page, "changes")) == page.inner_text("#commands").count("bagbench ab") == 2
    search(page, "rows=1000 mode=mean phase=backward")
    expect(page.locator("#matches")).to_have_text("2 of 163 cases match: 1 slower, 1 same.")
    assert len(listed(page, "changes")) == page.inner_text("#commands").count("bagbench ab") == 1
    assert page.locator("#bandwidth .scatterlayer .point").count() == len(listed(page, "versions")) == 2
    for part in ("#conclusion", "#bandwidth-section"):
        expect(page.locator(f"{part} .unfiltered")).to_be_visible()
    page.click("#clear")
    assert len(listed(page)) == 50


FILTERS = {
    "sparse": "sparse=true",
    "dense": "sparse=false",
    "rows:1000": "rows=1000",
    "backward Sparse !max !rows:1000": "phase=backward sparse=true rows=1e4,1e5",
    "ROWS = 1e3, 10_000 mode='mean'": "rows=1000,10000 mode=mean",
    "dtype=float32 op=embedding": "dtype=float32 op=embedding",
    "padding_idx=none op=embedding !phase=step,forward": "padding_idx=none op=embedding phase=backward",
    "lengths_weigh": "op=sparse_lengths_weighted_sum",
}


def test_the_filter_selects_what_where_does(open_report, nights):
    page = open_report(nights)
    device = "cuda" if listed(page)[0].endswith("cuda") else "cpu"
    for typed, words in FILTERS.items():
        search(page, typed)
        wanted = {case.id for case in select(DEFAULT, devices=[device], where=[words]).cases}
        expect(page.locator("#matches")).to_contain_text(f"{len(wanted)} of 163")
        assert set(listed(page)) <= wanted
    for typed, said in {"row=5": 'no axis "row"', "rows=10,000": "ambiguous", "nothing like it": "0 of 163"}.items():
        search(page, typed)
        expect(page.locator("#matches")).to_contain_text(said)
        expect(page.locator("#cases-pager")).to_contain_text("No case matches")


def copied(page, number=0):
    page.locator("#case-commands button").nth(number).click()
    expect(page.locator("#case-commands [role=status]").nth(number)).to_have_text("Copied.")
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def test_one_click_on_a_regression_shows_all_about_it_and_its_commands_select_it_alone(open_report, cli, nights):
    page = open_report(nights)
    link = page.locator("#conclusion a").nth(1)
    case_id = link.inner_text()
    link.click()
    expect(page.locator("#case-name")).to_have_text(case_id)
    expect(page.locator("#case-name")).to_be_focused()
    for part in ("#case-facts", "#history .main-svg", "#case-commands button"):
        expect(page.locator(part).first).to_be_in_viewport()
    facts = page.inner_text("#case-facts").lower()
    assert all(text in facts for text in ("interval", "2.15.0.dev20260105", "2.00 mb → 2.00 mb"))
    assert ("device time" in facts and "wall time" in facts) == case_id.endswith("cuda")
    for number, name in enumerate(["ab", "explain"]):
        words = copied(page, number)
        assert words[:4] == ["bagbench", name, "--base", "2.15.0.dev20260104+cpu"]
        assert cli("list", *words[words.index("--sweep") :]).stdout.split() == [case_id]


def test_commands_copied_from_the_page_of_two_named_variants_run_as_they_are(open_report, cli, write_sweep, few_pairs):
    few_pairs(2)
    sweep, names = write_sweep(small_bags([10, 100])), ("--base-name", "plain", "--new-name", "halved")
    quick = "--threshold", "500%", "--budget", "1s"
    cli("ab", "--sweep", sweep, "--new-set", "dtype=bfloat16", *names, *quick, "--json", "v.json")
    page = open_report("v.json")
    assert {"plain time", "halved time"} <= set(page.locator("#cases th").all_inner_texts()) and len(listed(page)) == 2
    case_id = page.inner_text("#case-name")
    assert cli(*copied(page)[1:], *quick, "--csv", "again.csv").exit_code == 0
    assert [line.split(",")[0] for line in Path("again.csv").read_text().splitlines()[1:]] == [case_id]


def test_one_run_sets_several_curves_on_a_chart_with_their_ratios(open_report, nights):
    page = open_report(nights / "0.json")
    assert (page.input_value("#scaling-by"), page.input_value("#scaling-size")) == ("sparse", "rows")
    assert page.locator("#scaling .legendtext").all_text_contents() == ["dense", "sparse"]
    ratios = re.findall(r"\((0\.\d+)x of dense\)", page.inner_text("#scaling-table"))
    assert len(ratios) > 1 and list(map(float, ratios)) == pytest.approx([0.5] * len(ratios), rel=0.04)
    page.select_option("#scaling-by", "mode")
    assert page.locator("#scaling .legendtext").all_text_contents() == ["sum", "mean", "max"]
    assert copied(page)[:2] == ["bagbench", "run"]


@pytest.mark.parametrize("spread", [1.0, 1.3, 7, 40, 1e5])
def test_every_time_axis_has_numbers_with_units(open_report, tmp_path, spread):
    for night in range(3):
        run = simulated_night(
            bags(10, 20), night, lambda c: 3.3 * (spread if c["rows"] == 20 else 1), noise=1e-4, pairing="x"
        )
        write_run(as_measured_on("cpu", replace(run, pairing=None)), tmp_path / "runs" / f"{night}.json")
    page = open_report("runs")
    for axis in ("#history .ytick", "#scaling .ytick", "#bandwidth .xtick"):
        expect(page.locator(axis).first).to_be_attached()
        ticks = page.locator(axis).all_text_contents()
        assert len(set(ticks)) == len(ticks) >= 2 and all(re.fullmatch(r"[\d.]+ [nµm]?s", tick) for tick in ticks)


CLIPPED = """[...document.querySelectorAll("#conclusion td, #cases td, #changes td, #case-section dd, pre")]
  .filter((cell) => cell.getBoundingClientRect().right > innerWidth || cell.scrollWidth > cell.clientWidth + 1)
  .length"""


def test_nothing_that_tells_a_change_is_clipped_on_a_phone(open_report, nights):
    for path in (nights, DATA / "format-1.json" if "cpu" in nights.name else EXAMPLE):
        page = open_report(path, width=390)
        expect(page.locator("#bandwidth .main-svg").first).to_be_visible()
        assert (page.evaluate(CLIPPED), page.evaluate("document.documentElement.scrollWidth")) == (0, 390)


def test_the_keyboard_sorts_without_losing_its_place_and_reaches_every_control(open_report, nights):
    page = open_report(nights)
    header = page.locator("#cases th button", has_text="change")
    header.focus()
    for order in ("descending", "ascending"):
        page.keyboard.press("Enter")
        expect(header).to_be_focused()
        expect(page.locator(f"#cases th[aria-sort={order}]")).to_have_text("change")
        changes = [float(text.rstrip("%")) for text in page.locator("#cases td[data-label=change]").all_inner_texts()]
        assert changes == sorted(changes, reverse=order == "descending")
    search(page, "rows=1000 mode=mean phase=backward")
    page.evaluate("addEventListener('focusin', (event) => (event.target.dataset.reached = 'yes'))")
    controls = "a:visible, button:visible, select:visible, input:visible, summary:visible"
    page.locator("#conclusion .scroll").first.focus()
    for _ in range(page.locator(f"{controls}, .scroll:visible").count() - 1):
        page.keyboard.press("Tab")
    assert page.locator(controls).evaluate_all("all => all.filter((own) => !own.dataset.reached).length") == 0


@pytest.mark.parametrize("width", [1280, 390])
def test_axe_finds_nothing_serious(open_report, nights, width):
    fewer_runs = [nights / "0.json"] if "cpu" in nights.name else [nights / "3.json", nights / "4.json"]
    for paths in ([nights], fewer_runs)[: 2 if width > 390 else 1]:
        page = open_report(*paths, width=width)
        search(page, "rows=1000,1e4 mode=mean")
        found = Axe().run(page).response["violations"]
        assert [(own["id"], own["nodes"][0]["html"]) for own in found if own["impact"] in ("serious", "critical")] == []


def test_a_newcomer_finds_the_terms_explained_and_no_stray_marks(open_report, tmp_path):
    for seed in (0, 1):
        run = simulated_run(bags(*range(10, 40)), 0, lambda c, s=seed: 1 - s * 1e-4, noise=0.2)
        write_run(run, tmp_path / f"{seed}.json")
    page = open_report("0.json", "1.json")
    text = page.inner_text("main") + page.title()
    assert not re.search(r"`|-0\.0%|its case|undefined|NaN|null", text) and "+0.0%" in text
    expect(page.locator("h1 code")).to_have_text("bagbench ab")
    assert {"case", "change", "interval", "threshold", "inconclusive"} <= set(
        page.locator("#conclusion b").all_inner_texts()
    )
    assert all(len(meaning) > 20 for meaning in page.locator("#case-facts dd.quiet").all_inner_texts())


def test_a_history_with_references_shows_the_machines_health_and_its_break(open_report, tmp_path):
    plan = [("2.12.0",)] * 6 + [("2.13.0",)] * 3
    referenced.stored(tmp_path / "runs", [referenced.night(n, own, machine=1 + (n > 3)) for n, own in enumerate(plan)])
    page = open_report("runs")
    assert page.locator("#health .legendtext").all_text_contents() == ["torch 2.12.0", "torch 2.13.0"]
    assert page.locator("#history .shapelayer path").count() == 1
    expect(page.locator("#history-breaks")).to_be_visible()


def test_a_users_own_axes_get_controls_and_curves(open_report, cli, tmp_path):
    code = "import bagbench\n@bagbench.benchmark(Size=10, kind='a')\ndef mine(case):\n    return lambda: None\n"
    (tmp_path / "mine.py").write_text(code)
    assert cli("time", "mine.py:mine", "Size=10,20", "kind=a,b", "--json", "run.json").exit_code == 0
    page = open_report("run.json")
    assert page.locator("#scaling .legendtext").all_text_contents() == ["a", "b"]
    page.select_option("select[name=Size]", "20")
    page.select_option("select[name=kind]", "b")
    assert listed(page) == ["mine.py:mine-Size:20-kind:b-cpu"]
    assert cli("list", *copied(page)[2:]).stdout.split() == listed(page)


def test_a_verdict_file_without_its_runs_still_gives_a_page(open_report, cli, tmp_path):
    write_history(tmp_path / "runs", bags(10, 20), 2, lambda case, night: 1 + night)
    assert cli("compare", "runs/0.json", "runs/1.json", "--json", "v.json").exit_code == 1
    shutil.rmtree("runs")
    page = open_report("v.json")
    assert len(listed(page)) == 2 and "slower" in page.inner_text("#case-verdict")


def test_text_from_files_stays_text(open_report, tmp_path):
    cases = [Case({"op": "embedding_bag", "rows": rows, "mode": HOSTILE}) for rows in (10, 20)]
    for night in range(3):
        run = simulated_night(cases, night, lambda case, night=night: 1 + night)
        change_environment(run, torch=f"{run.environment.torch}{HOSTILE} `{HOSTILE}`")
        write_run(run, tmp_path / "runs" / f"{night}.json")
    page = open_report("runs")
    assert HOSTILE in page.inner_text("#case-facts") and HOSTILE in page.inner_text("#conclusion")
    assert (page.locator("img, main a:not([href^='#'])").count(), page.evaluate("window.hacked")) == (0, None)
    hostile = open_report(address=f"{page.url}#series=__proto__&page=1e9&sort=constructor&filter=constructor {HOSTILE}")
    assert (hostile.locator("img").count(), hostile.evaluate("window.hacked")) == (0, None)
