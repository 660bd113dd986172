"""The engine makes passes over a sweep. Each has fresh workers, and all variants hold a case at once."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from bagbench.engine import host, protocol
from bagbench.engine.groups import Cost, Group, Subject
from bagbench.engine.pool import Lane, WorkerPool
from bagbench.engine.process import CaseError
from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant

_MOST_AT_ONCE = 3  # This many workers of one variant may start together. Each waits with about 300 MB.


class _LostHold(Exception):
    """A subject failed, and its worker held others."""


class _GpuCrowded(Exception):
    """A subject found no room on the GPU, and might find it alone."""


Plan = Mapping[str, int | None]  # It gives the groups of one pass their turns. None leaves that to the settings.
# A task gets the subjects that are built, checked and warm, and the planned turns.
Task = Callable[["Engine", Group, list[Subject], int | None], None]


def _lanes_in(pool: WorkerPool, subjects: Sequence[Subject]) -> list[Lane]:
    return list(dict.fromkeys(subject.lane for subject in subjects if subject.pool is pool))


class Engine:
    def __init__(self, sweep: Sweep, variants: Sequence[Variant], settings: Settings) -> None:
        self.sweep = sweep
        self.settings = replace(settings, allocator=host.allocator_policy(settings.allocator, variants))
        cases = [[sweep.case_for(variant.name, case) for variant in variants] for case in sweep.cases]
        with_gpus = any(own.on_cuda for alike in cases for own in alike)
        self.pools = [WorkerPool(variant, self.settings.allocator, with_gpus) for variant in variants]
        self.groups = {case.id: self._group(case, alike) for case, alike in zip(sweep.cases, cases, strict=True)}
        self.passes, self.most_passes = 0, self.settings.processes
        self.free_on_gpus: dict[tuple[str, ...], float] = {}  # It holds the free bytes of each set of devices.
        self.has_one_gpu_context = False  # The GPU admits one process at a time.
        self._held: list[Subject] = []
        self._chosen: dict[str, dict[str, object]] = {}  # The first process of a case settles these axes for all.
        self.costs: dict[str, Cost] = defaultdict(Cost)
        self.cores = host.ranked_cores()
        self.random = random.Random()
        self._uncharged = 0.0  # These seconds went into checks, or passed while the job was stopped.
        self._startup_seconds = 0.0

    def _group(self, case: Case, alike: list[Case]) -> Group:
        subjects = []
        for pool, own in zip(self.pools, alike, strict=True):
            partner = next((other.id for other in (case, *alike) if other.id != own.id), None)
            pool.outcomes[own.id] = Outcome(own, partner=partner, ids_from=own.benchmark.describe_data(own))
            subjects.append(Subject(pool, pool.outcomes[own.id], self.settings.timeout, Lane(origins=own.origins)))
        return Group(case.id, subjects)

    def close(self) -> None:
        for pool in self.pools:
            pool.close()

    def charged_time(self) -> float:
        """Read a clock that stands still during checks, and while the job is stopped."""
        return time.perf_counter() - self._uncharged

    @property
    def startup_seconds(self) -> float:
        """Return what fresh workers have cost a pass so far, on average."""
        return self._startup_seconds / max(1, self.passes)

    @property
    def has_references(self) -> bool:
        return any(pool.variant.is_reference for pool in self.pools)

    def live_ids(self) -> list[str]:
        return [group.id for group in self.groups.values() if group.live]

    def start_workers(self, subjects: Sequence[Subject], later: Sequence[Subject] = ()) -> None:
        """Give each subject a worker, unless it has one. `later` are those that this pass will still hold."""
        pools = [pool for pool in self.pools if pool.lacking(_lanes_in(pool, subjects))]
        if not pools:
            return
        start, live = time.perf_counter(), [subject for group in self.groups.values() for subject in group.live]
        at_once = max(1, min(len(self.cores) // len(self.pools), _MOST_AT_ONCE))
        later_passes = min(self.most_passes - self.passes - 1, at_once)
        for pool in self.random.sample(pools, len(pools)):
            now = _lanes_in(pool, subjects)
            soon = [lane for lane in pool.lacking(_lanes_in(pool, later)) if lane not in now]
            pool.launch(now, [*soon, *_lanes_in(pool, live) * later_passes], at_once)
        for pool in pools:
            pool.await_ready()
        is_run = len(self.pools) == 1 or self.has_references  # Only a run knows its number of passes.
        if later and later_passes > 0 and len(self.cores) > 1 and is_run and sys.platform == "linux":
            # Building and checking cases leave a core idle, on which the next pass's workers can import torch.
            for pool in pools:
                pool.launch_ahead([*pool.lacking(_lanes_in(pool, later)), *_lanes_in(pool, live)][:_MOST_AT_ONCE])
        self._startup_seconds += time.perf_counter() - start

    def ask(
        self, subject: Subject, request: protocol.Request[protocol.Reply], strict: bool = False
    ) -> protocol.Reply | None:
        """Return the reply, or None if the subject has ended.

        If `strict`, a user's unusable code ends the whole command.
        """
        worker = subject.worker
        for pool in self.pools:
            pool.let_spares_start(not request.times_calls)
        try:
            return worker.ask(request, subject.timeout, subject.slot)
        except CaseError as error:
            if strict and error.is_in_code:
                raise subject.pool.unusable_code(f"{error.reason} The case is {subject.case.id}.") from None
            is_comparison = len(self.pools) > 1 and not self.has_references
            if error.status == "skipped" and len(self._held) > 1 and not is_comparison:
                raise _GpuCrowded from None
            sharers = [own for own in self._held if own.worker is worker and own.inputs == subject.inputs]
            caveat = " (other cases read the same inputs)" * (
                len(sharers) > 1 and isinstance(request, protocol.Recheck)
            )
            subject.outcome.give_up(error.status, error.reason + caveat)
            # A bad kernel may have damaged the heap or the CUDA context, and any error leaves ranks out of step.
            if error.status == "failed" or subject.case.benchmark.ranks(subject.case) > 1:
                worker.kill()
                if any(other.is_live and other.worker is worker for other in self._held):
                    raise _LostHold from None
            return None
        finally:
            self._uncharged += worker.suspended_seconds
            if any(other.worker is not worker for other in self._held):
                worker.pause()

    def _cores_for(self, threads: int) -> list[int]:
        return self.cores[:threads] if self.settings.pin else []

    def prepare(self, subject: Subject, is_trial: bool = False) -> None:
        """Build the case, and check it the first time. A user's code is first built in a trial, and not timed."""
        outcome, case = subject.outcome, subject.case
        subject.pool.used.add(subject.lane)
        for axis, code in case.code.items():  # Importing may build an extension, so it gets more time than a case.
            start = time.perf_counter()
            subject.pool.load(subject.lane, code, is_benchmark=axis == "op", counts_memory=is_trial)
            self._uncharged += time.perf_counter() - start
        cores = self._cores_for(
            case.cores + case.on_cuda * case.benchmark.ranks(case)
        )  # Autograd has a thread of its own for CUDA.
        request = protocol.Prepare.of(case, cores, check=not subject.is_checked)
        request = replace(request, parameters=request.parameters | self._chosen.get(case.id, {}))
        if not (built := self.ask(subject, request, strict=is_trial)):
            return
        if self._chosen.setdefault(case.id, built.chosen):
            built = replace(built, exact={})  # Another run may choose otherwise, so nothing about it is exact.
        self._uncharged += built.check_seconds
        if subject.is_checked and built.code != outcome.code:
            raise InputError(f"The file of {', '.join(built.code)} changed during the run. Start it again.")
        if subject.is_checked and built.digest != outcome.digest:
            outcome.give_up("failed", "its inputs differed from one process to the next")
            return
        subject.is_checked, subject.batches, outcome.exact = True, built.batches, outcome.exact or built.exact
        outcome.digest, outcome.lookups, outcome.bytes = built.digest, built.lookups, built.bytes
        subject.inputs = subject.slot if built.shares_with is None else built.shares_with
        outcome.code, outcome.has_reference = built.code, built.has_reference

    def release(self, subject: Subject) -> None:
        if subject.worker.alive and (released := self.ask(subject, protocol.Release())) and released.is_spoiled:
            subject.pool.retire([subject.lane])

    def _shuffled(self, group: Group) -> list[Subject]:
        return self.random.sample(group.live, len(group.live))

    @contextmanager
    def _holding(self, group: Group) -> Iterator[list[Subject]]:
        """Yield the subjects that are now built, checked and warm, in the order in which they warmed up.

        Afterwards they are checked again, and one whose results went wrong meanwhile loses its samples.
        """
        self._held = holders = self._shuffled(group)
        try:
            for subject in holders:
                self.prepare(subject)
            # In a run, one holder would evict what another settled, so that is worth it only to learn a call's time.
            is_brief = (own.call_seconds and (own.outcome.family or self.has_references) for own in holders)
            warm_up = protocol.WarmUp(not all(is_brief))
            warm = {own: reply for own in self._shuffled(group) if (reply := self.ask(own, warm_up))}
            for subject, reply in warm.items():
                subject.call_seconds = subject.call_seconds or reply.value
            yield list(warm)
            for subject in self._shuffled(group):
                is_known = subject.pool.variant.is_reference and self.passes > 0  # A fixed build has no surprises.
                if not is_known and (checked := self.ask(subject, protocol.Recheck())):
                    self._uncharged += checked.value
        except (_LostHold, _GpuCrowded):
            self._release_all()
            raise
        self._release_all()

    def _release_all(self) -> None:
        holders, self._held = self._held, []
        for subject in holders:
            self.release(subject)

    def _run_group(self, group: Group, later: Sequence[Subject], task: Task, turns: int | None) -> None:
        """If one subject's failure takes others' worker with it, they all start again without it."""
        if group.is_split:
            for subject in group.live:
                self._run_group(Group(group.id, [subject]), later, task, turns)
            return
        kept = group.subjects if self.has_one_gpu_context else [*group.subjects, *later]
        for pool in self.pools:
            pool.retire(pool.workers.keys() - set(_lanes_in(pool, kept)))
        cost = self.costs[group.id]
        while group.live:
            self.start_workers(group.live, later)
            start = self.charged_time()
            try:
                with self._holding(group) as subjects:
                    if subjects:
                        task(self, group, subjects, turns)
            except (_LostHold, _GpuCrowded) as interruption:
                for subject in group.live:
                    subject.outcome.forget(self.passes)
                if isinstance(interruption, _GpuCrowded):
                    group.make_room()
                    self._run_group(group, (), task, turns)
                    return
            else:
                cost.total = self.charged_time() - start
                return

    def run_pass(self, plan: Plan, task: Task) -> Iterator[str]:
        """Do the task for each planned group in a new order, and yield the group's id after each."""
        groups = self.random.sample([self.groups[group_id] for group_id in plan], len(plan))
        groups.sort(key=lambda group: group.rank)
        # Of the subjects that share a worker, only the last one matters for how long that worker is needed.
        last = {(own.pool, own.lane): (place, own) for place, group in enumerate(groups) for own in group.live}
        try:
            for place, group in enumerate(groups):
                self._run_group(group, [own for at, own in last.values() if at > place], task, plan[group.id])
                yield group.id
            for pool in self.pools:
                pool.note_gpu_state()
            self._note_copy_bandwidth()
        finally:
            self.passes += 1
            for pool in self.pools:
                pool.retire()

    def _note_copy_bandwidth(self) -> None:
        """Measure the copy bandwidth once for all variants, in a worker that has taken its last sample."""
        if self.pools[0].environment.copy_bandwidth:
            return
        for pool in self.pools:
            pool.let_spares_start(False)
        cases = (subject.case for group in self.groups.values() for subject in group.live)
        wanted = sorted({(case["device"], 1 if case.on_cuda else case["threads"]) for case in cases})
        found = [self.pools[0].copy_bandwidth(device, threads, self._cores_for(threads)) for device, threads in wanted]
        for pool in self.pools:
            pool.environment = replace(pool.environment, copy_bandwidth=tuple(filter(None, found)))
