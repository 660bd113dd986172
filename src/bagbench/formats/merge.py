"""Joins the shards of one run."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bagbench.errors import InputError
from bagbench.formats.foreign import Reported
from bagbench.formats.plain_json import with_entries
from bagbench.judge.conditions import Effect, differences
from bagbench.judge.versions import parse_time
from bagbench.model.run import Run
from bagbench.model.samples import Outcome

# The gap is half the time between two nights, and twice the longest job on GitHub's own runners. It applies from one
# start to the next, so shards that queue for one machine may take longer in all.
_LONGEST_GAP = timedelta(hours=12)


def _mismatches(runs: Sequence[Run], in_variables: bool) -> Iterator[str]:
    for run in runs[1:]:
        mismatches = [
            f"mismatched {condition.name}: {ours} in {run.path}, but {theirs} in {runs[0].path}"
            for condition, ours, theirs in differences(run, runs[0], Effect.FORBIDS_MERGE)
            if condition.is_variable == in_variables
        ]
        if in_variables:
            yield from mismatches
        else:  # One cause, such as another sweep, brings several of the other mismatches with it.
            yield from mismatches[:1]


class _DatedShard(NamedTuple):
    start: datetime
    path: Path | None


def _left_over(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a problem for each shard that started before the last long gap."""
    shards = [_DatedShard(start, run.path) for run in runs if (start := parse_time(run.started))]
    shards.sort(key=lambda shard: shard.start)
    after_gaps = [later for earlier, later in pairwise(shards) if later.start - earlier.start > _LONGEST_GAP]
    if not after_gaps:
        return
    after_last_gap = after_gaps[-1]
    for shard in shards:
        if shard.start < after_last_gap.start:
            hours = (after_last_gap.start - shard.start) / timedelta(hours=1)
            yield f"left from an earlier run: {shard.path} started {hours:,.0f} hours before {after_last_gap.path}"


def mixed_shards(runs: Sequence[Run]) -> list[str]:
    """List the objections to merging these shards that the user may overrule."""
    return [*_mismatches(runs, in_variables=True), *_left_over(runs)]


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _all_outcomes(shards: dict[int, Run]) -> dict[str, Outcome]:
    """Collect the shards' outcomes.

    A user's own pytest-benchmark test runs in every shard. Its repeats are numbered, as those in one file are.
    """
    placed = [replace(outcome, shard=index) for index, run in shards.items() for outcome in run.outcomes.values()]
    outcomes = {outcome.case.id: outcome for outcome in placed if not outcome.is_foreign}
    for outcome in placed:
        if isinstance(outcome, Reported) and outcome.entry:
            outcomes = with_entries(outcomes, [outcome.entry])
            just_added = next(reversed(outcomes.values()))
            just_added.shard = outcome.shard
    return outcomes


def _joined(shards: dict[int, Run]) -> Run:
    """Join the cases and the machines, and those of each reference."""
    first = next(iter(shards.values()))
    by_build: dict[object, dict[int, Run]] = defaultdict(dict)
    for index, run in shards.items():
        for reference in run.references:
            by_build[reference.environment.identity][index] = reference
    return replace(
        first,
        outcomes=_all_outcomes(shards),
        shard=None,
        shard_environments={index: run.environment for index, run in shards.items()},
        references=tuple(map(_joined, by_build.values())),
    )


def _edited_files(runs: Sequence[Run]) -> Iterator[str]:
    digests_by_function: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for outcome in run.outcomes.values():
            for function, digest in outcome.code.items():
                digests_by_function[function].add(digest)
    for function, digests in digests_by_function.items():
        if len(digests) > 1:
            yield f"the file of {function} differs between the shards"


def merge_runs(runs: Sequence[Run], allow_missing: bool = False, allow_mixed: bool = False) -> tuple[Run, list[str]]:
    """Return the whole run, and the shards that it lacks."""
    by_index: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        if run.shard is None:
            raise InputError(f"{run.path}: is not a shard. Merge only runs that were made with --shard I/N.")
        by_index[run.shard.index].append(run)
    assert runs[0].shard
    count = runs[0].shard.count
    missing = [f"{index}/{count}" for index in range(1, count + 1) if index not in by_index]
    problems = list(_mismatches(runs, in_variables=False))
    problems += [
        f"shard {index}/{count} is repeated: {', '.join(str(run.path) for run in copies)}"
        for index, copies in sorted(by_index.items())
        if len(copies) > 1
    ]
    problems += _edited_files(runs)
    if missing and not allow_missing:
        problems.append(f"missing: shard {', '.join(missing)} (--allow-missing merges the rest, marked as partial)")
    if not allow_mixed and (mixed := mixed_shards(runs)):
        problems += [*mixed, "(measure those again, or join them on purpose with `bagbench merge --allow-mixed`)"]
    if problems:
        raise InputError("\n  ".join(["These are not the shards of one run, once each:", *problems]))
    shards = {index: by_index[index][0] for index in sorted(by_index)}
    first = next(iter(shards.values()))
    merged = replace(
        _joined(shards),
        partial=bool(missing) or any(run.partial for run in runs),
        # The two sides of a sharded `ab` are merged apart, and must still know each other.
        pairing=first.pairing and _digest([run.pairing for run in shards.values()]),
        id=_digest([run.id for run in shards.values()])[:8],
        started=min(run.started for run in runs),
        path=None,
    )
    return merged, missing
