"""Times a case's least work on the CPU, in the case's own worker and on its own tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from bagbench.engine.worker.clocks import CpuClock
from bagbench.engine.worker.core_time import CoreWatch
from bagbench.engine.worker.mover import Mover, Style
from bagbench.model.operator import Call

# All are choices, by which the limit adds about a quarter to the time of a run of `default`.
_SAMPLE_SECONDS = 0.0004
_SAMPLES_IN_A_TURN = 4
_SAMPLES_IN_A_TRIAL = 3
_LONGEST_SETTLING_SECONDS = 0.004  # Memory refills a cache of 32 MB in about this time.
_SETTLING_ROTATIONS = 3  # The last-level cache keeps a row only after several uses.
_SLOW_CALL_SECONDS = 0.004  # A longer call outgrows the caches, and averages the noise, by itself.
_MOST_CALLS = 1000


class LimitTimer:
    def __init__(self, mover: Mover, next_numbers: Callable[[int], list[int]], watch: CoreWatch) -> None:
        """The limit goes through the batches together with its case, or one would warm the rows for the other."""
        self._mover = mover
        self._next_numbers = next_numbers
        self._watch = watch
        self._clock = CpuClock()
        self._style: Style | None = None
        self._call_seconds = math.inf
        self._one_thread_seconds = 0.0

    def _calls(self, style: Style, count: int) -> Sequence[Call]:
        return self._mover.calls(style, self._next_numbers(count))

    def _sample(self, style: Style, count: int) -> float:
        """Waits for the core are taken off, as they are for a case."""
        calls = self._calls(style, count)
        self._watch.start()
        seconds = self._clock.wall(calls)
        return min(seconds, self._watch.stop().of_calls / count)

    def _least(self, style: Style, samples: int) -> float:
        """Return the quickest of some samples. Noise only adds time, and the limit is the least that is needed."""
        calls = min(math.ceil(_SAMPLE_SECONDS / self._call_seconds), _MOST_CALLS)
        if self._call_seconds > _SLOW_CALL_SECONDS:
            samples //= 2
        return min(self._sample(style, calls) for _ in range(samples))

    def _settle(self, style: Style) -> None:
        """Win back the caches, so that nothing depends on what the case's kernel left in them."""
        spent = 0.0
        for _ in range(_SETTLING_ROTATIONS * self._mover.batches):
            seconds = self._sample(style, 1)
            self._call_seconds = min(self._call_seconds, seconds)
            spent += seconds
            if spent > _LONGEST_SETTLING_SECONDS:
                return

    def _settled_time(self, style: Style) -> float:
        self._settle(style)
        return self._least(style, _SAMPLES_IN_A_TURN)

    def _trial(self, style: Style) -> float:
        self._sample(style, 1)
        return self._least(style, _SAMPLES_IN_A_TRIAL)

    def _quickest_of(self, styles: Sequence[Style]) -> Style:
        if len(styles) == 1:
            return styles[0]
        self._settle(styles[0])
        return min(styles, key=self._trial)

    def _quickest_style(self) -> Style:
        mover = self._mover
        style = self._quickest_of(mover.with_each_read(mover.first_style))
        return self._quickest_of(mover.with_each_store(style))

    def take_turn(self) -> float:
        """One thread is quicker than several on small data, and up to 20 times so when a neighbour holds a core."""
        with self._mover.allocated():
            self._style = self._style or self._quickest_style()
            seconds = self._settled_time(self._style)
            if self._style.threads > 1 and seconds > self._one_thread_seconds:
                self._one_thread_seconds = self._settled_time(replace(self._style, threads=1))
                return min(seconds, self._one_thread_seconds)
            return seconds
