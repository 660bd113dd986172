"""A threshold is the smallest change that matters, for all cases or for groups of them."""

import numbers
from collections.abc import Callable, Collection, Iterable, Mapping

from bagbench.errors import InputError, suggest
from bagbench.model.case import Case
from bagbench.model.metric import METRICS
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.selection import where_matcher
from bagbench.units import read_share

DEFAULT_THRESHOLD = 0.05  # A choice. Smaller changes take much longer to decide.
FOREIGN_THRESHOLD = 0.5  # A choice. Other tools' files have no noise estimate, so it must be wide.
DEFAULT_STEP_THRESHOLD = 0.01  # A choice, as a share of a model's step.
DEFAULT_WINDOW = 90  # A choice: a history's window holds three months of nightly runs.

ThresholdSpec = float | str | Mapping[str, float | str]


def parse_options(options: Iterable[str]) -> dict[str, str]:
    """Turn `5%` and `EXPR=10%` from the command line into a mapping for Thresholds."""
    shares: dict[str, str] = {}
    for option in options:
        expression, _, share = option.rpartition("=")
        expression = expression.strip()
        shares.pop(expression, None)  # The last match wins, so a repeated expression moves to the end.
        shares[expression] = share
    return shares


def _matcher(expression: str, own_axes: Collection[str]) -> Callable[[Case], bool]:
    if "=" in expression:
        return where_matcher(expression, own_axes)
    matches = keyword_matcher(expression)
    return lambda case: matches(case.id)


def _metric(name: str) -> str:
    normalized = name.lower().replace("-", "_")
    if normalized not in METRICS:
        raise InputError(f"'{name}' is not a metric. Write NAME=N%, as in peak_memory=5%. {suggest(name, METRICS)}")
    return normalized


class Thresholds:
    """Thresholds are one share, or a mapping from selections to shares.

    The last match wins, and "" stands for the rest.

    A selection that holds = is the words of --where. Any other is a -k expression. `metrics` gives a share to each
    metric that may fail the command, and `own_axes` are those of users' benchmarks. `step` is the share of a
    model's step that slower cases may cost.
    """

    def __init__(
        self,
        spec: ThresholdSpec = DEFAULT_THRESHOLD,
        foreign: float | str = FOREIGN_THRESHOLD,
        metrics: Mapping[str, float | str] | None = None,
        own_axes: Collection[str] = (),
        step: float | str = DEFAULT_STEP_THRESHOLD,
    ) -> None:
        if isinstance(spec, numbers.Real | str):
            spec = {"": str(spec)}
        if not isinstance(spec, Mapping):
            raise InputError(
                f"{spec!r} is not a threshold. Give a share such as 0.05, or a mapping of selections to shares."
            )
        self.general = read_share(spec.get("", DEFAULT_THRESHOLD))
        self.groups = {expression: read_share(share) for expression, share in spec.items() if expression}
        self.foreign = max(read_share(foreign), self.general)
        self.step = read_share(step)
        self.metrics = {_metric(name): read_share(share) for name, share in (metrics or {}).items()}
        self._matchers = {expression: _matcher(expression, own_axes) for expression in self.groups}

    def of(self, case: Case) -> float:
        for expression, share in reversed(self.groups.items()):
            if self._matchers[expression](case):
                return share
        return self.general

    def of_metric(self, name: str) -> float:
        return self.metrics.get(name, METRICS[name].threshold)

    def unused(self, cases: Iterable[Case]) -> list[str]:
        listed = list(cases)
        return [expression for expression, matches in self._matchers.items() if not any(map(matches, listed))]
