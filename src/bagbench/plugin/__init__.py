"""The pytest plugin. conftest.py turns it on, and benchmarks/ uses its `operator` marker and `measure` fixture."""

import pytest

from bagbench.plugin import xdist
from bagbench.plugin.options import pytest_addoption, remember_typed_options
from bagbench.plugin.session import SweepPlugin
from bagbench.render.streams import protect_streams

__all__ = ["pytest_addhooks", "pytest_addoption", "pytest_configure"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.register(xdist, "bagbench-xdist")


def pytest_configure(config: pytest.Config) -> None:
    # The streams are protected before pytest's and pytest-benchmark's reporters take hold of them.
    protect_streams()
    remember_typed_options(config)
    config.addinivalue_line("markers", "operator(name): run this test for each of the sweep's cases of that operator")
    config.pluginmanager.register(SweepPlugin(config), "bagbench-sweep")
