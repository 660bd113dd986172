import compileall
import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import forking

from bagbench.cli import main
from bagbench.engine.pool import WorkerPool
from bagbench.errors import BROKE_PREFIX

# `pytest-benchmark compare` imports this file too, in a clone that may lack the dev extra.
with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
    settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
BANDWIDTHS = {}


def pytest_sessionstart():
    """Where Python is told not to write bytecode, each of the hundreds of workers would compile the package again."""
    compileall.compile_dir(ROOT / "src", quiet=2)
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports torch and pandas, whose objects the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def outside_xdist():
    """A pytest that a test starts would otherwise take itself for a worker of this one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_extensions_folder(tmp_path_factory):
    """Each file of a user's gets a folder for its extensions, which would otherwise pile up in the home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path_factory.mktemp("extensions")))
        yield


@pytest.fixture(scope="session", autouse=True)
def forked_workers(outside_xdist, own_extensions_folder):
    if sys.platform != "linux":
        yield
        return
    with forking.servers() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv(forking.SERVERS, folder)
        patch.setattr(subprocess, "Popen", forking.WorkersPopen)
        yield


@pytest.fixture
def c_compiler(tmp_path_factory, monkeypatch):
    """The least work is compiled once for all tests, and not into the home."""
    if not any(map(shutil.which, ("cc", "gcc", "clang"))):
        pytest.skip("needs a C compiler")
    monkeypatch.setenv("BAGBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def fresh_workers(request, monkeypatch):
    if any(map(request.node.get_closest_marker, ("fresh_workers", "cuda"))):
        monkeypatch.delenv(forking.SERVERS, raising=False)


@pytest.fixture(autouse=True)
def machine_measured_once(monkeypatch):
    """Finding the idlest core and the copy bandwidth would cost each of hundreds of commands half a second."""
    measure = WorkerPool.copy_bandwidth

    def copy_bandwidth(pool, device, threads, cores):
        if not BANDWIDTHS.get((device, threads)):
            BANDWIDTHS[device, threads] = measure(pool, device, threads, cores)
        return BANDWIDTHS[device, threads]

    monkeypatch.setattr(WorkerPool, "copy_bandwidth", copy_bandwidth)
    monkeypatch.setattr("bagbench.engine.host._LOAD_SECONDS", 0.001)


@pytest.fixture(autouse=True)
def usual_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def few_pairs(monkeypatch):
    """Each pair of processes takes seconds to start, and most tests of a comparison are not about its precision."""
    return lambda count: monkeypatch.setattr("bagbench.workflows.until_decided.MOST_PAIRS", count)


@pytest.fixture
def write_sweep(tmp_path):
    def write(text, name="sweep.toml"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder. Unless `may_break`, a bug that it reports fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*words, may_break=False):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert may_break or BROKE_PREFIX not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def run_pytest():
    def run(*words, env=None):
        command = [sys.executable, "-m", "pytest", "benchmarks", "-p", "no:cacheprovider", *map(str, words)]
        return forking.run(command, cwd=ROOT, env={**os.environ, **(env or {})})

    return run
