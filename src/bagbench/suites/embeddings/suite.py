"""What the embedding suite offers to the rest of bagbench."""

import importlib
import pkgutil
from collections.abc import Iterable

from bagbench.model.advice import AdvisedTable, Proposal
from bagbench.model.benchmark import Benchmark
from bagbench.model.suite import Suite
from bagbench.suites.embeddings import operators
from bagbench.suites.embeddings.axes import AXES
from bagbench.suites.embeddings.operator_benchmark import read_name


def _declared_operators() -> list[Benchmark]:
    """Collect the benchmarks of all modules in `operators/`, so that a new operator needs only a new file."""
    benchmarks = {}
    for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}."):
        for member in vars(importlib.import_module(module.name)).values():
            if isinstance(member, Benchmark):
                benchmarks[member.name] = member
    return list(benchmarks.values())


def _propose(table: AdvisedTable) -> Iterable[Proposal]:
    from bagbench.suites.embeddings.advising.proposals import proposals_for

    return proposals_for(table)


SUITE = Suite(
    benchmarks=_declared_operators(),
    axes=AXES,
    summary_axes=["phase", "sparse", "mode", "dtype", "bags", "dim"],
    searched_operators=["embedding", "embedding_bag", "sparse_lengths_sum", "sparse_lengths_weighted_sum"],
    commands=[
        "bagbench.suites.embeddings.commands:trace_command",
        "bagbench.suites.embeddings.capture.command:capture_command",
        "bagbench.suites.embeddings.placing.command:place_command",
    ],
    selfcheck_cases=[
        {"op": "embedding", "rows": 1000, "lookups": 16},
        {"op": "embedding", "rows": 1000, "lookups": 1024, "phase": "backward"},
        {"op": "embedding_bag", "rows": 10_000},
        {"op": "embedding_bag", "rows": 100_000, "mode": "mean"},
        {"op": "sparse_lengths_weighted_sum", "rows": 1000, "bags": 64, "sparse": True, "phase": "step"},
    ],
    long_kernel_cases=[
        {"op": "embedding_bag", "rows": 1_000_000, "dim": 128, "bags": 16_384, "phase": phase}
        for phase in ("forward", "backward")
    ],
    json_kinds=[
        ("tables", "lookup_shares", "the result of `bagbench trace stats`"),
        ("tables", "bin_0", "a trace's table_configs.json"),
        ("changes", "saved_seconds", "the result of `bagbench advise`"),
    ],
    read_operator_benchmark=read_name,
    propose=_propose,
)
