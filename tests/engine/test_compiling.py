"""A user's code gets the time to compile, a folder of its own for that, and survives an interruption."""

import json
import subprocess
import sys
from pathlib import Path

from support.own_code import kernel

FOLDER_OF_EXTENSIONS = """
import os, pathlib, sys
from unittest import mock
version = mock.Mock(git_version=None)  # The real torch would take seconds to import.
sys.modules["torch"] = mock.Mock(__file__="torch", __version__=sys.argv[2], version=version)
sys.modules["torch._functorch.config"] = mock.Mock()
from bagbench.engine.worker import compilers
compilers.before_import(pathlib.Path(sys.argv[1]))
print(os.environ["TORCH_EXTENSIONS_DIR"], flush=True)
sys.stdin.read()
"""


def test_a_slow_first_call_gets_its_time_and_a_line_of_progress(cli, monkeypatch):
    monkeypatch.setattr("bagbench.engine.process._FIRST_NOTICE_SECONDS", 1.0)
    slow_once = "import time\nif not hasattr(mine, 'is_compiled'):\n    mine.is_compiled = time.sleep(4)\n"
    Path("mine.py").write_text(kernel(slow_once + "return real(ids, table, *rest, **options)"))
    result = cli(
        "time", "embedding_bag", "rows=100", "bags=4", "impl=mine.py:mine", "--case-timeout=3", "--json=r.json"
    )
    assert (result.exit_code, len(json.loads(Path("r.json").read_text())["benchmarks"])) == (0, 1)
    assert "mine.py:mine is still in its first calls, and may be compiling" in result.stderr


def test_each_build_has_its_own_folder_and_only_a_dead_compilations_lock_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    source = tmp_path / "ext.py"
    source.touch()

    def start(version):
        command = [sys.executable, "-c", FOLDER_OF_EXTENSIONS, source, version]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return worker, Path(worker.stdout.readline().strip())

    compiling, folder = start("1")
    lock = folder / "own_bag" / "lock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    beside, same_folder = start("1")
    other_build, other_folder = start("2")
    assert (same_folder, folder.parent, other_folder != folder, lock.exists()) == (folder, tmp_path, True, True)
    for worker in (compiling, beside):
        worker.communicate()

    after, _ = start("1")
    assert not lock.exists()
    for worker in (after, other_build):
        worker.communicate()
