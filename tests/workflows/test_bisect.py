"""The search, on builds whose times are simulated. scripts/search_quality.py does it with real workers."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from support import released
from support.helpers import DATA, simulated_run, small_bags

from bagbench.engine.pool import UnusableBuild, UnusableCode
from bagbench.judge.bisection import BisectFinding, BisectStatus, Problem, Result, Step, problem_of
from bagbench.judge.comparison import Comparison
from bagbench.model.verdict import Kind, Reason, Verdict

BUILDS = [f"2.{minor}.0" for minor in range(4, 12)]


@pytest.fixture
def bisect(cli, write_sweep, monkeypatch):
    """`times(rows, build)` is a factor, or the status of a case that has no time. `raises` has errors by build."""
    seeds = itertools.count()

    def run(times, rows=(10, 11), wont_install=(), interrupt_at=None, processes=10, words=(), raises=None):
        run.compared, run.installed = [], set()

        def resolve_build(typed, _):
            if BUILDS.index(typed) in wont_install:
                raise UnusableBuild("Installing failed")
            run.installed.add(typed)
            return typed

        def side_run(cases, build):
            planted = {case.id: times(case["rows"], build) for case in cases}
            factors = {case_id: 1 if isinstance(time, str) else time for case_id, time in planted.items()}
            result = simulated_run(cases, next(seeds), lambda case: factors[case.id], processes, 0.003, pairing="p")
            for case_id in (case_id for case_id, time in planted.items() if isinstance(time, str)):
                result.outcomes[case_id].give_up(planted[case_id], "planted")
            return result

        def measure_pair(sweep, sides, settings, thresholds, *_):
            if len(run.compared) == interrupt_at:
                raise KeyboardInterrupt
            for side in sides:
                if error := (raises or {}).get(BUILDS.index(side.build)):
                    raise error("planted", side)
            run.compared.append([BUILDS.index(side.build) for side in sides])
            return Comparison(*(side_run(sweep.cases, build) for build in run.compared[-1]), thresholds)

        monkeypatch.setattr("bagbench.engine.builds.resolve_build", resolve_build)
        monkeypatch.setattr("bagbench.workflows.bisect.measure_pair", measure_pair)
        run.result = cli(
            "bisect", *BUILDS, "--sweep", write_sweep(small_bags(list(rows))), "--json", "found.json", *words
        )
        return json.loads(Path("found.json").read_text())["cases"] if Path("found.json").exists() else None

    return run


def slower_from(first):
    return lambda rows, build: 1.2 if rows != 10 and build >= first else 1.0


@pytest.mark.parametrize("first", range(1, 8))
def test_the_build_is_named_in_five_comparisons(bisect, first):
    cases = bisect(slower_from(first), rows=(10, 11, 12))
    assert [case["first_slower"] for case in cases] == [None, BUILDS[first], BUILDS[first]]
    assert (bisect.result.exit_code, bisect.compared[-1]) == (1, [first - 1, first])
    assert len(bisect.compared) <= 5 and len(bisect.installed) <= 5


def test_nothing_slower_takes_one_comparison(bisect):
    assert [case["status"] for case in bisect(lambda rows, build: 1 - build / 20)] == ["not_slower"] * 2
    assert (bisect.result.exit_code, bisect.compared) == (0, [[0, 7]])


def test_cases_that_slowed_in_different_builds(bisect):
    cases = bisect(lambda rows, build: 1.2 if build >= rows else 1.0, rows=(2, 6))
    assert [case["first_slower"] for case in cases] == [BUILDS[2], BUILDS[6]]


def test_a_broken_build_gives_a_range_only_where_it_hides_the_step(bisect):
    case = bisect(slower_from(4), wont_install=[3])[1]
    assert (case["status"], case["first_slower"], case["candidates"]) == ("range", None, BUILDS[3:5])
    assert "Stepped over 2.7.0: Installing failed" in bisect.result.stderr
    assert bisect(slower_from(6), wont_install=[0, 3, 7])[1]["first_slower"] == BUILDS[6]


def test_code_that_a_build_cannot_run_is_a_mistake_only_in_the_newest(bisect):
    bisect(slower_from(5), raises={7: UnusableCode})
    assert (bisect.result.exit_code, bisect.compared) == (2, [])
    assert bisect(slower_from(5), raises={0: UnusableCode, 7: UnusableBuild})[1]["first_slower"] == BUILDS[5]
    assert all(f"Stepped over {BUILDS[build]}: planted" in bisect.result.stderr for build in (0, 7))


def test_a_case_that_old_builds_lack_starts_later(bisect):
    cases = bisect(lambda rows, build: "unsupported" if rows == 11 and build < 2 else slower_from(5)(rows, build))
    assert [case["first_slower"] for case in cases] == [None, BUILDS[5]]


def test_a_case_for_an_absent_device_costs_no_comparison(bisect):
    cases = bisect(lambda rows, build: "skipped" if rows == 11 else 1.0)
    assert ([case["status"] for case in cases], bisect.compared) == (["not_slower", "not_compared"], [[0, 7]])


@pytest.mark.parametrize(
    ("oldest", "newest", "status", "problem", "words"),
    [
        ("unsupported", "failed", 1, "fails", "Failed in the newest build: 1 case"),
        ("skipped", "failed", 1, "fails", "Failed in the newest build: 1 case"),
        (1.0, "failed", 1, "fails", "Failed in the newest build: 1 case"),
        (1.0, "unsupported", 1, "now_unsupported", "No longer supported in the newest build: 1 case"),
        (1.0, "skipped", 3, "not_measured", "No answer"),
        ("failed", 1.0, 0, None, "2 not slower"),
        ("failed", "unsupported", 0, None, "1 not compared"),
        ("unsupported", "unsupported", 0, None, "1 not compared"),
    ],
)
def test_a_case_without_a_time_at_either_end(bisect, oldest, newest, status, problem, words):
    cases = bisect(lambda rows, build: {0: oldest, 7: newest}.get(build, 1.0) if rows == 11 else 1.0)
    assert (bisect.result.exit_code, [case["problem"] for case in cases]) == (status, [None, problem])
    assert words in bisect.result.stdout.splitlines()[0]


def test_a_newest_build_that_does_not_install_leaves_no_answer(bisect):
    assert [case["status"] for case in bisect(lambda rows, build: 1.0, wont_install=[7])] == ["not_slower"] * 2
    assert bisect.result.exit_code == 3


@pytest.mark.parametrize(("factor", "status"), [(1.2, 0), (9.7, 3)])
def test_an_unresolved_case_that_looks_much_slower_leaves_no_answer(bisect, factor, status):
    cases = bisect(lambda rows, build: factor if build == 7 else 1.0, processes=1)
    assert ({case["status"] for case in cases}, bisect.result.exit_code) == ({"unresolved"}, status)


def test_a_case_that_load_left_undecided_leaves_no_answer():
    overall = Verdict("case", Kind.INCONCLUSIVE, Reason.BUSY, ratio=1.01)
    problem = problem_of(BisectFinding(BisectStatus.UNRESOLVED, overall=overall), {Step(0, 1): Result(overall)}, 1, ())
    assert (problem, problem.status) == (Problem.BUSY, 3)


def test_a_search_that_cannot_go_on_does_not_forget_the_slowdown(bisect):
    bisect(lambda rows, build: slower_from(5)(rows, build) if len(bisect.compared) == 1 else "skipped")
    assert (bisect.result.exit_code, "could not go on" in bisect.result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("stored", "status"),
    [
        (["failed", None, None, None, "unsupported: no kernel", [0, 1]], 1),
        (["unsupported", None, None, None, "unsupported: no kernel", [1]], 1),
        (["unsupported", None, None, None, "skipped: needs 9 GB", [1]], 3),
        (["unsupported", None, None, None, "failed: crashed", [0, 1]], 2),
        (["inconclusive", 9.7, None, None, "one process a side", []], 3),
    ],
)
def test_a_journal_of_format_1_gives_the_right_status(cli, tmp_path, monkeypatch, stored, status):
    monkeypatch.setattr("bagbench.engine.builds.resolve_build", lambda *_: pytest.fail("it missed the journal"))
    shutil.copytree(DATA / "release-8c611b5" / "search", tmp_path / "search")
    shutil.copy(DATA / "release-8c611b5" / "sweep.toml", tmp_path)
    (path,) = tmp_path.glob("search/*/.search.json")
    journal = json.loads(path.read_text())
    journal["steps"] = [{"step": [0, 1, False], "cases": dict.fromkeys(journal["steps"][0]["cases"], stored)}]
    path.write_text(json.dumps(journal))
    assert cli(*released.BISECT.split()).exit_code == status


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_file_that_cannot_be_written_costs_neither_the_result_nor_the_search(bisect):
    bisect(slower_from(5), words=["--markdown", "/dev/full"])
    assert (bisect.result.exit_code, "1 found" in bisect.result.stdout) == (1, True)
    assert (bisect(slower_from(5))[1]["first_slower"], bisect.compared) == (BUILDS[5], [])


def test_a_gradual_slowdown_is_called_one(bisect):
    cases = bisect(lambda rows, build: 1.03**build)
    assert {(case["status"], case["first_slower"]) for case in cases} == {("gradual", None)}
    assert bisect.result.exit_code == 1


def test_a_step_that_is_not_confirmed_names_no_build(bisect):
    cases = bisect(lambda rows, build: slower_from(5)(rows, build) if len(bisect.compared) < 5 else 1.0)
    assert (cases[1]["status"], cases[1]["first_slower"]) == ("unresolved", None)


def test_an_interrupted_search_resumes_and_a_finished_one_does_not(bisect):
    bisect(slower_from(5), interrupt_at=3)
    assert bisect.result.exit_code == 130
    assert (bisect(slower_from(5))[1]["first_slower"], len(bisect.compared)) == (BUILDS[5], 2)
    assert (bisect(slower_from(2))[1]["first_slower"], len(bisect.compared)) == (BUILDS[2], 5)


def test_interpreters_that_do_not_run_are_stepped_over(cli, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("not a program")
    result = cli("bisect", "./a", "./b", "--sweep", "smoke")
    assert (result.exit_code, "cannot run a worker" in result.stderr) == (2, True)
