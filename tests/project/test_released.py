"""What each release offered and stored keeps working. released.py and released_kinds.py recorded the fixtures."""

import csv
import functools
import gzip
import json
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from click.testing import CliRunner
from support import released, released_kinds
from support.helpers import DATA, ROOT

import bagbench
from bagbench.cli import main
from bagbench.formats.accepted import read_accepted

FIRST = DATA / "release-8c611b5"
LATEST = DATA / "release-ca00cb1"
RELEASES = [FIRST, LATEST]
KINDS = LATEST / "kinds"
# Today's answers are the same for every release, and slow to get.
listed_ids = functools.cache(released.listed_ids)
node_ids = functools.cache(released.node_ids)


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def recorded(file, folders=RELEASES):
    """Return a test's parameters for each entry of a recorded file: the release's folder, the key and its value."""
    return [
        pytest.param(folder, key, value, id=f"{folder.name}-{key}")
        for folder in folders
        for key, value in read(folder / file).items()
    ]


def kept_in_order(old, new):
    known = set(old)
    return [item for item in new if item in known] == old


def json_keys(value, place=""):
    if isinstance(value, list):
        return {key for item in value for key in json_keys(item, f"{place}[]")}
    # These hold whatever the machine and its shell have to say.
    if isinstance(value, dict) and not place.endswith(("machine_info", "commit_info", "variables")):
        return {place} | {key for name, item in value.items() for key in json_keys(item, f"{place}.{name}")}
    return {place}


def keys_of(path):
    """The names by which another program finds things in a file."""
    if path.suffix == ".csv":
        return set(next(csv.reader(path.read_text(encoding="utf-8").splitlines())))
    if path.suffix == ".xml":
        return {f"{node.tag}.{name}" for node in ElementTree.parse(path).iter() for name in ("", *node.attrib)}
    return json_keys(read(path))


