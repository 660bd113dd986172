"""Tells of the references of a comparison or a history, and of what they show about the machine.

In the headline, the size of the machine's change would pass for the build's. It therefore stands in a warning.
"""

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

_FACTS_OF_THE_MACHINE = ("hardware", "GPU hardware", "GPU driver", "system", "CPU quota")


def in_comparison(comparison: Comparison) -> list[str]:
    return ["The machine changed"] if comparison.machine_change else []


def in_history(history: History) -> list[str]:
    if not (change := history.machine_change):
        return []
    return [f"The machine changed on {history.series.snapshots[change.start].run.started[:10]}"]


def _warning(remark: str, change: MachineChange, before: Environment, after: Environment) -> str:
    """Only a case that moved beyond its noise is counted, so more may have moved."""
    facts = "".join(
        f" ({name}: {old} to {new})"
        for name, old, new in differing_facts(before, after)
        if name in _FACTS_OF_THE_MACHINE
    )
    count = "all" if change.moved == change.cases else f"at least {change.moved:,} of"
    return (
        f"{remark}{facts}: the reference's own times moved by about {format_change(change.ratio)}, "
        f"in {count} {plural(change.cases, 'case')}. That does not count against the build."
    )


def warnings_of_comparison(comparison: Comparison) -> list[str]:
    if not (change := comparison.machine_change):
        return []
    return [_warning(in_comparison(comparison)[0], change, comparison.base.environment, comparison.new.environment)]


def warnings_of_history(history: History) -> list[str]:
    if not (change := history.machine_change):
        return []
    before = history.series.snapshots[change.start - 1]
    after = history.series.snapshots[change.start]
    return [_warning(in_history(history)[0], change, before.environment, after.environment)]


def changes_of_reference(series: Series, most: int) -> Iterator[Part]:
    rows = []
    for before, after in reversed(list(pairwise(series.snapshots))):
        old = set(before.references)
        new = set(after.references)
        if new - old or (old and not new):
            effect = "goes on, through a run against both" if old & new else "has a break: only large changes show"
            rows.append([after.label, name_references(before.run), name_references(after.run), effect])
    if rows:
        yield Grid("Changes of the reference", ["in", "before", "after", "the history"], [], shortened(rows, most))
