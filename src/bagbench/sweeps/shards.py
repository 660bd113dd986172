"""Splits a sweep between machines. The split depends on the cases alone, so all make the same one."""

import hashlib
import heapq
import re
from dataclasses import replace

from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.sweep import Shard, Sweep
from bagbench.units import plural

# Starting a case and compiling one each take about as long as moving this many bytes.
_FIXED_COST = 50_000_000
_COMPILING = 20_000_000_000


def estimated_cost(case: Case) -> int:
    """Estimate the bytes that one process moves for the case."""
    return _FIXED_COST + _COMPILING * case.benchmark.compiles(case) + case.benchmark.cost(case)


def _split(cases: tuple[Case, ...], count: int) -> dict[str, int]:
    """Give the dearest case to the lightest shard. Each device is split on its own, since some machines skip one."""
    costs = {case.id: estimated_cost(case) for case in cases}
    places = {}
    totals = [0] * count
    for device in sorted({case["device"] for case in cases}):
        loads = sorted((0, total, number) for number, total in enumerate(totals))
        for case_id in sorted((case.id for case in cases if case["device"] == device), key=lambda i: (-costs[i], i)):
            load, earlier, number = loads[0]
            heapq.heapreplace(loads, (load + costs[case_id], earlier, number))
            places[case_id] = number + 1
            totals[number] += costs[case_id]
    return places


def read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard '{text}': write I/N with I from 1 to N, as in 2/4.")
    return int(match[1]), int(match[2])


def take_shard(sweep: Sweep, text: str) -> Sweep:
    index, count = read_shard(text)
    places = _split(sweep.cases, count) if count <= len(sweep.cases) else {}
    if len(set(places.values())) < count:
        raise InputError(f"--shard {text}: {plural(len(sweep.cases), 'case')} cannot fill {count} shards. Use fewer.")
    plan = hashlib.sha256(repr(sorted(places.items())).encode()).hexdigest()[:12]
    cases = tuple(case for case in sweep.cases if places[case.id] == index)
    return replace(sweep, cases=cases, shard=Shard(index, count, plan))
