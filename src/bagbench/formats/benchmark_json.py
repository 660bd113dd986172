"""Reads our own runs, which are pytest-benchmark's JSON with additions."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import orjson

from bagbench.errors import InputError
from bagbench.formats.plain_json import with_entries
from bagbench.formats.writer import FORMAT, is_ours
from bagbench.limits import MOST_REFERENCES
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.metric import EXACT_METRICS, WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate, Status
from bagbench.model.sweep import Shard


def checked_times(path: Path, name: str, times: list[Any]) -> list[float]:
    with contextlib.suppress(TypeError, ValueError):
        if min(times) > 0 and sum(times) < math.inf:
            return times
    for time in times:
        if type(time) not in (float, int) or not 0 < time < math.inf:
            raise InputError(f"{path}: {name} has the time {time!r}, which no call can take. Repeat the run.")
    return times


def by_id(path: Path, outcomes: Iterable[Outcome]) -> dict[str, Outcome]:
    found: dict[str, Outcome] = {}
    for outcome in outcomes:
        if found.setdefault(outcome.case.id, outcome) is not outcome:
            raise InputError(f"{path}: holds {outcome.case.id} twice. Keep one run in each file.")
    return found


def _add_metrics(path: Path, name: str, replicate: Replicate, entry: dict[str, Any]) -> None:
    replicate.cuda = dict(entry.get("cuda", ()))
    replicate.metrics = dict(entry.get("metrics", ()))
    replicate.unevenness = float(entry.get("unevenness", 0)) or None
    if replicate.cuda:  # Some runs have only each process's median of the wall times.
        replicate.metrics[WALL.name] = replicate.cuda.pop("walls", None) or [replicate.cuda["wall"]]
    for values in replicate.metrics.values():
        checked_times(path, name, values)


def _replicates(path: Path, name: str, samples: list[float], entries: list[dict[str, Any]]) -> list[Replicate]:
    """A year of runs has millions of replicates, so the loop does no more than the usual one needs."""
    replicates = []
    start = 0
    for entry in entries:
        stop = start + int(entry["rounds"])
        preempted = float(entry.get("preempted", 0.0))
        own = Replicate(
            int(entry["process"]), samples[start:stop], entry.get("yardsticks", {}), {}, preempted, None, {}
        )
        if preempted:
            own.taken_off = float(entry.get("taken_off", 0.0))
        if "cuda" in entry or "metrics" in entry or "unevenness" in entry:
            _add_metrics(path, name, own, entry)
        replicates.append(own)
        start = stop
    if start != len(samples) or not replicates or not all(replicate.samples for replicate in replicates):
        raise InputError(f"{path}: {name} has {len(samples)} samples, but its processes took {start}. Copy it again.")
    return replicates


@lru_cache(maxsize=2**14)
def _case(parameters: bytes, stored_id: str | None) -> Case:
    """Cache each case, since the runs of a history hold the same cases again and again."""
    return Case.stored(orjson.loads(parameters), stored_id)


def _origin(entry: dict[str, Any]) -> dict[str, Any]:
    code = {str(name): str(digest) for name, digest in entry.get("code", {}).items()}
    keys = {"partner": "paired_with", "family": "family", "ids_from": "ids_from"}
    texts = {name: str(entry[key]) for name, key in keys.items() if entry.get(key)}
    return {"shard": entry.get("shard"), "code": code, **texts, "is_checked": not entry.get("unchecked")}


def _exact(case: Case, entry: dict[str, Any]) -> dict[str, float]:
    exact = {name: entry[name] for name in EXACT_METRICS if entry.get(name) is not None}
    if not all(0 <= value < math.inf for value in exact.values()):
        raise ValueError(f"{case.id} has an impossible {' or '.join(exact)}")
    return exact


def _measured(path: Path, entry: dict[str, Any]) -> Outcome:
    extra = entry["extra_info"]
    stats = entry["stats"]
    case = _case(orjson.dumps(extra["case"]), entry.get("param"))
    checked_times(path, case.id, [stats["median"]])
    replicates = _replicates(path, case.id, checked_times(path, case.id, stats["data"]), extra["visits"])
    checked_times(path, case.id, [own.yardsticks[kind] for own in replicates for kind in ("calls", "gathers")])
    counts = (None if extra[name] is None else int(extra[name]) for name in ("lookups", "bytes"))
    lookups, moved = counts
    iterations = stats["iterations"]
    exact = _exact(case, extra)
    return Outcome(
        case, "measured", "", extra["digest"], lookups, moved, iterations, replicates, exact=exact, **_origin(extra)
    )


def _status(entry: dict[str, Any]) -> tuple[Status, str]:
    if entry["status"] == "measured" or entry["status"] not in get_args(Status):
        raise ValueError(f"unknown status {entry['status']!r}")
    return entry["status"], str(entry["reason"])


def _not_measured(entry: dict[str, Any]) -> Outcome:
    return Outcome(Case.stored(entry["case"], entry.get("id")), *_status(entry), **_origin(entry))


def _shard_environments(header: dict[str, Any], outcomes: Iterable[Outcome]) -> dict[int, Environment]:
    shards = {int(index): Environment.from_json(found) for index, found in header.get("shard_environments", {}).items()}
    if lacking := {outcome.shard for outcome in outcomes} - {None, *shards}:
        raise ValueError(f"it lacks the environment of shard {lacking.pop()}")
    return shards


def _reference(path: Path, run: Run, stored: dict[str, Any]) -> Run:
    """A reference's cases are those of the run, and so are all its facts but the build."""
    outcomes = []
    for entry in stored["measured"]:
        own = run.outcomes[entry["id"]]
        name = f"the reference's {entry['id']}"
        replicates = _replicates(path, name, checked_times(path, name, entry["data"]), entry["visits"])
        counts = entry["digest"], own.lookups, own.bytes, entry["iterations"]
        exact = _exact(own.case, entry)
        outcomes.append(Outcome(own.case, "measured", "", *counts, replicates, own.shard, exact, own.code))
    for entry in stored["not_measured"]:
        own = run.outcomes[entry["id"]]
        outcomes.append(Outcome(own.case, *_status(entry), shard=own.shard))
    environment = Environment.from_json(stored["environment"])
    shards = _shard_environments(stored, outcomes)
    return replace(run, outcomes=by_id(path, outcomes), environment=environment, shard_environments=shards)


