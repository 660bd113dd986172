"""Reads our own runs, which are pytest-benchmark's JSON with additions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec

from bagbench.errors import InputError
from bagbench.formats import schema
from bagbench.formats.other_kinds import first_record
from bagbench.formats.plain_json import with_entries
from bagbench.formats.schema import JsonObject, conform
from bagbench.formats.writer import FORMAT
from bagbench.limits import MOST_REFERENCES
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.metric import EXACT_METRICS, WALL
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate

_CACHED_CASES = 2**14  # A choice, far above the cases of any bundled sweep.


def _is_ours(entry: JsonObject) -> bool:
    """Tell whether bagbench wrote the entry.

    Two marks of three decide, since a user's test may use any one of our keys, and damage may remove any one.
    """
    extra = entry.get("extra_info")
    if not isinstance(extra, dict):
        return False
    case = extra.get("case")
    has_case = isinstance(case, dict) and "op" in case and ("phase" in case or "threads" in case)
    has_yardsticks = "yardsticks" in first_record(extra.get("visits"))
    has_counts = "digest" in extra and "lookups" in extra and "bytes" in extra
    return [has_case, has_yardsticks, has_counts].count(True) >= 2


def _by_id(path: Path, outcomes: Iterable[Outcome]) -> dict[str, Outcome]:
    by_id: dict[str, Outcome] = {}
    for outcome in outcomes:
        if outcome.case.id in by_id:
            raise InputError(f"{path}: holds {outcome.case.id} twice. Keep one run in each file.")
        by_id[outcome.case.id] = outcome
    return by_id


def _move_wall_times_to_metrics(name: str, replicate: Replicate) -> None:
    times = conform(replicate.cuda, schema.StoredWallTimes, f"the CUDA times of {name}")
    replicate.metrics[WALL.name] = times.walls or [times.wall]
    replicate.cuda.pop("walls", None)


def _replicates(path: Path, name: str, samples: list[float], entries: list[schema.StoredReplicate]) -> list[Replicate]:
    """Cut the samples into each process's share."""
    replicates = []
    start = 0
    for stored in entries:
        stop = start + stored.rounds
        # A year of runs has millions of replicates, and keywords would make this call slower.
        replicate = Replicate(
            stored.process,
            samples[start:stop],
            stored.yardsticks,
            stored.cuda,
            stored.preempted,
            stored.unevenness or None,
            stored.metrics,
            stored.taken_off,
            stored.limits,
        )
        if stored.limits and len(stored.limits) != stored.rounds:
            counts = f"{stored.rounds} samples in a process, but {len(stored.limits)} limits"
            raise InputError(f"{path}: {name} has {counts}. Copy it again.")
        if stored.cuda:
            _move_wall_times_to_metrics(name, replicate)
        replicates.append(replicate)
        start = stop
    if start != len(samples):
        raise InputError(f"{path}: {name} has {len(samples)} samples, but its processes took {start}. Copy it again.")
    return replicates


@lru_cache(maxsize=_CACHED_CASES)
def _cached_case(parameters_as_json: bytes, stored_id: str | None) -> Case:
    """The runs of a history hold the same cases again and again."""
    return Case.stored(msgspec.json.decode(parameters_as_json), stored_id)


def _outcome_from(case: Case, origin: schema.StoredOrigin) -> Outcome:
    return Outcome(
        case,
        shard=origin.shard,
        code=origin.code,
        is_checked=not origin.unchecked,
        partner=origin.paired_with,
        family=origin.family,
        ids_from=origin.ids_from,
        why_no_limit=origin.why_no_limit,
    )


def _exact_metrics(stored: schema.MeasuredCase) -> dict[str, float]:
    return {name: value for name in EXACT_METRICS if (value := getattr(stored, name)) is not None}


def _measured(path: Path, entry: JsonObject) -> Outcome:
    stored = conform(entry, schema.StoredBenchmark, str(entry.get("param") or "a benchmark"))
    extra = stored.extra_info
    case = _cached_case(msgspec.json.encode(extra.case), stored.id)
    conform(entry["extra_info"], schema.CaseWithYardsticks, case.id, strict=True)
    outcome = _outcome_from(case, extra)
    outcome.status = "measured"
    outcome.reason = ""
    outcome.digest = extra.digest
    outcome.lookups = None if extra.lookups is None else int(extra.lookups)
    outcome.bytes = None if extra.bytes is None else int(extra.bytes)
    outcome.calls_per_sample = stored.stats.iterations
    outcome.replicates = _replicates(path, case.id, stored.stats.data, extra.replicates)
    outcome.exact = _exact_metrics(extra)
    return outcome


