"""Audited samples run through the same loop as timed ones, but every result is kept and checked."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

from bagbench.engine.worker.conduct import CpuUse
from bagbench.model.auditor import Auditor
from bagbench.model.operator import BrokenRule, Call

_MOST_KEPT_BYTES = 2**26  # A choice. Two results are kept however large they are, to see that they share no memory.
# An idle pool of threads spins for a while, for 0.2 s under Intel's OpenMP. Work elsewhere must outlast these pauses.
_PAUSES = (0.01, 0.05, 0.3)


class SampleAudit:
    def __init__(
        self,
        auditor: Auditor,
        next_numbers: Callable[[int], list[int]],
        take_sample: Callable[[Sequence[Call]], object],
        threads: int | None,
    ) -> None:
        """`threads` is None on a GPU, where autograd and the driver have threads of their own."""
        self._auditor = auditor
        self._next_numbers = next_numbers
        self._take_sample = take_sample
        self._threads = threads

    def _audit_sample(self, calls: int) -> None:
        numbers = self._next_numbers(calls)
        results: list[object] = []
        # A result is kept without a Python frame of ours, so the kernel finds the same caller as in a timed sample.
        keeping = [partial(results.extend, itertools.starmap(self._auditor.call(number), [()])) for number in numbers]
        self._take_sample(keeping)
        self._auditor.require_right(numbers, results)

    def _excess_threads(self, calls: int, threads: int) -> str | None:
        sample = [self._auditor.call(number) for number in self._next_numbers(calls)]
        start = CpuUse.now()
        self._take_sample(sample)
        return CpuUse.now().since(start).describe_overuse(threads)

    def _require_threads(self, calls: int, threads: int) -> None:
        excess = self._excess_threads(calls, threads)
        for pause in _PAUSES:
            if not excess:
                return
            time.sleep(pause)
            excess = self._excess_threads(calls, threads)
        if excess:
            raise BrokenRule(
                f"{excess}, though the case has threads={threads}. Use torch.get_num_threads() threads, "
                "or give the case more"
            )

    def run(self, calls: int, seconds: float) -> None:
        """Audit samples of about this many calls for about this long, and at least one."""
        deadline = time.monotonic() + seconds
        calls = min(calls, _MOST_KEPT_BYTES // self._auditor.result_bytes)
        if self._threads:
            self._require_threads(max(calls, 1), self._threads)
        while True:
            self._audit_sample(max(calls, 2))
            if time.monotonic() >= deadline:
                return
