"""A stored run describes its machine and its commit as pytest-benchmark's own files do."""

import subprocess

import cpuinfo
import pytest
from pytest_benchmark.plugin import pytest_benchmark_generate_machine_info
from pytest_benchmark.utils import get_commit_info

from bagbench.workflows import provenance

COMMITTED = ["init", "add notes", "commit -m first"]


def test_the_machine_is_described_alike(monkeypatch):
    monkeypatch.setattr(cpuinfo, "get_cpu_info", lambda: {"brand_raw": "Some CPU"})
    assert provenance.machine_info() == pytest_benchmark_generate_machine_info()


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").touch()

    def run(line):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.org"]
        subprocess.run(["git", *identity, *line.split()], check=True, capture_output=True)

    return run


@pytest.mark.parametrize(
    "commands",
    [
        [],
        COMMITTED,
        [*COMMITTED, "rm notes"],
        [*COMMITTED, "tag -a v1-rc -m tagged", "checkout --detach"],
        [*COMMITTED, "remote add origin /somewhere/project.git"],
    ],
    ids=["no checkout", "clean", "dirty", "detached at a tag", "with a remote"],
)
def test_the_commit_is_described_alike(git, commands):
    for line in commands:
        git(line)
    assert provenance.commit_info() == get_commit_info()


def test_a_checkout_without_a_commit_is_unknown_and_no_error(git):
    git("init")
    ours = provenance.commit_info()
    assert ours.keys() == get_commit_info().keys()
    assert ours["id"] == "unknown"
