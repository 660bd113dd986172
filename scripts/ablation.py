"""Judges recorded real runs again without each correction in turn, to show which of them earn their place.

python scripts/ablation.py [paired] [reference] [stored]

It reads what side_by_side_quality.py and reference_quality.py have left in results/, and measures nothing. No constant
may be fitted to those runs.
"""

import itertools
import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import reference_quality
import side_by_side_quality

from bagbench.formats.reader import read_run
from bagbench.judge.changes import measure_changes, on_new_ids
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.verdict import Kind
from bagbench.stats.slow_calls import SlowCalls

Trial = tuple[Run, Run, Callable[[Case], float]]  # The function gives each case's true ratio.


def no_slow_calls(typical, *_, **__) -> SlowCalls:
    never = np.zeros(len(typical.change), bool)
    return SlowCalls(never, never)


WITHOUT = {
    "paired": {
        "the usual noise of a process": {"bagbench.stats.model.PROCESS_NOISE": 1e-6},
        "the usual noise of a turn": {"bagbench.stats.model._TURN_PRIOR_DOF": 1e-6},
        "the other cases' scatter": {"bagbench.stats.model._FEWEST_TO_SHOW_THE_USUAL": math.inf},
        "the rule for slow calls": {"bagbench.judge.changes.find_slow_calls": no_slow_calls},
        "the doubt from load": {"bagbench.stats.load._DAMAGE_PER_WAIT": 0, "bagbench.stats.load._DOUBT_PER_WAIT": 0},
    },
    "reference": {
        "the drift of a ratio": {"bagbench.stats.stored.RATIO_DRIFT": 0},
        "the share of the machine's change": {"bagbench.stats.stored.SHARE_OF_MACHINE": 0},
    },
    "stored": {
        "the yardsticks": {"bagbench.stats.stored._machine_levels": lambda replicates, _: [0.0] * len(replicates)},
        "the least drift": {"bagbench.stats.stored.LEAST_DRIFT": 0},
        "the drift by noise": {"bagbench.stats.stored.DRIFT_PER_NOISE": 0},
        "the drift of stalls": {"bagbench.stats.stored.STALL_DRIFT": 0},
        "the lasting slope": {"bagbench.stats.stored.LASTING_SLOPE": 0},
        "its spread": {"bagbench.stats.stored.lasting_spread": lambda noise: 0},
    },
}


def sides_in(folder: Path) -> tuple[Run, Run]:
    base, new = sorted(map(read_run, (folder / "results").glob("*.json")), key=lambda run: run.side)
    return on_new_ids(base, new), new


def first_pairs(run: Run) -> Run:
    outcomes = {i: replace(outcome, replicates=outcome.replicates[:2]) for i, outcome in run.outcomes.items()}
    return replace(run, outcomes=outcomes)


def paired() -> Iterator[Trial]:
    """Each case is judged after two pairs, since its later ones were taken because of today's rules."""
    folders = side_by_side_quality.OUT
    idle = [sides_in(folder) for folder in folders.glob("max-*")]
    ratios = [measure_changes(*sides, list(sides[1].outcomes), Thresholds()).popitem()[1].ratio for sides in idle]
    truths = {
        "alone": lambda case: 1.0,
        "bursty": lambda case: 1.0,
        "loaded": lambda case: 1.0,
        "loaded-max": lambda case: statistics.median(ratios),
        "planted": lambda case: 1 + side_by_side_quality.FAULTS[case["rows"]][-1],
        "sizes": lambda case: 1 + side_by_side_quality.SIZES[case["rows"]][-1],
    }
    for name, truth in truths.items():
        for folder in folders.glob(f"{name}-[0-9]*"):
            base, new = map(first_pairs, sides_in(folder))
            yield base, new, truth


def reference() -> Iterator[Trial]:
    folder = reference_quality.OUT
    unchanged = [read_run(path) for path in sorted([*folder.glob("quiet-*.json"), *folder.glob("busy.json")])]
    for base, new in itertools.combinations(unchanged, 2):
        yield base, new, lambda case: 1.0
    slowed = read_run(folder / "slowed.json")
    for base in unchanged:
        yield base, slowed, lambda case: 1.15


def stored() -> Iterator[Trial]:
    for base, new, truth in reference():
        yield replace(base, references=()), replace(new, references=()), truth


def errors(trials: list[Trial]) -> str:
    counts = Counter()
    for base, new, truth in trials:
        for case_id, change in measure_changes(base, new, list(new.outcomes), Thresholds()).items():
            true_ratio = truth(new.outcomes[case_id].case)
            is_alarm = change.kind in (Kind.SLOWER, Kind.FASTER)
            counts["cases"] += 1
            counts["outside"] += not change.low <= true_ratio <= change.high
            counts["false alarms"] += is_alarm and true_ratio == 1
            counts["falsely same"] += change.kind == Kind.SAME and true_ratio != 1
            counts["undecided"] += change.kind == Kind.INCONCLUSIVE
    return ", ".join(f"{count} {name}" for name, count in counts.items())


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (paired, reference, stored)}
    for name in sys.argv[1:] or kinds:
        recorded = list(kinds[name]())
        print(f"{name}: {errors(recorded)}")
        for correction, stand_ins in WITHOUT[name].items():
            with ExitStack() as stack:
                for target, stand_in in stand_ins.items():
                    stack.enter_context(mock.patch(target, stand_in))
                print(f"  without {correction}: {errors(recorded)}")
