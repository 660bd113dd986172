"""Fixed work that does not involve torch. Timed beside each sample, it shows how fast the machine was just then."""

import itertools
from time import perf_counter

import numpy as np


class Yardstick:
    """Any change to these loops is a new METHOD_VERSION."""

    def __init__(self) -> None:
        self.table = np.ones((2**18, 64), dtype=np.float32)
        self.ids = itertools.cycle(np.random.RandomState(0).randint(0, len(self.table), (1024, 256)))
        self.rows = np.empty((256, 64), dtype=np.float32)

    @staticmethod
    def _calls() -> float:
        start = perf_counter()
        for number in range(150):
            sorted({"a": number, "b": str(number)}, key=len)
        return perf_counter() - start

    def _gathers(self) -> float:
        ids = next(self.ids)
        start = perf_counter()
        self.table.take(ids, axis=0, out=self.rows, mode="wrap")
        return perf_counter() - start

    def read(self) -> dict[str, float]:
        """Seconds for a loop bound by calls, and for one bound by memory. The first go of each warms its code."""
        return {"calls": min(self._calls(), self._calls()), "gathers": min(self._gathers(), self._gathers())}