def to_run(path: Path, document: dict[str, Any]) -> Run:
    """Build a run. A document of the wrong shape raises a built-in error, which the reader turns into a message."""
    header = document["bagbench"]
    if header["format"] > FORMAT:
        raise InputError(
            f"{path}: has format {header['format']}, newer than this release's {FORMAT}. Upgrade bagbench."
        )
    ours = [_measured(path, entry) for entry in document["benchmarks"] if is_ours(entry)]
    outcomes = by_id(path, ours + [_not_measured(entry) for entry in header["not_measured"]])
    if len(ours) < len(document["benchmarks"]):
        outcomes = with_entries(outcomes, (entry for entry in document["benchmarks"] if not is_ours(entry)))
        for name, index in header.get("foreign_shards", {}).items():
            outcomes[name].shard = index
    shard = header.get("shard")
    run = Run(
        outcomes=outcomes,
        sweep=header["sweep"],
        environment=Environment.from_json(header["environment"]),
        settings=dict(header["settings"]),
        method=header["method"],
        partial=header["partial"],
        pairing=header["pairing"],
        id=header["id"],
        started=str(document["datetime"]),
        machine_info=document["machine_info"],
        commit_info=document["commit_info"],
        source=str(header.get("source", "")),
        side=header.get("side"),
        shard=shard and Shard(int(shard["index"]), int(shard["count"]), shard["plan"]),
        shard_environments=_shard_environments(header, outcomes.values()),
        label=str(header.get("name", "")),
        overrides=tuple(map(str, header.get("overrides", ()))),
    )
    run.references = tuple(_reference(path, run, stored) for stored in header.get("references", ()))
    if len({own.environment.identity for own in run.references[:MOST_REFERENCES]}) < len(run.references):
        raise ValueError(f"it repeats a reference, or has over {MOST_REFERENCES}")
    return run
