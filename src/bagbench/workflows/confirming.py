"""Confirms a hunt's findings as `ab` would, on fresh samples in fresh processes.

The search picked its findings for their large readings, so only new samples give a fair ratio and a fair verdict.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bagbench.engine.engine import started
from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import Measurements, Progress
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.finding import Confirmed, Finding, FindingKind
from bagbench.model.samples import Outcome
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.model.verdict import Kind, Verdict
from bagbench.stats.intervals import FEWEST_PAIRS
from bagbench.stats.load import Load
from bagbench.workflows.ab import paired_plan, paired_runs
from bagbench.workflows.until_decided import UntilDecided

_HELD_UP = "other programs took its threads' cores"


@dataclass
class Confirmations:
    """A candidate that turned out to be the same on both sides is in neither list."""

    findings: list[Finding] = field(default_factory=list)
    suspects: list[Finding] = field(default_factory=list)  # A suspect was neither confirmed nor cleared.


class _UntilDecidedInTime:
    """Beyond the fewest pairs, a pair begins only for cases without a verdict, and only if it can end in time."""

    def __init__(self, rule: UntilDecided, undecided_ids: Callable[[], set[str]], deadline: float) -> None:
        self._rule = rule
        self._undecided_ids = undecided_ids
        self._deadline = deadline

    def next_pass(self, seen: Measurements) -> Mapping[str, Quota]:
        quotas = self._rule.next_pass(seen)
        if seen.passes < FEWEST_PAIRS:
            return quotas
        can_end_in_time = time.monotonic() + seen.seconds_for_pass(quotas) < self._deadline
        return quotas if can_end_in_time and self._undecided_ids() & quotas.keys() else {}

    def progress(self, seen: Measurements, pending: Sequence[str]) -> Progress:
        return self._rule.progress(seen, pending)


def _distinct_pairs(candidates: Sequence[Finding]) -> list[tuple[Case, Case]]:
    """A side holds each id once, and several cliffs may have one opponent. Another seed gives them another id."""
    pairs: list[tuple[Case, Case]] = []
    for candidate in candidates:
        assert candidate.against
        base = candidate.against
        new = candidate.case
        while any(base.id == other_base.id or new.id == other_new.id for other_base, other_new in pairs):
            base = base.with_values(seed=(base["seed"] + 1) % 2**32)
            new = new.with_values(seed=(new["seed"] + 1) % 2**32)
        pairs.append((base, new))
    return pairs


def _had_threads_held_up(outcomes: Iterable[Outcome]) -> bool:
    """A thread that loses its core holds up the others, which has made one of two equal sides 13 times as slow."""
    threaded = [outcome for outcome in outcomes if outcome.case["threads"] > 1 and outcome.replicates]
    return any(Load.of(outcome.replicates).is_busy for outcome in threaded)


def _sort_in(candidate: Finding, verdict: Verdict, was_held_up: bool, confirmations: Confirmations) -> None:
    expected = Kind.FASTER if candidate.kind is FindingKind.FASTER else Kind.SLOWER
    if verdict.kind is Kind.FAILED:
        failure = replace(candidate, kind=FindingKind.FAILED, reason=verdict.note, other_side_passes=True, curves=())
        confirmations.findings.append(replace(failure, against=None, way_round=None))
        return
    figures = verdict.ratio, verdict.low, verdict.high, verdict.base_seconds, verdict.new_seconds
    confirmed = None if None in figures else Confirmed(*filter(None, figures))
    if verdict.kind is expected and was_held_up:
        confirmations.suspects.append(replace(candidate, confirmed=confirmed, reason=_HELD_UP))
    elif verdict.kind is expected:
        confirmations.findings.append(replace(candidate, confirmed=confirmed))
    elif confirmed is None or not _is_cleared(confirmed, expected, 1 + (verdict.threshold or 0.0)):
        confirmations.suspects.append(replace(candidate, confirmed=confirmed, reason=verdict.note))


def _is_cleared(confirmed: Confirmed, expected: Kind, threshold: float) -> bool:
    return confirmed.low >= 1 / threshold if expected is Kind.FASTER else confirmed.high <= threshold


def confirm(
    candidates: Sequence[Finding],
    sides: tuple[Variant, Variant],
    settings: Settings,
    threshold: float,
    seconds: float,
    show_progress: Callable[[], None],
) -> Confirmations:
    """`threshold` is a ratio. The fewest pairs are measured however few `seconds` there are."""
    deadline = time.monotonic() + seconds
    pairs = _distinct_pairs(candidates)
    sweep = Sweep("hunt", tuple(new for _, new in pairs), counterparts={"base": {new.id: base for base, new in pairs}})
    thresholds = Thresholds(f"{100 * (threshold - 1):f}%")
    with started(paired_plan(sweep, sides, settings)) as engine:
        base_run, new_run = paired_runs(engine)

        def verdicts() -> dict[str, Verdict]:
            return {verdict.id: verdict for verdict in Comparison(base_run, new_run, thresholds).verdicts}

        def undecided_ids() -> set[str]:
            return {case_id for case_id, verdict in verdicts().items() if verdict.kind is Kind.INCONCLUSIVE}

        rule = _UntilDecidedInTime(UntilDecided(base_run, new_run, thresholds, None), undecided_ids, deadline)
        engine.measure(rule, lambda _: show_progress())
    by_id = verdicts()
    confirmations = Confirmations()
    for candidate, (base, new) in zip(candidates, pairs, strict=True):
        outcomes = base_run.outcomes[base.id], new_run.outcomes[new.id]
        _sort_in(candidate, by_id[new.id], _had_threads_held_up(outcomes), confirmations)
    return confirmations
