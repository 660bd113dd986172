"""Tells of the references of a comparison or a history, and of what they show about the machine."""

from collections.abc import Iterator
from itertools import pairwise

from bagbench.judge.comparison import Comparison
from bagbench.judge.environments import differing_facts
from bagbench.judge.health import MachineChange
from bagbench.judge.history import History
from bagbench.judge.references import name_references
from bagbench.judge.series import Series
from bagbench.model.environment import Environment
from bagbench.render.outline import Grid, Part, shortened
from bagbench.units import format_change, plural

_OF_THE_MACHINE = ("hardware", "GPU hardware", "GPU driver", "system", "CPU quota")


def _sentence(change: MachineChange, before: Environment, after: Environment, since: str = "") -> str:
    facts = [f"{name}: {old} to {new}" for name, old, new in differing_facts(before, after) if name in _OF_THE_MACHINE]
    return (
        f"The machine changed{since}{''.join(f' ({fact})' for fact in facts)}: the reference's own times moved by "
        f"{format_change(change.ratio)} in {change.moved:,} of {plural(change.cases, 'case')}, "
        "which does not count against the build"
    )


def in_comparison(comparison: Comparison) -> list[str]:
    change = comparison.machine_change
    return [_sentence(change, comparison.base.environment, comparison.new.environment)] if change else []


def in_history(history: History) -> list[str]:
    if not (change := history.machine_change):
        return []
    before, after = history.series.snapshots[change.start - 1 : change.start + 1]
    return [_sentence(change, before.environment, after.environment, f" on {after.run.started[:10]}")]


def changes_of_reference(series: Series, most: int) -> Iterator[Part]:
    rows = []
    for before, after in reversed(list(pairwise(series.snapshots))):
        old, new = (set(shot.references) for shot in (before, after))
        if new - old or (old and not new):
            effect = "goes on, through a run against both" if old & new else "has a break: only large changes show"
            rows.append([after.label, name_references(before.run), name_references(after.run), effect])
    if rows:
        yield Grid("Changes of the reference", ["in", "before", "after", "the history"], [], shortened(rows, most))