def verdicts_in(path):
    return {case["id"]: case["verdict"] for case in read(path)["cases"]}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(cli, tmp_path, release):
    """Runs a command in a copy of the release's files."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    return lambda line: cli(*line.split())


@pytest.fixture(scope="module")
def derived(tmp_path_factory, release):
    """The folder in which today's commands have made their files from the release's runs and trace."""
    folder = tmp_path_factory.mktemp("derived")
    for name in (
        "run.json",
        "shard-1.json",
        "shard-2.json",
        "ab-base.json",
        "ab-new.json",
        "accepted.toml",
        "trace.pt",
    ):
        shutil.copy(release / name, folder)
    (folder / "history").mkdir()
    # The first release's entry names a build that is later than its runs', which it was wrong to accept.
    accepted = folder / "accepted.toml"
    accepted.write_text(accepted.read_text().replace('build = "2.15.0.dev20261203"\n', ""))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in released.DERIVED:
            result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
            assert result.exit_code in (0, 1, 3) and "itself broke" not in result.output, f"{line}: {result.output}"
    return folder


@pytest.mark.parametrize(("folder", "name", "old"), recorded("case-ids.json.gz"))
def test_a_released_sweep_has_the_same_ids_and_the_bundled_one_still_holds_them(folder, name, old):
    assert listed_ids(folder / "configs" / f"{name}.toml") == old
    assert kept_in_order(old, listed_ids(name))


@pytest.mark.parametrize(("folder", "name", "old"), recorded("node-ids.json.gz"))
def test_node_ids_are_kept(folder, name, old):
    assert kept_in_order(old, node_ids(ROOT, name))


def test_inputs_have_the_same_digests(release):
    assert released.input_digests(release / "digests.toml") == read(release / "digests.json")


@pytest.mark.parametrize(("folder", "command", "flags"), recorded("flags.json"))
def test_every_flag_takes_what_it_took(folder, command, flags):
    today = (released.command_surface() | {"pytest": released.plugin_surface()})[command]
    assert flags.keys() <= today.keys()
    for flag, new in today.items():
        old = flags.get(flag, {**new, "required": False})
        assert new["takes_value"] == old["takes_value"], flag
        assert new["required"] <= old["required"] and new["repeats"] >= old["repeats"], flag
        assert not new["choices"] or set(new["choices"]) >= set(old["choices"]) > set(), flag


@pytest.mark.parametrize(("folder", "name", "old"), recorded("python.json"))
def test_every_python_name_takes_the_same_calls(folder, name, old):
    new = released.python_surface()[name]
    by_position = [parameter for parameter in old if "POSITIONAL" in parameter[1]]
    assert new[: len(by_position)] == by_position
    assert [parameter for parameter in old if parameter not in new] == []
    added = [parameter for parameter in new if parameter not in old]
    assert [name for name, kind, default in added if default is None and not kind.startswith("VAR_")] == []


def test_input_error_is_a_value_error_that_the_api_raises(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.json") as raised:
        bagbench.load_results(tmp_path / "absent.json")
    assert isinstance(raised.value, bagbench.InputError)


@pytest.mark.parametrize(("folder", "name", "old_rows"), recorded("loaded.json.gz", [*RELEASES, KINDS]))
def test_a_stored_run_opens_whole(cli, tmp_path, folder, name, old_rows):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    rows = released.table_of(bagbench.load_results(f"{name}.json"))
    for old, new in zip(old_rows, rows, strict=True):
        assert {column: new[column] for column in old} == {
            column: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
            for column, value in old.items()
        }
    report = cli("report", f"{name}.json", "--html", "page.html")
    assert (report.exit_code, Path("page.html").stat().st_size > 0) == (0, True)


@pytest.mark.parametrize(
    "name",
    [
        *("merged.json", "compare.json", "compare.csv", "compare.xml", "gate.json", "gate.xml", "trace-stats.json"),
        *("export.csv", "export-operator-benchmark.csv", "export-hud.json", "prepared/table_configs.json"),
    ],
)
def test_a_derived_file_has_all_its_keys(release, derived, name):
    assert keys_of(release / name) - keys_of(derived / name) == set()


def test_stored_shards_merge_into_the_same_run(release, derived):
    old, new = (bagbench.load_results(folder / "merged.json") for folder in (release, derived))
    columns = ["id", "status", "reason", "median", "min"]
    assert released.table_of(new[columns]) == released.table_of(old[columns])


def test_the_sides_of_a_stored_ab_are_still_paired_and_show_their_slowdown(release, derived):
    old, new = verdicts_in(release / "ab.json"), verdicts_in(derived / "compare.json")
    assert (read(derived / "compare.json")["paired"], new.keys()) == (True, old.keys())
    slower = [[case for case, verdict in verdicts.items() if verdict == "slower"] for verdicts in (old, new)]
    assert slower[1] == slower[0] != []


def test_accepted_changes_are_still_accepted(release, derived):
    old, new = (
        {case for case, verdict in verdicts_in(folder / "gate.json").items() if verdict == "accepted"}
        for folder in (release, derived)
    )
    assert new >= old > set()


def test_the_stored_accepted_changes_open_whole():
    first, second = read_accepted(FIRST / "accepted.toml")
    assert (first.up_to, first.build, second.failing) == (9, "2.15.0.dev20261203", True)


def test_a_trace_is_prepared_as_before_and_the_stored_one_replays(release, stored, derived):
    for name in ("prepared/train.txt", "prepared/test.txt", "prepared/table_configs.json"):
        assert (derived / name).read_bytes() == (release / name).read_bytes()
    old, new = (torch.load(folder / "prepared/data.pt", weights_only=True) for folder in (release, derived))
    torch.testing.assert_close(new, old)
    Path("task.toml").write_text('[[sweep]]\nop = "dlrm"\ntask = "prepared/train.txt:1"')
    listed = stored("list --sweep task.toml")
    assert (listed.exit_code, len(listed.stdout.split())) == (0, 1)


def test_a_stored_search_resumes(release, stored, monkeypatch, tmp_path):
    # A search that missed its journal would install the builds.
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("BAGBENCH_CACHE", str(tmp_path / "cache"))
    Path("bisect.json").unlink()
    result = stored(released.BISECT)
    assert (result.exit_code, "Resuming" in result.stderr) == (1, True)
    assert [case["first_slower"] for case in read(Path("bisect.json"))["cases"]] == ["2.5.0", "2.5.0"]
    assert keys_of(release / "bisect.json") - keys_of(Path("bisect.json")) == set()


@pytest.fixture(scope="module")
def measured_today(tmp_path_factory):
    """The folder of today's pytest run of the sweep that every release measured."""
    folder = tmp_path_factory.mktemp("today")
    outputs = f"--out={folder / 'pytest-run.json'}", f"--benchmark-json={folder / 'pytest-benchmark.json'}"
    released.run_pytest(ROOT, "--benchmark-only", f"--sweep={FIRST / 'sweep.toml'}", "--processes=2", *outputs)
    return folder


