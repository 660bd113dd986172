"""Joins operator_benchmark's cases across the change that put the default dtype into their names."""

from dataclasses import replace

from bagbench.formats.foreign import Reported
from bagbench.formats.operator_cases import DEFAULT_DTYPE
from bagbench.model.case import Case
from bagbench.model.run import Run


def _unmatched(run: Run, other: Run) -> list[str]:
    return [
        name
        for name, outcome in run.outcomes.items()
        if isinstance(outcome, Reported) and outcome.listed_as and name not in other.outcomes
    ]


def under_new_names(base: Run, new: Run) -> Run:
    """Return `base` with the name from `new` for each case that only gained or lost `_dtypetorch.float32`."""
    new_names = {DEFAULT_DTYPE.sub("", name): name for name in _unmatched(new, base)}
    outcomes = dict(base.outcomes)
    for name in _unmatched(base, new):
        if renamed := new_names.pop(DEFAULT_DTYPE.sub("", name), None):
            outcome = outcomes.pop(name)
            outcomes[renamed] = replace(outcome, case=Case({**outcome.case, "name": renamed}))
    return replace(base, outcomes=outcomes)
