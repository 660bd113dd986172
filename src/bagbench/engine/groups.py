"""A pass works through groups of subjects, which are held at the same time and take turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bagbench.engine.plan import Plan
from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.process import Worker
from bagbench.model.case import Case
from bagbench.model.samples import GPU_IS_FULL, Outcome


@dataclass(eq=False)
class Subject:
    """A subject is one case on one variant."""

    pool: WorkerPool
    outcome: Outcome
    timeout: float
    worker_key: WorkerKey = field(default_factory=WorkerKey)
    slot: int = 0  # The number by which its worker knows it.
    inputs: int = 0  # In this pass it reads the inputs of the subject with this slot, which may be its own.
    is_checked: bool = False
    is_audited: bool = False  # The case runs a user's kernel.
    call_seconds: float = 0.0  # The time from the first warm-up, by which every process plans its samples.
    batches: int = 1  # The number of different calls that take turns.
    # The axes that its first process settled by measuring. The sides of one case share this dict.
    chosen: dict[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        benchmark = self.case.benchmark
        self.worker_key = self.worker_key._replace(
            ranks=benchmark.ranks(self.case), compiles=benchmark.compiles(self.case)
        )

    @property
    def case(self) -> Case:
        return self.outcome.case

    @property
    def is_live(self) -> bool:
        return self.outcome.status in ("pending", "measured")

    @property
    def worker(self) -> Worker:
        return self.pool.workers[self.worker_key]


@dataclass(eq=False)
class Group:
    """A group is one case on several variants, or a family of cases on one. It has the id of one of its cases."""

    id: str
    subjects: list[Subject]
    is_split: bool = False  # The subjects did not fit on the GPU together, so each is held alone.

    def forget(self, process: int) -> None:
        for subject in self.live:
            subject.outcome.forget(process)

    def make_room(self) -> None:
        """Drop the references, or else stop alternating the members. Neither is worth a case."""
        references = [subject for subject in self.live if subject.pool.variant.is_reference]
        for subject in references:
            subject.outcome.give_up("skipped", GPU_IS_FULL)
        if not references:
            self.is_split = True
            for subject in self.subjects:
                subject.outcome.family = None

    @property
    def live(self) -> list[Subject]:
        return [subject for subject in self.subjects if subject.is_live]

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Groups that can share workers follow one another. CUDA cases go last, so that the GPU stays warm."""
        keys = [subject.worker_key for subject in self.subjects]
        code = sorted({(key.origins, key.compiles) for key in keys})
        has_small_blocks = [not key.large_blocks for key in keys]
        return code, any(has_small_blocks), all(has_small_blocks), self.subjects[-1].case.on_cuda


def groups_of_sides(plan: Plan, pools: Sequence[WorkerPool]) -> list[Group]:
    """Make a group for each case, with a subject on each variant, and give each pool its outcomes."""
    groups = []
    for case in plan.sweep.cases:
        sides = [plan.sweep.case_for(pool.variant.name, case) for pool in pools]
        chosen: dict[str, dict[str, object]] = {side.id: {} for side in sides}
        subjects = []
        for pool, side in zip(pools, sides, strict=True):
            partner = next((other.id for other in (case, *sides) if other.id != side.id), None)
            outcome = Outcome(side, partner=partner, ids_from=side.benchmark.input_files.describe_data(side))
            pool.outcomes[side.id] = outcome
            worker_key = WorkerKey(origins=side.origins)
            subjects.append(Subject(pool, outcome, plan.settings.timeout, worker_key, chosen=chosen[side.id]))
        groups.append(Group(case.id, subjects))
    return groups
