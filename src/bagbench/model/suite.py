"""A suite is a family of built-in benchmarks. Only the package's root names the suites, and registers them here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from bagbench.model.axis import COMMON_AXES, PHASE, Axis
from bagbench.model.benchmark import Benchmark
from bagbench.model.parameters import Point

if TYPE_CHECKING:  # A case needs the suites, and advice needs cases.
    from bagbench.model.advice import AdvisedTable, Proposal


@dataclass(frozen=True)
class Suite:
    benchmarks: Sequence[Benchmark]
    axes: Mapping[str, Axis]  # The axes that its benchmarks share, in the order of ids and of columns.
    summary_axes: Sequence[str] = ()  # The summary of a run has a table for each, in this order.
    searched_operators: Sequence[str] = ()  # A search that is given no operator takes these.
    commands: Sequence[str] = ()  # Each names a click command, as MODULE:NAME.
    selfcheck_cases: Sequence[Point] = ()  # `selfcheck` plants slowdowns in these, which should be quick and varied.
    long_kernel_cases: Sequence[Point] = ()  # `selfcheck` holds the GPU's clock against the profiler on these.
    # Each kind of JSON that it writes has a key that holds its records, a key that every record has, and a name.
    json_kinds: Sequence[tuple[str, str, str]] = ()
    # Given a module and a case's name in operator_benchmark's files, it returns `op` and the axes, if it knows them.
    read_operator_benchmark: Callable[[str, str], Point | None] = lambda module, name: None
    propose: "Callable[[AdvisedTable], Iterable[Proposal]]" = lambda table: ()  # `advise` tries these changes.


_loaders: list[Callable[[], Suite]] = []


def register(load_suite: Callable[[], Suite]) -> None:
    """A suite is loaded when the first case needs it, so that importing bagbench stays cheap and cannot fail."""
    _loaders.append(load_suite)


@cache
def suites() -> list[Suite]:
    return [load_suite() for load_suite in _loaders]


@cache
def built_in() -> Mapping[str, Benchmark]:
    return {benchmark.name: benchmark for suite in suites() for benchmark in suite.benchmarks}


@cache
def known_axes() -> Mapping[str, Axis]:
    """Return every axis of a built-in benchmark, in the order of ids."""
    shared = [suite.axes for suite in suites()]
    known: dict[str, Axis] = {}
    for axes in (*shared, *(benchmark.axes for benchmark in built_in().values()), {"phase": PHASE}, COMMON_AXES):
        for name, axis in axes.items():
            known.setdefault(name, axis)
    return known
