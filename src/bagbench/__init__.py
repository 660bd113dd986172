"""Bagbench runs micro-benchmarks of PyTorch's embedding operators."""

import importlib
from typing import TYPE_CHECKING, Any

from bagbench.errors import InputError
from bagbench.model.benchmark import Benchmark as _Benchmark
from bagbench.model.operator import Workload
from bagbench.model.space import Space
from bagbench.model.suite import Suite as _Suite
from bagbench.model.suite import register as _register

if TYPE_CHECKING:
    from bagbench import functional
    from bagbench.formats.frame import load_results
    from bagbench.suites.embeddings.capture.api import capture
    from bagbench.workflows.api import ab, hunt, run
    from bagbench.workflows.check import check
    from bagbench.workflows.compare import compare_runs

__all__ = [
    "InputError",
    "Space",
    "Workload",
    "ab",
    "benchmark",
    "capture",
    "check",
    "compare_runs",
    "functional",
    "hunt",
    "load_results",
    "run",
]

benchmark = _Benchmark.declare


def _embeddings() -> _Suite:
    from bagbench.suites.embeddings.suite import SUITE

    return SUITE


_register(_embeddings)

# The other public names are loaded on first use: workers have no pandas, and reading results must not import torch.
_HOMES = {
    "ab": "bagbench.workflows.api",
    "run": "bagbench.workflows.api",
    "hunt": "bagbench.workflows.api",
    "check": "bagbench.workflows.check",
    "capture": "bagbench.suites.embeddings.capture.api",
    "compare_runs": "bagbench.workflows.compare",
    "load_results": "bagbench.formats.frame",
}


def __getattr__(name: str) -> Any:
    if name == "functional":
        return importlib.import_module("bagbench.functional")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'bagbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
