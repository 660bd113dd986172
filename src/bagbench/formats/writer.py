"""Writes a run as a pytest-benchmark file with a `bagbench` key. docs/formats.md describes it."""

import json
import re
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bagbench.files import write_text
from bagbench.formats.foreign import Reported
from bagbench.formats.sample_statistics import sample_statistics
from bagbench.model.metric import WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate

FORMAT = 1


def _without_empty(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


def _replicate_entry(replicate: Replicate) -> dict[str, Any]:
    metrics = dict(replicate.metrics)
    cuda = dict(replicate.cuda)
    if WALL.name in metrics:
        cuda["walls"] = metrics.pop(WALL.name)
    optional = {
        "yardsticks": replicate.yardsticks,
        "cuda": cuda,
        "metrics": metrics,
        "preempted": replicate.preempted,
        "taken_off": replicate.taken_off,
        "limits": replicate.limits,
        "unevenness": replicate.unevenness,
    }
    return {"process": replicate.process, "rounds": len(replicate.samples), **_without_empty(optional)}


def group_name(outcome: Outcome) -> str:
    return " ".join(str(outcome.case[axis]) for axis in ("op", "phase", "device") if axis in outcome.case)


def _origin(outcome: Outcome) -> dict[str, Any]:
    """Return the keys that only some cases have."""
    optional = {
        "shard": outcome.shard,
        "code": outcome.code,
        "paired_with": outcome.partner,
        "family": outcome.family,
        "ids_from": outcome.ids_from,
        "why_no_limit": outcome.why_no_limit,
        "unchecked": not outcome.is_checked,
    }
    return _without_empty(optional)


def _unmeasured_entry(outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    return {"id": case.id, "case": dict(case), "status": outcome.status, "reason": outcome.reason, **_origin(outcome)}


def extra_info(outcome: Outcome) -> dict[str, Any]:
    return {
        "case": dict(outcome.case),
        "digest": outcome.digest,
        "lookups": outcome.lookups,
        "bytes": outcome.bytes,
        **outcome.figures(),
        **_origin(outcome),
        "visits": [_replicate_entry(replicate) for replicate in outcome.replicates],
    }


def _benchmark_entry(outcome: Outcome, settings: dict[str, Any]) -> dict[str, Any]:
    samples = outcome.samples
    case = outcome.case
    test = case.benchmark.test_name
    name = f"{test}[{case.id}]"
    return {
        "group": group_name(outcome),
        "name": name,
        "fullname": f"benchmarks/{test}.py::{name}",
        "params": {"case": case.id},
        "param": case.id,
        "extra_info": extra_info(outcome),
        "options": {
            **{name: settings.get(name) for name in ("min_rounds", "max_time", "min_time")},
            "disable_gc": True,
            "timer": "cuda_event" if case.on_cuda else "perf_counter",
            "warmup": True,
        },
        "stats": {**sample_statistics(samples), "data": samples, "iterations": outcome.calls_per_sample},
    }


def _reference_case(outcome: Outcome) -> dict[str, Any]:
    """Leave out what follows from the samples, and the axes, which the run's own entry has."""
    return {
        "id": outcome.case.id,
        "digest": outcome.digest,
        **outcome.exact,
        "iterations": outcome.calls_per_sample,
        "data": outcome.samples,
        "visits": [_replicate_entry(replace(replicate, yardsticks={})) for replicate in outcome.replicates],
    }


def _shard_environments(run: Run) -> dict[int, dict[str, Any]]:
    return {index: environment.to_json() for index, environment in run.shard_environments.items()}


def _reference_entry(reference: Run) -> dict[str, Any]:
    """A reference lies in the header, so that the run's benchmarks stay the only ones that other tools see."""
    return {
        "environment": reference.environment.to_json(),
        "shard_environments": _shard_environments(reference),
        "measured": list(map(_reference_case, reference.having("measured"))),
        "not_measured": [
            {"id": outcome.case.id, "status": outcome.status, "reason": outcome.reason}
            for outcome in reference.outcomes.values()
            if outcome.status != "measured"
        ],
    }


def _header(run: Run, ours: list[Outcome], users_tests: dict[str, Reported]) -> dict[str, Any]:
    references = list(map(_reference_entry, run.references))
    foreign_shards = {name: outcome.shard for name, outcome in users_tests.items() if outcome.shard is not None}
    return {
        "format": FORMAT,
        "version": version("bagbench"),
        "method": run.method,
        "id": run.id,
        "sweep": run.sweep,
        "partial": run.partial,
        "pairing": run.pairing,
        "environment": run.environment.to_json(),
        "settings": run.settings,
        "source": run.source,
        "side": run.side,
        **_without_empty({"name": run.label, "overrides": run.overrides}),
        "shard": asdict(run.shard) if run.shard else None,
        "shard_environments": _shard_environments(run),
        "not_measured": [_unmeasured_entry(outcome) for outcome in ours if outcome.status != "measured"],
        **_without_empty({"references": references, "foreign_shards": foreign_shards}),
        **_without_empty({"step": run.step and asdict(run.step)}),
    }


def to_document(run: Run) -> dict[str, Any]:
    users_tests = {
        name: outcome for name, outcome in run.outcomes.items() if isinstance(outcome, Reported) and outcome.entry
    }
    ours = [outcome for name, outcome in run.outcomes.items() if name not in users_tests]
    return {
        "bagbench": _header(run, ours, users_tests),
        "machine_info": run.machine_info,
        "commit_info": run.commit_info,
        "datetime": run.started,
        "version": version("pytest-benchmark"),
        "benchmarks": [
            *(_benchmark_entry(outcome, run.settings) for outcome in ours if outcome.status == "measured"),
            *(outcome.entry for outcome in users_tests.values()),
        ],
    }


def default_name(run: Run) -> str:
    """Return a name that sorts by time. The run's random id keeps runs that start together apart."""
    stamp = re.sub(r"[-:]|\..*|\+.*", "", run.started)  # As in 20261203T020000, without fraction or zone.
    shard = f"{run.shard.index}of{run.shard.count}" if run.shard else ""
    parts = [stamp, run.sweep, shard, run.side, f"torch-{run.environment.torch}", run.id]
    return re.sub(r"[^\w.+-]", "_", "_".join(filter(None, parts))) + ".json"


def write_run(run: Run, path: Path) -> None:
    # A user's own benchmark is copied as pytest-benchmark wrote it, NaN included.
    allow_nan = any(outcome.is_foreign for outcome in run.outcomes.values())
    write_text(path, json.dumps(to_document(run), separators=(",", ":"), allow_nan=allow_nan) + "\n")
