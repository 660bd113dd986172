"""The cases of one comparison share its time through a budget."""

from collections import defaultdict
from collections.abc import Mapping


class Budget:
    """A budget holds seconds for building and timing cases. Starting workers and checking results are never charged."""

    def __init__(self, seconds: float, cases: int) -> None:
        self.seconds = seconds
        self.share = seconds / max(cases, 1)
        self.charged: dict[str, float] = defaultdict(float)  # The keys are case ids.

    @property
    def left(self) -> float:
        return self.seconds - sum(self.charged.values())

    def charge(self, case_id: str, seconds: float, guaranteed: bool) -> None:
        """The pairs that every case is guaranteed cost at most its share, or a slow case would starve the others."""
        total = self.charged[case_id] + seconds
        self.charged[case_id] = min(total, self.share) if guaranteed else total

    def affordable(self, costs: Mapping[str, float]) -> list[str]:
        """Return the cases whose next pair costs no more than an equal part of what is left."""
        ids = sorted(costs, key=costs.__getitem__)
        left = self.left
        while ids and costs[ids[-1]] * len(ids) > left:
            ids.pop()
        return ids
