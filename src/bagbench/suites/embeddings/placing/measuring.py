"""Each device's tables are timed as one layer, in alternation with the other devices' and placements'."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bagbench.engine.engine import started
from bagbench.engine.plan import Grouping, Plan
from bagbench.engine.stopping import FixedPasses
from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.model.suite import built_in
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.progress import ProgressBar
from bagbench.stats.turns import middle_mean
from bagbench.suites.embeddings.placing.rules import corrected, positions_on
from bagbench.suites.embeddings.placing.task import Placement, Task, placed
from bagbench.suites.embeddings.traces.trace import open_trace
from bagbench.sweeps.points import CaseMaker

_COSTING_PROCESSES = 3  # A choice: a table's cost need only be good enough to balance by.


class FailedLayer(Exception):
    """A layer crashed, hung or gave a wrong result."""


def _by_process(outcome: Outcome) -> list[float]:
    if outcome.status == "failed":
        raise FailedLayer(f"{outcome.case.id} failed: {outcome.reason}")
    if outcome.status != "measured":
        raise InputError(f"{outcome.case.id} was {outcome.status}: {outcome.reason}. Choose another task or device.")
    timed = outcome.on_wall_clock() if outcome.needs_wall_time else outcome
    return [middle_mean(replicate.samples) for replicate in timed.replicates]


@dataclass
class LayerTimer:
    device: str
    dtype: str
    settings: Settings
    environment: Environment | None = None
    outcomes: list[Outcome] = field(default_factory=list)  # Everything that was timed so far.
    _without_ids: set[int] = field(default_factory=set)  # The numbers of such tables in the trace.

    def read_trace(self, tasks: Sequence[Task]) -> None:
        """Refuse a task that cannot be timed, before any other is. The trace knows better than its table configs."""
        numbers = {number for task in tasks for number in task.numbers}
        with open_trace(tasks[0].trace) as trace:
            largest = {number: int(trace.table(number).ids.max(initial=-1)) for number in numbers}
        self._without_ids = {number for number in numbers if largest[number] < 0}
        for task in tasks:
            if self._without_ids.issuperset(task.numbers):
                raise InputError(f"{task.name}: its tables have no ids, so there is nothing to time. Remove the task.")
            for number, rows in zip(task.numbers, task.rows, strict=True):
                if largest[number] >= rows:
                    raise InputError(
                        f"{task.trace}: table {number} has the id {largest[number]:,}, but table_configs.json gives "
                        f"it only {rows:,} rows. Raise its row, or prepare the trace again."
                    )

    def _case(self, maker: CaseMaker, task: Task, positions: Sequence[int]) -> Case | None:
        """As in AutoShard, the time is that of forward, backward and SGD. Tables without any ids take no time."""
        if self._without_ids.issuperset(task.numbers[position] for position in positions):
            return None
        point = {"op": "dlrm", "phase": "step", "sparse": True, "dtype": self.dtype, "device": self.device}
        tables = {
            "trace_tables": tuple(task.numbers[position] for position in positions),
            "rows": tuple(task.rows[position] for position in positions),
            "dim": tuple(task.tables[position].dim for position in positions),
        }
        return maker.make(built_in()["dlrm"], {**point, "trace": str(task.trace), **tables})

    def _time(self, task: Task, layers: Sequence[Sequence[int]], processes: int, activity: str) -> list[list[float]]:
        """Return each layer's time in each process. If they do not all fit in memory, neighbours take turns."""
        with CaseMaker(Path()) as maker:
            cases = [self._case(maker, task, positions) for positions in layers]
        distinct = tuple({case.id: case for case in cases if case}.values())
        sweep = Sweep(task.name, distinct, required_devices=frozenset([self.device]))
        scale = processes / self.settings.processes
        settings = replace(
            self.settings,
            processes=processes,
            max_time=self.settings.max_time * scale,
            min_rounds=round(self.settings.min_rounds * scale),
        )
        with started(Plan(sweep, [Variant()], settings, Grouping.IN_ORDER)) as engine, ProgressBar() as bar:
            engine.measure(FixedPasses(settings, f"{task.name}, {activity}"), bar.show)
        self.environment = engine.pools[0].environment
        outcomes = engine.pools[0].outcomes
        self.outcomes += outcomes.values()
        return [_by_process(outcomes[case.id]) if case else [0.0] * processes for case in cases]

    def _table_costs(self, task: Task) -> list[float]:
        """Time each table alone. A layer pays for its optimizer only once, which the two lightest together reveal."""
        positions = range(len(task.tables))
        with_ids = [position for position in positions if task.numbers[position] not in self._without_ids]
        with_ids.sort(key=lambda position: task.tables[position].pooling_factor)
        lightest = sorted(with_ids[:2])
        layers = [[position] for position in positions] + [lightest]
        times = np.mean(self._time(task, layers, _COSTING_PROCESSES, "each table"), axis=1)
        alone = times[:-1]
        saved_together = alone[lightest].sum() - times[-1]
        cost_of_a_layer = np.clip(saved_together, 0, alone[alone > 0].min())
        return [max(float(seconds - cost_of_a_layer), 0.0) for seconds in alone]

    def balanced(self, task: Task) -> Placement:
        """Find the placement `measured`. None of these times is reported, since choosing by them would bias them."""
        costs = self._table_costs(task)
        tables = [table._replace(seconds=cost) for table, cost in zip(task.tables, costs, strict=True)]
        draft = placed(replace(task, tables=tables), "measured", seed=0)
        self.time([draft], "a draft of `measured`")
        return Placement(task, "measured", corrected(tables, draft.device_of, draft.device_seconds, task.cap))

    def time(self, placements: Sequence[Placement], activity: str = "the placements") -> None:
        task = placements[0].task
        layers = [
            positions_on(device, placement.device_of) for device in range(task.devices) for placement in placements
        ]
        times = np.array(self._time(task, layers, self.settings.processes, activity))
        times = times.reshape(task.devices, len(placements), -1)  # The last axis is the process.
        for number, placement in enumerate(placements):
            placement.seconds = times[:, number].T.tolist()
