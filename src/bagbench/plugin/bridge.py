"""All that touches pytest-benchmark's private parts. It has no call that takes samples measured elsewhere."""

from typing import Any

import pytest

from bagbench.errors import InputError
from bagbench.files import ensure_writable
from bagbench.measure.samples import Outcome
from bagbench.results.run import Run
from bagbench.results.writer import extra_info, group_name, to_document


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]


def is_timing(config: pytest.Config) -> bool:
    return not _session(config).disabled and not _session(config).skip


def check_before_measuring(config: pytest.Config) -> None:
    """pytest-benchmark would find these only at the end, or pass over them."""
    session = _session(config)
    if session.xdist_warning:
        raise InputError("xdist would run cases at the same time. Leave out -n, or add --benchmark-disable.")
    if (session.compare or session.compare_fail) and not session.compared_mapping:
        raise InputError("--benchmark-compare finds no saved run to compare with. Make one with --benchmark-autosave.")
    if session.json:
        ensure_writable(session.json)
    if (session.save or session.autosave) and hasattr(session.storage, "path"):
        ensure_writable(session.storage.get("run.json"))


def hand_over(benchmark: Any, outcome: Outcome) -> None:
    benchmark.group = group_name(outcome)
    benchmark.extra_info.update(extra_info(outcome))
    benchmark._make_stats(outcome.calls_per_sample).stats.data.extend(outcome.samples)


def mark_used(benchmark: Any) -> None:
    benchmark._mode = "bagbench"


def complete_json(output: dict[str, Any], run: Run) -> None:
    """Make the files that pytest-benchmark writes stored runs too, raw samples included."""
    document = to_document(run)
    others = [entry for entry in output["benchmarks"] if "visits" not in entry["extra_info"]]
    output.update(bagbench=document["bagbench"], benchmarks=document["benchmarks"] + others)
