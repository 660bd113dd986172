"""The cases of one run that a reader will compare form a family, whose members are measured in alternation."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bagbench.engine import capacity, host
from bagbench.engine.capacity import GpuRoom
from bagbench.engine.groups import Group, Subject
from bagbench.engine.plan import Grouping, Plan
from bagbench.engine.pool import WorkerKey
from bagbench.model.case import Case
from bagbench.model.metric import PEAK_MEMORY
from bagbench.model.operator import Footprint

_CASES_OF_ONE_QUESTION = 8  # So few cases are all meant to be compared with each other, whatever they differ in.
_MOST_MEMBERS = 24  # One round of turns then still takes well under a second, in which a machine changes little.
_MOST_WORKERS = 4  # Each further worker adds an import of torch to every pass.
_TIMES_IN_MEMORY = 2  # A family must fit in memory this many times, since alternation is not worth a risk.


def _family_key(case: Case) -> tuple[object, ...]:
    """Cases of one size and phase cost about as much and touch as much data, so none wears down another's caches."""
    axes = case.benchmark.axes
    return case.op, *(case[name] for name, axis in axes.items() if axis.is_size or axis.splits_families)


def _worker_keys(members: Sequence[Subject]) -> list[WorkerKey]:
    """Give a worker of its own to a case that could disturb the others in a shared one.

    A user's code may change anything, compiling resets the compiler, ranks hold one case, and idle threads spin.
    """
    mixes_threads = len({subject.case["threads"] for subject in members}) > 1
    seen: Counter[WorkerKey] = Counter()
    worker_keys = []
    for subject in members:
        case = subject.case
        worker_key = subject.worker_key._replace(threads=case["threads"] if mixes_threads else 0)
        is_exclusive = bool(case.code) or worker_key.compiles or worker_key.ranks > 1
        if is_exclusive:
            worker_keys.append(worker_key._replace(number=seen[worker_key]))
            seen[worker_key] += 1
        else:
            worker_keys.append(worker_key._replace(number=0))
    return worker_keys


def _footprint(subject: Subject) -> Footprint | None:
    """A user's code has no estimate, but its trial has measured it."""
    known = subject.case.benchmark.footprint(subject.case)
    peak = subject.outcome.exact.get(PEAK_MEMORY.name)
    if not subject.case.code:
        return known
    if peak is None:
        return None
    return Footprint(resident=int(peak), per_call=0, host=known.host if known else 0, largest_block=0)


@dataclass(frozen=True)
class _Room:
    free_memory: int
    on_gpus: GpuRoom
    allocator: str
    most_members: float

    def holds(self, members: Sequence[Subject]) -> bool:
        case = members[0].case
        footprints = list(filter(None, map(_footprint, members)))
        workers = len(set(_worker_keys(members)))
        most_workers = 1 if case.on_cuda and self.on_gpus.has_one_context else _MOST_WORKERS
        if len(members) > self.most_members or len(footprints) < len(members) or workers > most_workers:
            return False
        gpu_free = min(self.on_gpus.free_bytes.get(tuple(member.case.devices), 0) for member in members)
        gpu_free = capacity.left_beside_contexts(gpu_free, case, workers)
        together = Footprint.together(footprints)
        return not capacity.why_too_large(case, together, self.free_memory, gpu_free, _TIMES_IN_MEMORY, self.allocator)

    def split(self, subjects: Sequence[Subject]) -> Iterator[list[Subject]]:
        """Split the cases where they do not all fit. Neighbours in a sweep differ least, so they stay together."""
        members: list[Subject] = []
        for subject in subjects:
            if members and not self.holds([*members, subject]):
                yield members
                members = []
            members.append(subject)
        yield members


def _family(members: list[Subject]) -> Group:
    """Give each member its slot, its worker and the family's name."""
    name = hashlib.sha256(" ".join(subject.case.id for subject in members).encode()).hexdigest()[:8]
    for slot, (subject, worker_key) in enumerate(zip(members, _worker_keys(members), strict=True)):
        subject.slot = slot
        subject.worker_key = worker_key
        subject.outcome.family = name if len(members) > 1 else None
    return Group(members[0].case.id, members)


def regroup(plan: Plan, sides: Sequence[Group], gpu_room: GpuRoom) -> Sequence[Group]:
    """Form the groups that the plan asks for, from those that hold one case each."""
    live = [subject for group in sides for subject in group.live]
    if plan.grouping is Grouping.SIDES or not live:
        return sides
    related: dict[object, list[Subject]] = defaultdict(list)
    if plan.grouping is Grouping.FAMILIES:
        most_members: float = _MOST_MEMBERS
        for subject in live:
            key = _family_key(subject.case) if len(live) > _CASES_OF_ONE_QUESTION else ()
            related[subject.case.on_cuda, key].append(subject)
    else:  # All cases take turns together, as far as they fit.
        most_members = math.inf
        large_blocks = any(subject.worker_key.large_blocks for subject in live)
        for subject in live:  # Cases that will be compared with each other need one allocator.
            subject.worker_key = subject.worker_key._replace(large_blocks=large_blocks)
            related[plan.sections.get(subject.case.id)].append(subject)
    room = _Room(host.free_memory(), gpu_room, plan.settings.allocator, most_members)
    return [_family(members) for subjects in related.values() for members in room.split(subjects)]
