"""Finds how long a program's usual step takes, and which calls it makes."""

import statistics
from collections import Counter, deque
from typing import NamedTuple

from bagbench.suites.embeddings.capture.journal import CallKind, Pace

# Both are choices.
_KEPT_STEPS = 120  # A pattern that repeats every 2 to 6 steps fits a whole number of times.
_MOST_CALLS = 1.5  # A step with more than this many times the usual calls is taken to include a validation.


class _TimedStep(NamedTuple):
    seconds: float
    calls: Counter[CallKind]


class StepLog:
    """Keeps the latest steps. The first is cold, and includes whatever came before the loop."""

    def __init__(self, has_even_steps: bool) -> None:
        """Without `has_even_steps`, a step may be a part of the loop's body, so only the mean of many is telling."""
        self.count = 0
        self._has_even_steps = has_even_steps
        self._steps: deque[_TimedStep] = deque(maxlen=_KEPT_STEPS)
        self._calls: Counter[CallKind] = Counter()
        self._start = 0.0

    def add_call(self, kind: CallKind) -> None:
        self._calls[kind] += 1

    def end_step(self, now: float) -> None:
        """Without a lookup it is no step: an optimizer that calls its base class's `step` is reported twice."""
        if not self._calls:
            return
        if self.count == 1:
            self._steps.clear()
        self._steps.append(_TimedStep(now - self._start, self._calls))
        self._calls = Counter()
        self._start = now
        self.count += 1

    def pace(self) -> Pace:
        """Calls after the last whole step count only if there was none."""
        steps = list(self._steps) or [_TimedStep(0.0, self._calls)]
        seconds = statistics.fmean(step.seconds for step in steps)
        if self._has_even_steps:
            usual_calls = statistics.median_low(step.calls.total() for step in steps)
            steps = [step for step in steps if step.calls.total() <= _MOST_CALLS * usual_calls]
            seconds = statistics.median(step.seconds for step in steps)
        totals: Counter[CallKind] = Counter()
        for step in steps:
            totals.update(step.calls)
        calls = {kind: total / len(steps) for kind, total in totals.items()}
        return Pace(seconds if self.count > 1 else None, calls)
