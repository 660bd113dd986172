"""What every command does with a wrong call, a bug of its own, a closed pipe, and files that must not be lost."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import DATA, bags, simulated_run, small_bags

from bagbench.files import replacing, write_text
from bagbench.formats.writer import write_run
from bagbench.scratch import clear_leftovers, scratch_folder

LONG = "x" * 300
LATIN = os.fsdecode(b"caf\xe9.json")
SIDES = ("--base", sys.executable, "--new", sys.executable)


@pytest.fixture(autouse=True)
def inputs(cli, tmp_path, monkeypatch):
    """Any measuring here would be a refusal that came too late."""
    monkeypatch.setattr("bagbench.engine.engine.Engine.__init__", None)
    for seed, (name, slowdown) in enumerate((("base", 1), ("same", 1), ("slower", 3))):
        write_run(simulated_run(bags(10, 20), seed, lambda _, times=slowdown: times), tmp_path / f"{name}.json")
    (tmp_path / "m.toml").write_text(small_bags(10))
    (tmp_path / "history").mkdir()


def bagbench(*words, before="", **how):
    code = f"{before}\nimport runpy\nrunpy.run_module('bagbench', run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, *words], text=True, timeout=120, **how)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--processes", "1000000000"], "10000"),
        (["run", "--min-rounds", "1" + "0" * 30], "10000000"),
        (["run", "--max-time", "1e9"], "limit"),
        (["selfcheck", "--budget", "1e300"], "limit"),
        (["ab", *SIDES, "--budget", "1e300"], "limit"),
        (["run", "--procs", "2"], "run --help"),
        (["list", "-k", "(" * 1000 + "a" + ")" * 1000], "limit"),
        (["list", "-k", "not " * 2000 + "a"], "limit"),
        (["compare", "base.json", "same.json", "--threshold", "a or " * 2000 + "a=5%"], "limit"),
        (["list", "--sweep", "~nobody-at-all/m.toml"], "no such user"),
        (["list", "--sweep", LONG], "too long"),
        (["run", "--sweep", "m.toml", "--out", LONG], "too long"),
        (["run", "--sweep", "m.toml", "--build", LONG], "too long"),
        (["compare", LONG, "same.json"], "too long"),
        (["gate", "same.json", "--history", LONG], "too long"),
        (["trace", "stats", LONG], "too long"),
        (["compare", "base.json", "same.json", "--json", "/dev/full"], "/dev/full: cannot be written (No space"),
        (["export", "base.json", "--out", "/dev/full"], "/dev/full: cannot be written (No space"),
        (["compare", "base.json", LATIN], r"'caf\xe9.json' is not valid UTF-8"),
        (["run", "--sweep", "m.toml", "--out", LATIN], r"'caf\xe9.json' is not valid UTF-8"),
    ],
    ids=lambda value: " ".join(word[:12] for word in value) if isinstance(value, list) else "",
)
def test_a_wrong_call_is_one_line_and_exit_2(cli, words, cause):
    result = cli(*words)
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("Warning")]
    assert (result.exit_code, line.startswith("Error: "), cause in line) == (2, True, True), line


def test_a_file_found_in_a_folder_may_have_a_latin_1_name(cli):
    shutil.copy("base.json", Path("history", LATIN))
    assert cli("report", "history", "--markdown", "report.md", "--html", "report.html").exit_code == 0
    assert "embedding" in Path("report.md").read_text(encoding="utf-8")


def test_the_longest_legal_name_can_be_written_and_a_loop_of_links_cannot(cli):
    assert cli("export", "base.json", "--out", "x" * 255).exit_code == 0
    assert "embedding_bag" in Path("x" * 255).read_text()
    Path("loop").symlink_to("loop")
    assert cli("export", "base.json", "--out", "loop").exit_code == 2


def test_a_bug_is_one_line_and_exit_3_with_a_traceback_only_on_request(cli, monkeypatch):
    monkeypatch.setattr("bagbench.cli.selection.load_sweep", lambda name, **_: {}["no\nkey"])
    monkeypatch.delenv("BAGBENCH_TRACEBACK", raising=False)
    result = cli("list", may_break=True)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, "bagbench itself broke" in line, "KeyError in test_calls.py" in line) == (3, True, True)
    monkeypatch.setenv("BAGBENCH_TRACEBACK", "1")
    result = cli("list", may_break=True)
    assert (result.exit_code, "Traceback (most recent call last)" in result.stderr) == (3, True)


def test_a_library_that_cannot_be_imported_is_no_regression():
    result = bagbench("list", before="import sys; sys.modules['click'] = None", capture_output=True)
    assert (result.returncode, len(result.stderr.splitlines()), "click" in result.stderr) == (3, 1, True)


@pytest.mark.parametrize(("new", "status"), [("same.json", 0), ("slower.json", 1)])
def test_a_closed_pipe_leaves_the_status_and_the_files_alone(new, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        words = ("compare", "base.json", new, "--json", "/dev/stdout", "--csv", "verdicts.csv")
        assert bagbench(*words, stdout=closed, stderr=closed).returncode == status
    assert len(Path("verdicts.csv").read_text().splitlines()) == 3


def test_standard_output_on_a_full_disk_is_named():
    with Path("/dev/full").open("w") as full:
        result = bagbench("list", "--sweep", "smoke", stdout=full, stderr=subprocess.PIPE)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "standard output: No space left" in line) == (2, True)


@pytest.mark.parametrize("link", [None, os.link, os.symlink], ids=["itself", "hard link", "symbolic link"])
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("m.toml", ["run", "--sweep", "m.toml", "--out"]),
        ("m.toml", ["ab", *SIDES, "--sweep", "m.toml", "--json"]),
        ("m.toml", ["explain", *SIDES, "--sweep", "m.toml", "--markdown"]),
        ("m.toml", ["bisect", sys.executable, sys.executable, "--sweep", "m.toml", "--json"]),
        ("m.toml", ["gate", "slower.json", "--history", "history", *SIDES, "--accepted", "m.toml", "--junit"]),
        ("m.toml", ["run", "--sweep", "smoke", "--build", "m.toml", "--out"]),
        ("base.json", ["compare", "base.json", "same.json", "--csv"]),
        ("base.json", ["report", "base.json", "--html"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_no_output_replaces_an_input(cli, source, words, link):
    before = Path(source).read_bytes()
    if link:
        link(source, "other-name")
    result = cli(*words, "other-name" if link else source)
    assert (result.exit_code, "is also an input" in result.stderr) == (2, True), result.stderr
    assert Path(source).read_bytes() == before


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ('trace = "data.pt"', "data.pt"),
        ('distribution = "reuse:table_configs.json:0"', "table_configs.json"),
        *(('task = "test.txt:1"', name) for name in ("test.txt", "data.pt", "table_configs.json")),
    ],
)
def test_no_output_replaces_a_file_that_the_sweep_reads(cli, line, source):
    shutil.copytree(DATA / "release-8c611b5" / "prepared", "prepared")
    Path("prepared/s.toml").write_text(f'[[sweep]]\nop = "dlrm"\n{line}\n')
    result = cli("run", "--sweep", "prepared/s.toml", "--out", f"prepared/{source}")
    assert (result.exit_code, "is also an input" in result.stderr) == (2, True), result.stderr


def test_the_next_call_clears_what_a_kill_left_even_if_it_writes_nothing(cli):
    kill = "import os, signal; os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)"
    killed = bagbench("gate", "base.json", "--history", "history", "--keep", before=kill, capture_output=True)
    assert (killed.returncode, [path.suffix for path in Path("history").iterdir()]) == (-signal.SIGKILL, [".tmp"])
    cli("gate", "same.json", "--history", "history")
    assert list(Path("history").iterdir()) == []


def test_only_abandoned_scratch_of_our_own_is_cleared():
    folder = Path("history")
    foreign = {folder / name for name in (".notes.tmp", ".notes.0123abcd.tmp", ".preparing-slides")}
    for path in (*foreign, folder / ".run.json.0123abcd.tmp"):
        path.touch()
    (folder / ".preparing-0123abcd" / "inner").mkdir(parents=True)
    with replacing(folder / "a.json") as live_file, scratch_folder(folder) as live_folder:
        write_text(folder / "b.json", "{}")
        clear_leftovers(folder)
        assert {path.name for path in folder.iterdir()} == {
            path.name for path in (*foreign, live_file, live_folder, folder / "b.json")
        }
    assert set(folder.iterdir()) == {*foreign, folder / "a.json", folder / "b.json"}