def _unmeasured(stored: schema.UnmeasuredCase) -> Outcome:
    outcome = _outcome_from(Case.stored(stored.case, stored.id), stored)
    outcome.give_up(stored.status, stored.reason)
    return outcome


def _outcomes(path: Path, stored: schema.StoredRun) -> dict[str, Outcome]:
    measured = []
    users_entries = []
    for entry in stored.benchmarks:
        if _is_ours(entry):
            measured.append(_measured(path, entry))
        else:
            users_entries.append(entry)
    outcomes = _by_id(path, [*measured, *map(_unmeasured, stored.header.not_measured)])
    if users_entries:
        outcomes = with_entries(outcomes, users_entries)
        for name, index in stored.header.foreign_shards.items():
            outcomes[name].shard = index
    return outcomes


def _shard_environments(stored: dict[int, JsonObject], outcomes: Iterable[Outcome]) -> dict[int, Environment]:
    for outcome in outcomes:
        if outcome.shard is not None and outcome.shard not in stored:
            raise ValueError(f"it lacks the environment of shard {outcome.shard}")
    return {index: Environment.from_json(environment) for index, environment in stored.items()}


def _measured_on_reference(path: Path, run: Run, stored: schema.MeasuredReferenceCase) -> Outcome:
    in_run = run.outcomes[stored.id]
    return Outcome(
        in_run.case,
        status="measured",
        reason="",
        digest=stored.digest,
        lookups=in_run.lookups,
        bytes=in_run.bytes,
        calls_per_sample=stored.iterations,
        replicates=_replicates(path, f"the reference's {stored.id}", stored.data, stored.replicates),
        shard=in_run.shard,
        exact=_exact_metrics(stored),
        code=in_run.code,
    )


def _reference(path: Path, run: Run, stored: schema.StoredReference) -> Run:
    """A reference's cases are those of the run, and so are all its facts but the build."""
    outcomes = [_measured_on_reference(path, run, measured) for measured in stored.measured]
    for unmeasured in stored.not_measured:
        in_run = run.outcomes[unmeasured.id]
        outcomes.append(Outcome(in_run.case, unmeasured.status, unmeasured.reason, shard=in_run.shard))
    return replace(
        run,
        outcomes=_by_id(path, outcomes),
        environment=Environment.from_json(stored.environment),
        shard_environments=_shard_environments(stored.shard_environments, outcomes),
    )


def to_run(path: Path, document: JsonObject) -> Run:
    """Build a run. A document of the wrong shape raises a built-in error, which the reader turns into a message."""
    stored_format = conform(document["bagbench"], schema.Versioned, "bagbench").format
    if stored_format > FORMAT:
        raise InputError(f"{path}: has format {stored_format}, newer than this release's {FORMAT}. Upgrade bagbench.")
    stored = conform(document, schema.StoredRun)
    header = stored.header
    outcomes = _outcomes(path, stored)
    run = Run(
        outcomes=outcomes,
        sweep=header.sweep,
        environment=Environment.from_json(header.environment),
        settings=header.settings,
        method=header.method,
        partial=header.partial,
        pairing=header.pairing,
        id=header.id,
        started=str(stored.datetime),
        machine_info=stored.machine_info,
        commit_info=stored.commit_info,
        source=header.source,
        side=header.side,
        shard=header.shard,
        shard_environments=_shard_environments(header.shard_environments, outcomes.values()),
        label=header.name,
        overrides=header.overrides,
        step=header.step,
    )
    run.references = tuple(_reference(path, run, reference) for reference in header.references)
    builds = {reference.environment.identity for reference in run.references}
    if len(builds) < len(run.references) or len(builds) > MOST_REFERENCES:
        raise ValueError(f"it repeats a reference, or has over {MOST_REFERENCES}")
    return run
