"""Finds the references that a case took turns with, and those that two runs have in common."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bagbench.judge.conditions import GPUS, HARDWARE, Effect, differences
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.units import plural

_LONGEST_REASON = 200  # A choice. One long error must not flood a warning.


def counterpart(reference: Run, outcome: Outcome) -> Outcome | None:
    """Return the reference's outcome of a case, if it has a time for the same work."""
    in_reference = reference.outcomes.get(outcome.case.id)
    if in_reference and in_reference.status == "measured" and in_reference.digest == outcome.digest:
        return in_reference
    return None


def took_turns(run: Run, outcome: Outcome) -> bool:
    return any(counterpart(reference, outcome) for reference in run.references)


class SharedReference(NamedTuple):
    """One build, as each of two runs measured it."""

    in_base: Run
    in_new: Run

    def outcomes(self, before: Outcome, after: Outcome) -> tuple[Outcome, Outcome] | None:
        """The reference runs a user's code too, so an edit to that code would cancel in the ratios."""
        first = counterpart(self.in_base, before)
        second = counterpart(self.in_new, after)
        return (first, second) if first and second and before.code == after.code else None


def shared_references(base: Run, new: Run) -> list[SharedReference]:
    """Another setting or variable changes the reference as much as the build, so its effect would cancel too."""
    pairs = (SharedReference(first, second) for first in base.references for second in new.references)
    shared = [pair for pair in pairs if pair.in_base.environment.identity == pair.in_new.environment.identity]
    unlike = (difference.condition for difference in differences(base, new, Effect.SPLITS_HISTORY))
    return shared if shared and all(condition in (HARDWARE, GPUS) for condition in unlike) else []


def name_references(run: Run) -> str:
    return " and ".join(f"torch {reference.environment.torch}" for reference in run.references) or "none"


def about_gaps(run: Run) -> Iterator[str]:
    """Tell which of the run's measured cases a reference has no time for."""
    for reference in run.references:
        reasons: Counter[str] = Counter()
        for outcome in run.having("measured"):
            if outcome.is_foreign or counterpart(reference, outcome):
                continue
            in_reference = reference.outcomes.get(outcome.case.id)
            reason = in_reference.reason if in_reference else ""
            reasons[reason or "its inputs differ"] += 1
        if reasons:
            commonest, _ = reasons.most_common(1)[0]
            reason = " ".join(commonest.split())[:_LONGEST_REASON]
            cases = plural(reasons.total(), "case")
            yield f"The reference, torch {reference.environment.torch}, has no time for {cases}: {reason}"


def about_unshared(base: Run, new: Run) -> Iterator[str]:
    if (base.references or new.references) and not shared_references(base, new):
        before = name_references(base)
        after = name_references(new)
        which = f"two builds or settings of {after}" if before == after else f"{before} in the base, {after} in the new"
        yield f"The runs share no reference ({which}), so their times are compared, with wider intervals."
