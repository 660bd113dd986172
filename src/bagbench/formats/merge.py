"""Joins the shards of one run."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

from bagbench.errors import InputError
from bagbench.formats.foreign import Reported
from bagbench.formats.plain_json import with_entries
from bagbench.judge.conditions import Effect, differences
from bagbench.judge.versions import parse_time
from bagbench.model.run import Run
from bagbench.model.samples import Outcome

# This is half the time between two nights, and twice the longest job on GitHub's own runners. It applies from one
# start to the next, so shards that queue for one machine may take longer in all.
_LONGEST_GAP = timedelta(hours=12)


def _mismatches(runs: Sequence[Run], in_variables: bool) -> Iterator[str]:
    for run in runs[1:]:
        found = [
            f"mismatched {condition.name}: {ours} in {run.path}, but {theirs} in {runs[0].path}"
            for condition, ours, theirs in differences(run, runs[0], Effect.FORBIDS_MERGE)
            if condition.is_variable == in_variables
        ]
        # One cause, such as another sweep, brings several of the other mismatches with it.
        yield from found if in_variables else found[:1]


def _left_over(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a problem for each shard that started before the last long gap."""
    dated = sorted(((start, run) for run in runs if (start := parse_time(run.started))), key=lambda pair: pair[0])
    resumed = [after for before, after in pairwise(dated) if after[0] - before[0] > _LONGEST_GAP]
    for latest, newer in resumed[-1:]:
        for start, run in (pair for pair in dated if pair[0] < latest):
            hours = (latest - start) / timedelta(hours=1)
            yield f"left from an earlier run: {run.path} started {hours:,.0f} hours before {newer.path}"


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
            next(reversed(outcomes.values())).shard = outcome.shard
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
    digests = {item for run in runs for outcome in run.outcomes.values() for item in outcome.code.items()}
    problems += [
        f"the file of {name} differs between the shards"
        for name, kinds in Counter(name for name, _ in digests).items()
        if kinds > 1
    ]
    if missing and not allow_missing:
        problems.append(f"missing: shard {', '.join(missing)} (--allow-missing merges the rest, marked as partial)")
    if not allow_mixed and (mixed := mixed_shards(runs)):
        problems += [*mixed, "(measure those again, or join them on purpose with `bagbench merge --allow-mixed`)"]
    if problems:
        raise InputError("\n  ".join(["These are not the shards of one run, once each:", *problems]))
    shards = {index: run for index, (run,) in sorted(by_index.items())}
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
