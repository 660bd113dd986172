"""pytest as a CI job calls it: its first run, a user's own benchmark beside ours, and calls that must be refused."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import forking
from support.helpers import DATA, ROOT, small_bags

from bagbench import InputError, load_results
from bagbench.plugin import bridge

MINE = "def test_mine(benchmark):\n    benchmark.extra_info['visits'] = 3\n    benchmark(sum, range(9))\n"


def project(folder):
    """A user's project, with one case of ours and one benchmark of their own."""
    (folder / "benchmarks").mkdir()
    shutil.copy(ROOT / "conftest.py", folder)
    shutil.copy(ROOT / "benchmarks" / "test_embedding_bag.py", folder / "benchmarks")
    (folder / "benchmarks" / "test_mine.py").write_text(MINE)
    (folder / "pytest.ini").touch()
    (folder / "m.toml").write_text(small_bags(10))
    return folder


def run_in(folder, *words, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "pytest", "benchmarks", "-q", "--sweep=m.toml", "--processes=1", *words]
    return forking.run(command, cwd=folder, stdout=stdout, stderr=subprocess.STDOUT)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("job"))
    result = run_in(
        folder,
        *("--benchmark-autosave", "--benchmark-compare", "--benchmark-compare-fail=median:5%"),
        *("--benchmark-max-time=0.001", "--benchmark-json=all.json", "--benchmark-histogram=pictures/times"),
    )
    return SimpleNamespace(folder=folder, result=result)


def test_a_jobs_first_run_warns_and_is_saved(first_run):
    assert first_run.result.returncode == 0, first_run.result.stdout
    assert "Warning: --benchmark-compare finds no saved run" in first_run.result.stdout
    assert "measured" in set(load_results(first_run.folder / ".benchmarks")["status"])


def test_the_json_file_keeps_a_users_own_benchmark(first_run):
    entries = json.loads((first_run.folder / "all.json").read_text())["benchmarks"]
    assert [entry["name"].partition("[")[0] for entry in entries] == ["test_embedding_bag", "test_mine"]


def test_the_histogram_is_drawn(first_run):
    assert "<svg" in (first_run.folder / "pictures" / "times-embedding_bag_forward_cpu.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", "2", "--benchmark-only"], "xdist would time several cases at once"),
        (["-n", "2", "-p", "no:xdist"], "xdist would time several cases at once"),
        (["--benchmark-json=m.toml"], "m.toml: is also an input"),
        (["-k", "(" * 1000 + "a" + ")" * 1000], "is too long"),
    ],
    ids=["xdist", "xdist absent", "overwriting", "nested -k"],
)
def test_a_wrong_call_is_one_line_and_changes_nothing(tmp_path, words, message):
    result = run_in(project(tmp_path), *words)
    (line,) = result.stdout.splitlines()
    assert (result.returncode, message in line) == (2, True), line
    assert ((tmp_path / "m.toml").read_text(), (tmp_path / "results").exists()) == (small_bags(10), False)


def test_a_bug_is_exit_3_without_a_traceback(tmp_path, monkeypatch):
    monkeypatch.delenv("BAGBENCH_TRACEBACK", raising=False)
    (project(tmp_path) / "benchmarks" / "conftest.py").write_text(
        "from bagbench.plugin import session\nsession.run_sweep = lambda *_: 1 / 0\n"
    )
    result = run_in(tmp_path)
    assert (result.returncode, "bagbench itself broke" in result.stdout) == (3, True)
    assert "Traceback" not in result.stdout


@pytest.mark.fresh_workers
def test_a_closed_pipe_is_no_failure_and_loses_no_run(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        words = ("-k", "embedding", "--benchmark-autosave", "--benchmark-compare")
        assert run_in(project(tmp_path), *words, stdout=closed).returncode == 0
    assert list(load_results(tmp_path / ".benchmarks")["status"]) == ["measured"]


def checked(**overrides):
    """Checks a session of pytest-benchmark's that has these options, and one item named `case`."""
    unset = dict.fromkeys(["xdist_warning", "compare", "compare_fail", "json", "save", "autosave", "quiet"])
    storage = SimpleNamespace(query=lambda: ["0001_saved.json"])
    session = SimpleNamespace(**unset | {"histogram": False, "compared_mapping": {}, "storage": storage} | overrides)
    bridge.check_before_measuring(SimpleNamespace(_benchmarksession=session), {"case"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"compare": ""}, "names no run"),
        ({"compare": "", "autosave": "name"}, "names no run"),
        ({"compare": True}, "no saved run to compare with"),
        ({"compare": "9999", "autosave": "name"}, "no saved run to compare with"),
        ({"compare": True, "compared_mapping": {"0001": {"another case": {}}}}, "holds any of these cases"),
        ({"compare_fail": ["min:5%"], "autosave": "name"}, "Add --benchmark-compare"),
        ({"histogram": ""}, "needs a prefix"),
        ({"histogram": "times"}, "needs pygal"),
    ],
)
def test_what_would_come_to_nothing_is_refused_before_measuring(monkeypatch, overrides, message):
    monkeypatch.setitem(sys.modules, "pytest_benchmark.histogram", None)
    with pytest.raises(InputError, match=message):
        checked(**overrides)


def test_pytest_benchmark_compares_in_a_clone_without_the_dev_extra(tmp_path):
    for name in ("hypothesis", "yaml", "playwright", "pygal"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('{name}')")
    run = DATA / "release-8c611b5" / "run.json"
    command = [sys.executable, "-m", "pytest_benchmark", f"--storage={tmp_path}", "compare", run]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = subprocess.run(command, cwd=ROOT, env=environment, text=True, capture_output=True, timeout=120)
    assert (result.returncode, "test_embedding_bag[" in result.stdout) == (0, True), result.stderr
