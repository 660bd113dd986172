"""Two runs, joined on their cases and judged."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bagbench.analysis import cautions
from bagbench.analysis.estimates import Estimate, borrow_strength, machine_shift, paired_estimate, stored_estimate
from bagbench.analysis.thresholds import Thresholds
from bagbench.analysis.verdicts import Judgement, judge, judge_without_noise
from bagbench.cases.case import Case
from bagbench.measure.samples import Outcome
from bagbench.results.frame import axis_columns
from bagbench.results.run import Run
from bagbench.units import plural

VERDICTS = ("slower", "failed", "accepted", "faster", "same", "inconclusive", "added", "removed", "unsupported")
FIGURES = ["verdict", "ratio", "low", "high", "threshold", "base_seconds", "new_seconds", "processes", "note"]
_CASES_FOR_A_SHIFT = 200

Shards = tuple[int | None, int | None]  # of a case, in the base run and the new


def without_ratio(base: Outcome | None, new: Outcome | None) -> tuple[str, str] | None:
    """The verdict and its reason, for a case whose times cannot be compared."""
    if new is None:
        return "removed", "only in the base run"
    if new.status == "failed":
        return "failed", ("failed in the base run too; " if base and base.status == "failed" else "") + new.reason
    if base is None:
        return "added", "only in the new run"
    if "pending" in (base.status, new.status):
        return "inconclusive", "a run ended before its turn"
    if new.status != "measured":
        return "unsupported", f"{'ran in the base run, now ' * (base.status == 'measured')}{new.status}: {new.reason}"
    if base.status != "measured":
        return "added", f"{base.status} in the base run: {base.reason}"
    if base.digest != new.digest:
        return "inconclusive", cautions.INPUTS_DIFFER
    return None


@dataclass(frozen=True)
class Comparison:
    base: Run
    new: Run
    thresholds: Thresholds

    @property
    def paired(self) -> bool:
        return self.base.pairing is not None and self.base.pairing == self.new.pairing

    @property
    def foreign(self) -> bool:
        return self.base.method is None or self.new.method is None

    @cached_property
    def yardsticks(self) -> dict[Shards, list[str]]:
        """For each pair of shards, since the cases of a merged run ran on several machines."""
        base, new = ({None: run.environment, **run.shard_environments} for run in (self.base, self.new))
        return {
            (first, second): cautions.shared_yardsticks(before, after) if self.base.method == self.new.method else []
            for first, before in base.items()
            for second, after in new.items()
        }

    def _on_unlike_hardware(self) -> Iterator[str]:
        """Two merged runs can list the same machines, and still have swapped them."""
        if not (self.base.shard_environments or self.new.shard_environments):
            return
        moved = sum(
            len({cautions.hardware_of(run.environment_of(run.outcomes[case_id])) for run in (self.base, self.new)}) > 1
            for case_id in self.compared["id"]
        )
        if moved:
            yield f"{plural(moved, 'case')} ran on other hardware than in the base run."

    def case(self, case_id: str) -> Case:
        return (self.new.outcomes.get(case_id) or self.base.outcomes[case_id]).case

    def _run_shifts(self, pairs: list[tuple[Outcome, Outcome]]) -> dict[Shards, float]:
        """How much slower the machine was in the new run as a whole."""
        shifts: dict[Shards, list[float]] = defaultdict(list)
        for base, new in pairs:
            shards = base.shard, new.shard
            if len(shifts[shards]) < _CASES_FOR_A_SHIFT:
                shifts[shards].append(machine_shift(base.visits, new.visits, self.yardsticks[shards]))
        return {shards: statistics.fmean(found) for shards, found in shifts.items()}

    def _estimate(self, base: Outcome, new: Outcome, run_shifts: dict[Shards, float]) -> Estimate:
        if self.foreign:
            return Estimate(math.log(new.median / base.median))
        shards = base.shard, new.shard
        paired = paired_estimate(base.visits, new.visits) if self.paired else None
        return paired or stored_estimate(
            base.visits, new.visits, self.yardsticks[shards], base.case.on_cuda, run_shifts[shards]
        )

    def _what_would_settle(self, judged: Judgement, limits: Any) -> Any:
        more = "a larger --budget" if self.paired else "`bagbench ab`"
        is_narrow = judged.high < judged.low * (1 + limits)
        notes = {
            "one process a side gives no noise estimate; `bagbench ab` would settle it": np.isnan(judged.low),
            "the change is close to the threshold; another --threshold would settle it": is_narrow,
        }
        return np.select(list(notes.values()), list(notes), f"too noisy; {more} would settle it")

    def _judged(self, ids: list[str]) -> pd.DataFrame:
        pairs = [(self.base.outcomes[case_id], self.new.outcomes[case_id]) for case_id in ids]
        run_shifts = {} if self.foreign else self._run_shifts(pairs)
        estimates = borrow_strength([self._estimate(base, new, run_shifts) for base, new in pairs])
        limits = np.array([self.thresholds.of(case_id) for case_id in ids], dtype=np.float64)
        if self.foreign:
            limits = np.maximum(limits, self.thresholds.foreign)
        judged = judge(estimates, limits, sequential=self.paired)
        verdict = judge_without_noise(judged.ratio, limits) if self.foreign else judged.verdict
        return pd.DataFrame(
            {
                "verdict": verdict,
                "ratio": judged.ratio,
                "low": judged.low,
                "high": judged.high,
                "threshold": limits,
                "base_seconds": np.array([base.median for base, _ in pairs], dtype=np.float64),
                "new_seconds": np.array([new.median for _, new in pairs], dtype=np.float64),
                "processes": pd.array([estimate.units for estimate in estimates], dtype="Int64"),
                "note": np.where(verdict == "inconclusive", self._what_would_settle(judged, limits), ""),
                "settled": judged.settled,
            },
            index=pd.Index(ids, dtype=object),
        )

    @cached_property
    def _figures(self) -> pd.DataFrame:
        # An id spells out the parameters that differ from their defaults, so it joins runs with and without an axis.
        ids = pd.Index(list(self.new.outcomes), dtype=object).union(
            pd.Index(list(self.base.outcomes), dtype=object), sort=False
        )
        excused = {
            id_: why for id_ in ids if (why := without_ratio(self.base.outcomes.get(id_), self.new.outcomes.get(id_)))
        }
        figures = self._judged([case_id for case_id in ids if case_id not in excused]).reindex(ids)
        for position, column in enumerate(("verdict", "note")):
            figures[column] = [
                excused[id_][position] if id_ in excused else value for id_, value in figures[column].items()
            ]
        return figures

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each case in either run: `id`, the axes, and FIGURES."""
        figures = self._figures.reset_index(names="id")
        axes = axis_columns(pd.DataFrame([self.case(case_id).to_dict() for case_id in self._figures.index]))
        return pd.concat([figures[["id"]], axes, figures[FIGURES]], axis=1)

    @property
    def compared(self) -> pd.DataFrame:
        return self.frame[self.frame["ratio"].notna()]

    def undecided(self) -> list[Case]:
        """The cases that more pairs could still decide or size."""
        return [self.case(case_id) for case_id in self._figures.index[self._figures["settled"].eq(False)]]

    @cached_property
    def warnings(self) -> list[str]:
        return [
            *cautions.about_runs(self.base, self.new, self.paired, self.thresholds),
            *self._on_unlike_hardware(),
            *cautions.about_verdicts(self.frame, self.thresholds),
        ]
