"""Pages of unusual runs, and the commands that a page offers."""

import shutil
from pathlib import Path

from playwright.sync_api import expect
from support import referenced
from support.helpers import bags, change_environment, simulated_night, small_bags, write_history
from support.pages import REGRESSED, copied, legend, listed

from bagbench.formats.writer import write_run
from bagbench.model.case import Case

HOSTILE = '</script><img src=x onerror="window.hacked=1"><a href="https://example.org">link</a>'


def test_one_click_on_a_regression_shows_all_about_it_and_its_commands_select_it_alone(show, cli):
    page = show("history")
    page.locator("#conclusion a[data-case]").first.click()
    expect(page.locator("#case-name")).to_have_text(REGRESSED.id)
    for part in ("#case-facts", "#history .main-svg", "#case-commands button"):
        expect(page.locator(part).first).to_be_in_viewport()
    facts = page.inner_text("#case-facts").lower()
    assert all(text in facts for text in ("interval", "2.15.0.dev20260110", "2.00 mb → 2.00 mb"))
    for number, name in enumerate(["ab", "explain"]):
        words = copied(page, number)
        assert words[:4] == ["bagbench", name, "--base", "2.15.0.dev20260109+cpu"]
        assert cli("list", *words[words.index("--sweep") :]).stdout.split() == [REGRESSED.id]


def test_a_command_copied_from_the_page_of_two_named_variants_runs_as_it_is(open_report, cli, write_sweep, few_pairs):
    """The threshold is so wide that no noise can make either command exit with a regression."""
    few_pairs(2)
    names = "--base-name", "plain", "--new-name", "halved"
    quick = "--threshold", "500%", "--budget", "1s"
    sweep = write_sweep(small_bags([10, 100]))
    cli("ab", "--sweep", sweep, "--new-set", "dtype=bfloat16", *names, *quick, "--json", "v.json")
    page = open_report("v.json")
    assert {"plain time", "halved time, derived"} <= set(page.locator("#cases th").all_inner_texts())
    case_id, _ = listed(page)
    page.locator("#cases a").first.click()
    assert cli(*copied(page)[1:], *quick, "--csv", "again.csv").exit_code == 0
    assert [line.split(",")[0] for line in Path("again.csv").read_text().splitlines()[1:]] == [case_id]


def test_a_history_with_two_references_shows_the_machines_health_and_its_break(open_report, tmp_path):
    references = ["2.12.0"] * 6 + ["2.13.0"] * 3
    nights = [referenced.night(number, (name,), cases=bags(10)) for number, name in enumerate(references)]
    referenced.stored(tmp_path / "runs", nights)
    page = open_report("runs", with_charts=True)
    assert legend(page, "health") == ["torch 2.12.0", "torch 2.13.0"]
    expect(page.locator("#history .shapelayer path")).to_have_count(1)
    expect(page.locator("#history-help")).to_contain_text("A grey line is a break")


def test_a_users_own_axes_get_menus_and_curves(open_report, cli, tmp_path):
    code = "import bagbench\n@bagbench.benchmark(Size=10, kind='a')\ndef mine(case):\n    return lambda: None\n"
    (tmp_path / "mine.py").write_text(code)
    assert cli("time", "mine.py:mine", "Size=10,20", "kind=a,b", "--json", "run.json").exit_code == 0
    page = open_report("run.json")
    assert legend(page, "scaling") == ["a", "b"]
    page.click("#axis-menus summary")
    page.select_option("select[name=Size]", "20")
    page.select_option("select[name=kind]", "b")
    assert listed(page) == ["mine.py:mine-Size:20-kind:b-cpu"]
    page.click("#cases a")
    words = copied(page)
    assert words[:2] == ["bagbench", "run"] and cli("list", *words[2:]).stdout.split() == listed(page)


def test_a_verdict_file_without_its_runs_still_gives_a_page(open_report, cli, tmp_path):
    write_history(tmp_path / "runs", bags(10, 20), 2, lambda case, night: 1 + night)
    assert cli("compare", "runs/0.json", "runs/1.json", "--json", "v.json").exit_code == 1
    shutil.rmtree("runs")
    page = open_report("v.json")
    assert len(listed(page)) == 2 and "slower" in page.inner_text("#case-verdict")
    expect(page.locator("#conclusion li")).to_contain_text(["are not at hand"])


def test_text_from_files_stays_text(open_report, tmp_path):
    cases = [Case({"op": "embedding_bag", "rows": rows, "mode": HOSTILE}) for rows in (10, 20)]
    for night in range(3):
        run = simulated_night(cases, night, lambda case, night=night: 1 + night)
        change_environment(run, torch=f"{run.environment.torch}{HOSTILE} `{HOSTILE}`")
        write_run(run, tmp_path / "runs" / f"{night}.json")
    page = open_report("runs", with_charts=True)
    assert HOSTILE in page.inner_text("#case-facts") and HOSTILE in page.inner_text("#conclusion")
    choices = f"series=__proto__&page=1e9&sort=constructor&at=]&case={HOSTILE}&filter=constructor {HOSTILE}"
    page.evaluate("choices => location.hash = choices", choices)
    expect(page.locator("#case-name")).to_have_text(HOSTILE)
    assert (page.locator("img, main a:not([href^='#'])").count(), page.evaluate("window.hacked")) == (0, None)
