"""Splits a sweep between machines. The split depends on the cases alone, so all make the same one."""

import hashlib
import heapq
import re
from dataclasses import replace
from typing import NamedTuple

from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.sweep import Shard, Sweep
from bagbench.units import plural

# Both costs are choices: starting a case and compiling one each take about as long as moving so many bytes.
_COST_OF_STARTING = 50_000_000
_COST_OF_COMPILING = 20_000_000_000


class _ShardLoad(NamedTuple):
    """The order of the fields decides which shard is the lightest."""

    on_this_device: int
    on_earlier_devices: int
    shard: int


def estimated_cost(case: Case) -> int:
    """Estimate the bytes that one process moves for the case."""
    cost = _COST_OF_STARTING + case.benchmark.cost(case)
    if case.benchmark.compiles(case):
        cost += _COST_OF_COMPILING
    return cost


def _split(cases: tuple[Case, ...], count: int) -> dict[str, int]:
    """Give the dearest case to the lightest shard. Each device is split on its own, since some machines skip one."""
    shard_by_id = {}
    totals = dict.fromkeys(range(1, count + 1), 0)
    for device in sorted({case["device"] for case in cases}):
        costs = {case.id: estimated_cost(case) for case in cases if case["device"] == device}
        heap = sorted(_ShardLoad(0, total, shard) for shard, total in totals.items())
        for case_id in sorted(costs, key=lambda case_id: (-costs[case_id], case_id)):
            lightest = heap[0]
            heapq.heapreplace(heap, lightest._replace(on_this_device=lightest.on_this_device + costs[case_id]))
            shard_by_id[case_id] = lightest.shard
            totals[lightest.shard] += costs[case_id]
    return shard_by_id


def read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard '{text}': write I/N with I from 1 to N, as in 2/4.")
    return int(match[1]), int(match[2])


def take_shard(sweep: Sweep, text: str) -> Sweep:
    index, count = read_shard(text)
    shard_by_id = _split(sweep.cases, count) if count <= len(sweep.cases) else {}
    if len(set(shard_by_id.values())) < count:
        raise InputError(f"--shard {text}: {plural(len(sweep.cases), 'case')} cannot fill {count} shards. Use fewer.")
    plan = hashlib.sha256(repr(sorted(shard_by_id.items())).encode()).hexdigest()[:12]
    cases = tuple(case for case in sweep.cases if shard_by_id[case.id] == index)
    return replace(sweep, cases=cases, shard=Shard(index, count, plan))
