import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from bagbench.cli import main

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture
def write_sweep(tmp_path):
    def write(text, name="sweep.toml"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder. An uncaught exception fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def run_pytest():
    def run(*words, env=None):
        command = [sys.executable, "-m", "pytest", "benchmarks", "-p", "no:cacheprovider", *map(str, words)]
        environment = {**os.environ, **(env or {})}
        return subprocess.run(command, cwd=ROOT, env=environment, text=True, capture_output=True, timeout=240)

    return run
