"""Refuses xdist, whose workers would time their cases at once and so disturb one another."""

import argparse
import importlib.util
from pathlib import Path

import pytest

from bagbench.errors import InputError
from bagbench.plugin.failures import failing_in_one_line


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Accept -n without xdist, since pytest would call it unknown, which invites the user to install it."""
    if pluginmanager.is_blocked("xdist") or importlib.util.find_spec("xdist") is None:
        # The public call refuses short options in lower case.
        parser.getgroup("bagbench")._addoption("-n", "--numprocesses", dest="absent_xdist", help=argparse.SUPPRESS)


def _names_benchmarks(config: pytest.Config) -> bool:
    """Tell from the paths whether benchmarks are selected, since xdist's first process collects nothing."""
    folder = (config.rootpath / "benchmarks").resolve()
    paths = [Path(config.invocation_params.dir, word.partition("::")[0]).resolve() for word in config.args]
    return any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in paths)


def refusal() -> InputError:
    return InputError(
        "xdist would time several cases at once, and they would disturb one another. "
        "Leave out -n. To split a sweep between machines, use --shard."
    )


def pytest_configure(config: pytest.Config) -> None:
    """Refuse xdist before it starts a worker."""
    option = config.getoption
    if option("help") or option("markers"):
        return
    wants_absent_xdist = option("absent_xdist", None) not in (None, "0")
    wants_xdist = wants_absent_xdist or option("dist", "no") != "no"
    is_idle = option("collectonly") or option("benchmark_skip")
    is_timing = not is_idle and (option("benchmark_enable") or not option("benchmark_disable"))
    with failing_in_one_line():
        if wants_xdist and is_timing and _names_benchmarks(config):
            raise refusal()
        if wants_absent_xdist:
            raise InputError("-n needs pytest-xdist, which is not loaded. Install it, or leave out -n.")
