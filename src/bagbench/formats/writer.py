"""Writes a run as a pytest-benchmark file with a `bagbench` key. docs/formats.md describes it."""

import json
import re
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bagbench.files import write_text
from bagbench.formats.foreign import Reported
from bagbench.model.metric import WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate

FORMAT = 1


def _replicate_entry(replicate: Replicate) -> dict[str, Any]:
    entry = {"process": replicate.process, "rounds": len(replicate.samples)}
    metrics = dict(replicate.metrics)
    cuda = replicate.cuda | ({"walls": metrics.pop(WALL.name)} if WALL.name in metrics else {})
    notes = {"preempted": replicate.preempted, "taken_off": replicate.taken_off, "unevenness": replicate.unevenness}
    optional = {"yardsticks": replicate.yardsticks, "cuda": cuda, "metrics": metrics, **notes}
    return entry | {name: value for name, value in optional.items() if value}


def group_name(outcome: Outcome) -> str:
    return " ".join(str(outcome.case[axis]) for axis in ("op", "phase", "device") if axis in outcome.case)


def _origin(outcome: Outcome) -> dict[str, Any]:
    """Return the keys that only some cases have."""
    told = {
        "shard": outcome.shard,
        "code": outcome.code,
        "paired_with": outcome.partner,
        "family": outcome.family,
        "ids_from": outcome.ids_from,
        "unchecked": not outcome.is_checked,
    }
    return {name: value for name, value in told.items() if value}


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


def is_ours(entry: dict[str, Any]) -> bool:
    """Tell whether bagbench wrote the entry.

    Two marks of three decide, since a user's test may use any one of our keys, and damage may remove any one.
    """
    extra = entry.get("extra_info")
    if not isinstance(extra, dict):
        return False
    case = extra.get("case")
    replicates = extra.get("visits")
    has_case = isinstance(case, dict) and "op" in case and ("phase" in case or "threads" in case)
    has_replicates = isinstance(replicates, list) and any(
        isinstance(one, dict) and "yardsticks" in one for one in replicates[:1]
    )
    return has_case + has_replicates + ("digest" in extra and "lookups" in extra and "bytes" in extra) >= 2


def _benchmark_entry(outcome: Outcome, settings: dict[str, Any]) -> dict[str, Any]:
    from pytest_benchmark.stats import Stats

    stats = Stats()
    stats.data = outcome.samples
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
        "stats": {**stats.as_dict(), "data": stats.data, "iterations": outcome.calls_per_sample},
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


def _reference_entry(reference: Run) -> dict[str, Any]:
    """The run's own benchmarks stay the only ones that other tools see."""
    others = (outcome for outcome in reference.outcomes.values() if outcome.status != "measured")
    return {
        "environment": reference.environment.to_json(),
        "shard_environments": {index: found.to_json() for index, found in reference.shard_environments.items()},
        "measured": list(map(_reference_case, reference.having("measured"))),
        "not_measured": [{"id": own.case.id, "status": own.status, "reason": own.reason} for own in others],
    }


def to_document(run: Run) -> dict[str, Any]:
    theirs = {name: found for name, found in run.outcomes.items() if isinstance(found, Reported) and found.entry}
    ours = [outcome for name, outcome in run.outcomes.items() if name not in theirs]
    their_shards = {name: outcome.shard for name, outcome in theirs.items() if outcome.shard is not None}
    return {
        "bagbench": {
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
            **({"name": run.label} if run.label else {}),
            **({"overrides": run.overrides} if run.overrides else {}),
            "shard": run.shard and asdict(run.shard),
            "shard_environments": {index: found.to_json() for index, found in run.shard_environments.items()},
            "not_measured": [_unmeasured_entry(outcome) for outcome in ours if outcome.status != "measured"],
            **({"references": list(map(_reference_entry, run.references))} if run.references else {}),
            **({"foreign_shards": their_shards} if their_shards else {}),
        },
        "machine_info": run.machine_info,
        "commit_info": run.commit_info,
        "datetime": run.started,
        "version": version("pytest-benchmark"),
        "benchmarks": [
            *(_benchmark_entry(outcome, run.settings) for outcome in ours if outcome.status == "measured"),
            *(outcome.entry for outcome in theirs.values()),
        ],
    }


def default_name(run: Run) -> str:
    """Return a name that sorts by time. The run's random id keeps runs that start together apart."""
    stamp = re.sub(r"[-:]|\..*|\+.*", "", run.started)
    shard = f"{run.shard.index}of{run.shard.count}" if run.shard else ""
    parts = [stamp, run.sweep, shard, run.side, f"torch-{run.environment.torch}", run.id]
    return re.sub(r"[^\w.+-]", "_", "_".join(filter(None, parts))) + ".json"


def write_run(run: Run, path: Path) -> None:
    # A user's own benchmark is copied as pytest-benchmark wrote it, NaN included.
    allow_nan = any(outcome.is_foreign for outcome in run.outcomes.values())
    write_text(path, json.dumps(to_document(run), separators=(",", ":"), allow_nan=allow_nan) + "\n")
