"""Warnings that follow from the verdicts as a whole."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from bagbench.judge.metrics import unused_thresholds
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.verdict import Reason, Verdict
from bagbench.units import plural

# Both limits are choices. Lower ones would blame the machine for a few related regressions.
_FEWEST_TO_MOVE_TOGETHER = 8
_SHARE_THAT_MOVES_TOGETHER = 0.85


def _moved_together(verdicts: Sequence[Verdict], cases: Mapping[str, Case]) -> bool:
    """Each phase counts on its own, since a change of harness can move forward one way and backward the other."""
    slower_by_phase: Counter[object] = Counter()
    faster_by_phase: Counter[object] = Counter()
    compared = 0
    for verdict in verdicts:
        if not (verdict.ratio and verdict.threshold) or verdict.by_reference:  # A reference has ruled out the machine.
            continue
        compared += 1
        if abs(math.log(verdict.ratio)) > math.log1p(verdict.threshold):
            counts = slower_by_phase if verdict.ratio > 1 else faster_by_phase
            counts[cases[verdict.id].get("phase")] += 1
    with_the_majority = (slower_by_phase | faster_by_phase).total()  # A union keeps the larger count of each phase.
    return compared >= _FEWEST_TO_MOVE_TOGETHER and with_the_majority >= _SHARE_THAT_MOVES_TOGETHER * compared


def about_verdicts(
    verdicts: Sequence[Verdict], cases: Mapping[str, Case], thresholds: Thresholds, of_variants: bool = False
) -> Iterator[str]:
    """Between two variants, every case is expected to move."""
    if different := sum(verdict.reason is Reason.INPUTS_DIFFER for verdict in verdicts):
        yield f"The inputs of {plural(different, 'case')} differ between the runs, so they were not compared."
    for expression in thresholds.unused(cases.values()):
        yield f"The threshold for '{expression}' matches no case."
    yield from unused_thresholds(verdicts, thresholds)
    if not of_variants and _moved_together(verdicts, cases):
        yield "Nearly every case moved together, which points at the machine or the harness, not at one operator."
