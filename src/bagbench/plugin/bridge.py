"""Only this module touches pytest-benchmark's private parts. No public call takes samples measured elsewhere."""

import importlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark.session import PerformanceRegression as PerformanceRegression

from bagbench.errors import InputError
from bagbench.files import ensure_writable
from bagbench.formats.writer import extra_info, group_name, to_document
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.plugin import xdist
from bagbench.render.progress import warn


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]


def _stores_files(session: Any) -> bool:
    """The other kind of storage is Elasticsearch."""
    return hasattr(session.storage, "path")


def is_timing(config: pytest.Config) -> bool:
    return not _session(config).disabled and not _session(config).skip


def compared_files(config: pytest.Config) -> list[Path]:
    """List the compared files. pytest-benchmark names one relative to its storage, unless it lies elsewhere."""
    session = _session(config)
    if not _stores_files(session):
        return []
    files = []
    for name in session.compared_mapping or ():
        files += [session.storage.path / name, Path(name)]
    return files


def _check_comparison(session: Any, node_ids: Collection[str]) -> None:
    if session.compare == "":
        raise InputError("--benchmark-compare= names no run. Give a run's number, or leave out the = for the latest.")
    if session.compare_fail and not session.compare:
        raise InputError("--benchmark-compare-fail has no saved run to compare with. Add --benchmark-compare.")
    if not session.compare or any(saved.keys() & node_ids for saved in session.compared_mapping.values()):
        return
    if session.compared_mapping:
        problem = "--benchmark-compare finds no saved run that holds any of these cases."
    else:
        problem = "--benchmark-compare finds no saved run to compare with."
    names_a_run = session.compare is not True  # The bare option gives True, which stands for the latest run.
    is_mistyped = names_a_run and not session.compared_mapping and session.storage.query()
    if is_mistyped or not (session.save or session.autosave):
        raise InputError(f"{problem} `pytest-benchmark list` shows them, and --benchmark-autosave makes one.")
    # A CI job's first run must be saved, or it would be the first for ever.
    warn([f"{problem} Nothing is compared this time, and this run is saved for the next."])
    session.compare_fail = None


def _check_histogram(session: Any) -> None:
    if session.histogram is False:
        return
    if not session.histogram or session.quiet:
        raise InputError("--benchmark-histogram needs a prefix after its =, and does not go with --benchmark-quiet.")
    try:
        importlib.import_module("pytest_benchmark.histogram")
    except ImportError:
        raise InputError("--benchmark-histogram needs pygal. Run: pip install 'pytest-benchmark[histogram]'") from None
    ensure_writable(Path(f"{session.histogram}.svg"))


def check_before_measuring(config: pytest.Config, node_ids: Collection[str]) -> None:
    """Refuse now what pytest-benchmark would find only at the end, or pass over."""
    session = _session(config)
    if session.xdist_warning:
        raise xdist.refusal()
    _check_comparison(session, node_ids)
    _check_histogram(session)
    if session.json:
        ensure_writable(session.json)
    if (session.save or session.autosave) and _stores_files(session):
        ensure_writable(session.storage.get("run.json"))


def hand_over(benchmark: Any, outcome: Outcome) -> str:
    """Give the `benchmark` fixture the samples of the outcome, and return the node id that they are filed under."""
    benchmark.group = group_name(outcome)
    benchmark.extra_info.update(extra_info(outcome))
    benchmark._make_stats(outcome.calls_per_sample).stats.data.extend(outcome.samples)
    return str(benchmark.fullname)


def mark_used(benchmark: Any) -> None:
    """Keep pytest-benchmark from warning that the test did not use its fixture."""
    benchmark._mode = "bagbench"


def complete_json(output: dict[str, Any], run: Run, our_node_ids: Collection[str]) -> None:
    """Make the files that pytest-benchmark writes stored runs too, raw samples included. A user's own entries stay."""
    document = to_document(run)
    others = [entry for entry in output["benchmarks"] if entry["fullname"] not in our_node_ids]
    output.update(bagbench=document["bagbench"], benchmarks=document["benchmarks"] + others)