def test_a_new_run_has_the_same_names_and_keys_and_compares_with_an_old_one(release, measured_today):
    for name in ("pytest-run.json", "pytest-benchmark.json"):
        old, new = ([row["fullname"] for row in read(side / name)["benchmarks"]] for side in (release, measured_today))
        assert new == old
        missing = keys_of(release / name) - keys_of(measured_today / name)
        # A process that had its core to itself stores neither of these keys.
        assert {key for key in missing if not key.endswith((".preempted", ".taken_off"))} == set()
    ratios = bagbench.compare_runs(release / "run.json", measured_today / "pytest-run.json")["ratio"]
    assert ratios.notna().sum() == len(read(release / "run.json")["benchmarks"])


def test_an_explanation_has_all_its_keys(cli, tmp_path, monkeypatch, few_pairs):
    # Fewer worker processes give the same keys in less time.
    monkeypatch.setattr("bagbench.workflows.explain._PAIRS", 2)
    few_pairs(1)
    shutil.copy(FIRST / "sweep.toml", tmp_path)
    cli(*released.EXPLAIN.split(), "--base", sys.executable, "--new", sys.executable)
    for folder in RELEASES:
        missing = keys_of(folder / "explain.json") - keys_of(Path("explain.json"))
        # The builds of the stored file differed, and these do not.
        assert {key for key in missing if not key.startswith((".differences", ".cases[].causes[]"))} == set()


@pytest.fixture
def kinds(cli, tmp_path):
    """Runs a command in a copy of the files of the further kinds."""
    shutil.copytree(KINDS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "empty").mkdir()
    return lambda line: cli(*line.split())


def conclusions_in(path):
    """Return the exit status, and what a verdict file says of each case's time and metrics."""
    conclusions = {"exit_status": read(path)["exit_status"]}
    for case in read(path)["cases"]:
        conclusions[case["id"]] = case["verdict"], case["by_reference"]
        for name, metric in case["metrics"].items():
            conclusions[case["id"], name] = metric["verdict"], metric["accepted_by"]
    return conclusions


@pytest.mark.parametrize(("name", "line"), released_kinds.JUDGING.items(), ids=released_kinds.JUDGING)
def test_stored_runs_of_each_kind_get_the_verdicts_that_the_release_gave(kinds, name, line):
    kinds(f"{line} --json today.json")
    expected = conclusions_in(KINDS / f"{name}.json")
    if name.endswith("nights"):  # Other programs took up to 40% of these nights, which the release let pass undecided.
        expected["exit_status"] = 3
    assert conclusions_in(Path("today.json")) == expected
    assert keys_of(KINDS / f"{name}.json") - keys_of(Path("today.json")) == set()


def test_the_stored_sides_of_two_variants_get_the_verdicts_of_their_ab(kinds):
    kinds(f"{released_kinds.JUDGING['compare-variants']} --json today.json --junit today.xml")
    assert conclusions_in(Path("today.json")) == conclusions_in(KINDS / "ab-variants.json")
    assert keys_of(KINDS / "ab-variants.csv") - keys_of(Path("compare-variants.csv")) == set()
    assert keys_of(KINDS / "ab-variants.xml") - keys_of(Path("today.xml")) == set()


def test_a_stored_verdict_file_with_metrics_is_reported(kinds):
    assert "Peak memory is worse in 1 case" in kinds("report ab-variants.json").stdout


@pytest.mark.parametrize(("folder", "name", "old"), recorded("case-ids.json.gz", [KINDS]))
def test_captured_sweeps_and_the_axes_of_ranks_have_the_same_ids(folder, name, old):
    assert released.listed_ids(folder / name) == old


def test_a_users_kernel_and_benchmark_have_the_same_ids_and_inputs(kinds):
    Path("mine.toml").write_text(
        '[[sweep]]\nop = "mine.py:gather"\ndim = 8\n'
        '[[sweep]]\nop = "embedding_bag"\nrows = 10\ndim = 4\nbags = 4\nbag_size = 4\nimpl = "mine.py:my_bag"\n'
    )
    assert kinds("run --sweep mine.toml --processes 1 --out today.json").exit_code == 0
    for name in ("kernel.json", "benchmark.json"):
        assert bagbench.compare_runs(name, "today.json")["ratio"].notna().sum() == 1


def test_a_stored_placement_is_read_again_and_its_rule_places_as_before(kinds):
    kinds(f"{released_kinds.PLACE} --placement size_greedy,placement.json --dry-run --json today.json")
    (old,) = read(KINDS / "placement.json")["placements"]
    assert [new["device_of"] for new in read(Path("today.json"))["placements"]] == [old["device_of"]] * 2
    assert keys_of(KINDS / "placement.json") - keys_of(Path("today.json")) == set()


def test_the_package_has_a_version_that_no_release_had():
    version = re.search(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert version not in {read(folder / "run.json")["bagbench"]["version"] for folder in RELEASES}
