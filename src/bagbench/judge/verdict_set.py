"""Verdicts that are ready to be reported or stored, whether a comparison, a history or the gate gave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from bagbench.judge.status import StepStatuses, exit_status
from bagbench.judge.step_effect import StepEffect
from bagbench.judge.thresholds import DEFAULT_STEP_THRESHOLD
from bagbench.judge.verdict_table import to_frame
from bagbench.model.case import Case
from bagbench.model.step import ModelStep
from bagbench.model.verdict import Verdict


@dataclass(frozen=True)
class VerdictSet:
    records: Sequence[Verdict]
    cases: Mapping[str, Case]
    warnings: list[str]
    base: str
    new: str
    method: str
    commands: dict[str, str] = field(default_factory=dict)  # The commands that reproduce the regressions, by case id.
    header: dict[str, Any] = field(default_factory=dict)  # Further keys for JSON.
    strict: bool = False  # Any undecided case leaves the whole without an answer.
    names: tuple[str, str] = ("base", "new")  # What tables and sentences call the sides.
    hardware: str = ""
    remarks: Sequence[str] = ()  # Sentences that follow the conclusion, on its line.
    step: ModelStep | None = None  # The model whose tables the cases are.
    step_threshold: float = DEFAULT_STEP_THRESHOLD

    @cached_property
    def effect(self) -> StepEffect | None:
        """Return the effect on the model's step, if any of its cases was compared."""
        effect = StepEffect(self.step, self.records, self.step_threshold) if self.step else None
        return effect if effect and effect.tables else None

    @cached_property
    def step_statuses(self) -> StepStatuses:
        return self.effect.statuses(self.strict) if self.effect else None

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame = to_frame(self.records, self.cases)
        if self.step:
            frame["table_names"] = [", ".join(self.step.names.get(verdict.id, [])) for verdict in self.records]
        return frame

    @property
    def compared(self) -> pd.DataFrame:
        return self.frame[self.frame["ratio"].notna()]

    @property
    def exit_status(self) -> int:
        return int(exit_status(self.records, self.strict, self.step_statuses))
