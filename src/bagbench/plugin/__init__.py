"""This is the pytest plugin. conftest.py turns it on; benchmarks/ uses its `operator` marker and `measure` fixture."""

import pytest

from bagbench.plugin import xdist
from bagbench.plugin.options import pytest_addoption, remember_typed_options
from bagbench.plugin.session import SweepPlugin
from bagbench.render.streams import protect_streams

__all__ = ["pytest_addhooks", "pytest_addoption", "pytest_configure"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.register(xdist, "bagbench-xdist")


def pytest_configure(config: pytest.Config) -> None:
    protect_streams()  # This must precede pytest's and pytest-benchmark's reporters, which take hold of the streams.
    remember_typed_options(config)
    config.addinivalue_line("markers", "operator(name): run this test for each of the sweep's cases of that operator")
    config.pluginmanager.register(SweepPlugin(config), "bagbench-sweep")
