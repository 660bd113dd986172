"""Finds how much of a model's step each table takes, in one run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bagbench.model.metric import PEAK_MEMORY
from bagbench.model.samples import Outcome
from bagbench.model.step import ModelTable


class TableCost(NamedTuple):
    table: ModelTable
    seconds: float
    peak_bytes: float | None


def seconds_per_call(outcome: Outcome) -> float:
    return outcome.on_wall_clock().median if outcome.needs_wall_time else outcome.median


def peak_bytes(outcomes: Iterable[Outcome]) -> float | None:
    """A table's calls follow one another, so it needs as much memory as the largest of them."""
    peaks = [outcome.exact[PEAK_MEMORY.name] for outcome in outcomes if PEAK_MEMORY.name in outcome.exact]
    return max(peaks, default=None)


def cost_of(table: ModelTable, measured: Mapping[str, Outcome]) -> TableCost:
    weights = table.weights(measured)
    seconds = sum(weight * seconds_per_call(measured[case_id]) for case_id, weight in weights.items())
    return TableCost(table, seconds, peak_bytes(measured[case_id] for case_id in table.ids if case_id in measured))
