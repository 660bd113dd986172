"""The engine carries out a plan in passes. Each pass has fresh workers, and holds one group after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from bagbench.engine import host
from bagbench.engine.admission import admit
from bagbench.engine.families import regroup
from bagbench.engine.groups import Group, Subject, groups_of_sides
from bagbench.engine.hold import GpuCrowded, Hold, LostHold
from bagbench.engine.interrupts import terminate_as_interrupt
from bagbench.engine.keeper import Keeper
from bagbench.engine.plan import Plan
from bagbench.engine.schedule import RANDOM, Quota
from bagbench.engine.stopping import Cost, Measurements, Progress, StoppingRule
from bagbench.engine.torchrun import refuse_private_ranks
from bagbench.engine.turns import take_turns

# A task gets subjects that are built, checked and warm. It returns the number of turns that they took.
Task = Callable[[Hold, Group, Quota], int]
Observer = Callable[[Callable[[], Progress]], None]  # An observer is called after each group, and may ask for progress.

_PASSES_AHEAD = 3  # No more workers than this start ahead of their pass.


class Engine:
    def __init__(self, plan: Plan, keeper: Keeper) -> None:
        """Find out what each build and this machine can run, and form the groups."""
        self.plan = plan
        self.pools = keeper.pools
        self.passes = 0
        self._keeper = keeper
        self._costs: dict[str, Cost] = {}
        sides = groups_of_sides(plan, keeper.pools)
        self._gpu_room = admit(plan, keeper, sides)
        self.groups = {group.id: group for group in regroup(plan, sides, self._gpu_room)}

    def measure(self, rule: StoppingRule, observer: Observer, task: Task = take_turns) -> None:
        while quotas := rule.next_pass(self._measurements()):
            for pending in self._run_pass(quotas, task):
                observer(partial(self._progress, rule, pending))

    def _measurements(self) -> Measurements:
        live_ids = [group.id for group in self.groups.values() if group.live]
        startup_seconds = self._keeper.startup_seconds / max(self.passes, 1)
        return Measurements(self.passes, live_ids, dict(self._costs), startup_seconds)

    def _progress(self, rule: StoppingRule, pending: Sequence[Group]) -> Progress:
        return rule.progress(self._measurements(), [group.id for group in pending])

    def _live_subjects(self) -> list[Subject]:
        return [subject for group in self.groups.values() for subject in group.live]

    def _run_pass(self, quotas: Mapping[str, Quota], task: Task) -> Iterator[Sequence[Group]]:
        """Hold the groups in a new order, and after each yield those that are still to come."""
        groups = RANDOM.sample([self.groups[group_id] for group_id in quotas], len(quotas))
        groups.sort(key=lambda group: group.sort_key)
        # Of the subjects that share a worker, only the last one matters for how long that worker is needed.
        last_users = {
            (subject.pool, subject.worker_key): (place, subject)
            for place, group in enumerate(groups)
            for subject in group.live
        }
        passes_left = min(self.plan.settings.processes - self.passes - 1, _PASSES_AHEAD)
        next_passes = [subject for _, subject in last_users.values()] * passes_left
        try:
            for place, group in enumerate(groups):
                soon = [subject for last_place, subject in last_users.values() if last_place > place]
                self._run_group(group, task, quotas[group.id], soon, next_passes)
                yield groups[place + 1 :]
            self._keeper.note_machine(self._live_subjects())
        finally:
            self.passes += 1
            self._keeper.keep_only([])

    def _run_group(
        self, group: Group, task: Task, quota: Quota, soon: Sequence[Subject], next_passes: Sequence[Subject]
    ) -> None:
        """If one subject's failure takes others' worker with it, they all start again without it."""
        if group.is_split:
            for subject in group.live:
                self._run_group(Group(group.id, [subject]), task, quota, soon, next_passes)
            return
        self._keeper.keep_only(group.subjects if self._gpu_room.has_one_context else [*group.subjects, *soon])
        while group.live:
            self._keeper.start(group.live, soon, next_passes)
            try:
                self._costs[group.id] = self._hold(group, task, quota)
                return
            except LostHold:
                group.forget(self.passes)
            except GpuCrowded:
                group.forget(self.passes)
                group.make_room()
                self._run_group(group, task, quota, (), ())
                return

    def _hold(self, group: Group, task: Task, quota: Quota) -> Cost:
        hold = Hold(self.plan, self._keeper, RANDOM.sample(group.live, len(group.live)), self.passes)
        start = hold.charged_time()
        try:
            hold.build()
            hold.warm_up()
            turns_start = hold.charged_time()
            turns = task(hold, group, quota) if hold.live else 0
            turn_seconds = hold.charged_time() - turns_start
            hold.recheck()
        except (LostHold, GpuCrowded):
            hold.release()
            raise
        hold.release()
        return Cost(hold.charged_time() - start, turn_seconds, turn_seconds / max(turns, 1), hold.uncharged_seconds)


@contextmanager
def started(plan: Plan) -> Iterator[Engine]:
    """Yield an engine that knows its builds and which cases can run. No worker outlives the block."""
    refuse_private_ranks(plan.sweep)
    allocator = host.allocator_policy(plan.settings.allocator, plan.variants)
    plan = replace(plan, settings=replace(plan.settings, allocator=allocator))
    with terminate_as_interrupt(), closing(Keeper(plan)) as keeper:
        yield Engine(plan, keeper)
