"""The cases of one run that a reader will compare form a family, whose members are measured in alternation."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bagbench.engine import capacity, host
from bagbench.engine.engine import Engine
from bagbench.engine.groups import Group, Subject
from bagbench.engine.pool import Lane
from bagbench.model.case import Case
from bagbench.model.metric import PEAK_MEMORY
from bagbench.model.operator import Footprint

_ONE_QUESTION = 8  # So few cases are all meant to be compared with each other, whatever they differ in.
_MOST_MEMBERS = 24  # One round of turns then still takes well under a second, in which a machine changes little.
_MOST_WORKERS = 4  # Each further worker adds an import of torch to every pass.
_SHARE_OF_MEMORY = 2  # A family must fit in memory this many times, since alternation is not worth a risk.


def _kinship(case: Case) -> tuple[object, ...]:
    """Cases of one size and phase cost about as much and touch as much data, so none wears down another's caches."""
    axes = case.benchmark.axes
    return case.op, *(case[name] for name, axis in axes.items() if axis.is_size or axis.parts_families)


def _lanes(members: Sequence[Subject]) -> list[Lane]:
    """Give a worker of its own to a case that could disturb the others in a shared one.

    A user's code may change anything, compiling resets the compiler, ranks hold one case, and idle threads spin.
    """
    mixes_threads = len({subject.case["threads"] for subject in members}) > 1
    seen: Counter[Lane] = Counter()
    lanes = []
    for subject in members:
        case = subject.case
        lane = subject.lane._replace(threads=case["threads"] if mixes_threads else 0)
        is_exclusive = bool(case.code) or lane.compiles or lane.ranks > 1
        lanes.append(lane._replace(number=seen[lane] if is_exclusive else 0))
        seen[lane] += is_exclusive
    return lanes


def _footprint(subject: Subject) -> Footprint | None:
    """A user's code has no estimate, but its trial has measured it."""
    known, peak = subject.case.benchmark.footprint(subject.case), subject.outcome.exact.get(PEAK_MEMORY.name)
    if not subject.case.code:
        return known
    return None if peak is None else Footprint(int(peak), 0, known.host if known else 0, 0)


def _can_alternate(engine: Engine, members: Sequence[Subject], free_memory: int, most: float) -> bool:
    footprints, case = list(filter(None, map(_footprint, members))), members[0].case
    workers = len(set(_lanes(members)))
    most_workers = 1 if case.on_cuda and engine.has_one_gpu_context else _MOST_WORKERS
    if len(members) > most or len(footprints) < len(members) or workers > most_workers:
        return False
    free_on_gpus = min(engine.free_on_gpus.get(tuple(member.case.devices), 0) for member in members)
    free = free_memory, capacity.left_beside_contexts(free_on_gpus, case, workers)
    together = Footprint.together(footprints)
    return not capacity.why_too_large(case, together, *free, _SHARE_OF_MEMORY, engine.settings.allocator)


def _families(engine: Engine, kin: Sequence[Subject], free_memory: int, most: float) -> Iterator[list[Subject]]:
    """Split the cases where they do not all fit. Neighbours in a sweep differ least, so they stay together."""
    members: list[Subject] = []
    for subject in kin:
        if members and not _can_alternate(engine, [*members, subject], free_memory, most):
            yield members
            members = []
        members.append(subject)
    yield members


def join_families(engine: Engine) -> None:
    """Replace the groups of a run with one variant, which hold a case each, with families."""
    live = [subject for group in engine.groups.values() for subject in group.live]
    kin = defaultdict(list)
    for subject in live:
        kin[subject.case.on_cuda, _kinship(subject.case) if len(live) > _ONE_QUESTION else ()].append(subject)
    _join(engine, list(kin.values()), _MOST_MEMBERS)


def join_in_order(engine: Engine) -> None:
    """Make families that are as large as the memory allows, whatever their cases differ in, with one allocator."""
    live = [subject for group in engine.groups.values() for subject in group.live]
    large_blocks = any(subject.lane.large_blocks for subject in live)
    for subject in live:
        subject.lane = subject.lane._replace(large_blocks=large_blocks)
    _join(engine, [live] * bool(live), math.inf)


def _join(engine: Engine, kin: Sequence[Sequence[Subject]], most: float) -> None:
    engine.groups, free_memory = {}, host.free_memory()
    for members in (members for own in kin for members in _families(engine, own, free_memory, most)):
        name = hashlib.sha256(" ".join(subject.case.id for subject in members).encode()).hexdigest()[:8]
        for slot, (subject, lane) in enumerate(zip(members, _lanes(members), strict=True)):
            subject.slot, subject.lane, subject.outcome.family = slot, lane, name if len(members) > 1 else None
        engine.groups[members[0].case.id] = Group(members[0].case.id, members)
