"""Warnings about what weakens a comparison of two runs, before any case is looked at."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bagbench.judge.conditions import THREADS, Effect, differences
from bagbench.judge.thresholds import Thresholds
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.stats.load import Load
from bagbench.units import format_share

_NOISY = 0.10  # A choice: twice the default threshold, as the spread of a typical case's processes.
# Each yardstick runs the code that this field of the environment names.
YARDSTICKS_MADE_OF = {"calls": "python_build", "gathers": "numpy"}


def _unlike_conditions(base: Run, new: Run, paired: bool) -> Iterator[str]:
    is_on_purpose = paired and (base.overrides or new.overrides)
    for condition, before, after in differences(base, new, Effect.WARNS):
        if is_on_purpose and condition is THREADS:
            continue
        subject = condition.name if condition.is_variable else f"The {condition.name}"
        yield f"{subject} differs: {before} in the base run, {after} in the new one."


def shared_yardsticks(base: Environment, new: Environment) -> list[str]:
    """A yardstick compares two moments of one machine, and only while its own code is the same."""
    if not base.has_hardware_of(new):
        return []
    return [name for name, key in YARDSTICKS_MADE_OF.items() if getattr(base, key) == getattr(new, key)]


def about_runs(base: Run, new: Run, paired: bool, thresholds: Thresholds) -> Iterator[str]:
    if base.path and new.path and base.path == new.path:
        yield f"Both sides are the same file, {base.path}."
    for name, run in (("base", base), ("new", new)):
        if run.partial:
            yield f"The {name} run is partial: it was stopped before its end."
    yield from _unlike_conditions(base, new, paired)
    if base.method is None or new.method is None:
        wider = format_share(thresholds.foreign)
        yield (
            "Other tools' files carry no between-process noise estimate, so there are no intervals, and a wider "
            f"threshold of {wider} applies (--foreign-threshold). On a shared machine noise can exceed even that."
        )
    elif not paired and (base.pairing or new.pairing):
        yield "The method differs: a side of an `ab` is compared without its partner, with which it shared the caches."


def about_code(bases: Iterable[Mapping[str, Outcome]], new: Mapping[str, Outcome]) -> Iterator[str]:
    """A user's function keeps its name when it is edited, so only its digest shows that."""
    digests = {name: digest for outcome in new.values() for name, digest in outcome.code.items()}
    if not digests:
        return
    edited: set[str] = set()
    for base in bases:
        for outcome in base.values():
            edited.update(name for name, digest in outcome.code.items() if digests.get(name, digest) != digest)
    for name in sorted(edited):
        yield f"The file of {name} has changed since the base was measured, so a change in its cases may be its own."


def about_unchecked(outcomes: Iterable[Outcome]) -> Iterator[str]:
    for op in sorted({outcome.case.op for outcome in outcomes if not outcome.is_checked}):
        yield f"{op} declares no reference, so its results were not checked."


def loads_of(outcomes: Iterable[Outcome]) -> list[Load]:
    return [Load.of(outcome.replicates) for outcome in outcomes if outcome.replicates]


def about_load(loads: Sequence[Load], when: str = "") -> Iterator[str]:
    """Warn if other programs took the workers' cores. `loads` has an entry for each case on each side."""
    if not loads:
        return
    preempted = statistics.fmean(load.preempted for load in loads)
    if Load(preempted, 0.0).is_busy:
        yield (
            f"The machine was too busy{when}: other programs took {preempted:.0%} of the workers' time. "
            "Times may be too long, and intervals are wider."
        )


def about_noise(measured: Sequence[Outcome]) -> Iterator[str]:
    """Warn if the machine was too busy or too restless for one run's times to be taken as they stand."""
    yield from about_load(loads_of(measured))
    spreads = [spread for outcome in measured if (spread := outcome.spread) is not None]
    if spreads and (spread := statistics.median(spreads)) > _NOISY:
        yield f"The machine is noisy: times moved by ±{spread:.0%} between processes. Ratios are steadier than times."
