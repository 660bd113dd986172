"""A metric is measured beside a case's time. To add one, list it here and have the worker report it."""

from dataclasses import dataclass
from enum import Enum


class MetricNature(Enum):
    TIMED = "timed"  # The clock reports it with each sample, and it is judged as the time is.
    EXACT = "exact"  # The value is the same in every process, so one reports it, outside the timed calls.


class Unit(Enum):
    SECONDS = "seconds"
    BYTES = "bytes"


@dataclass(frozen=True)
class Metric:
    """Less is better."""

    name: str  # Files and --metric-threshold use it.
    title: str  # Reports use it.
    unit: Unit
    nature: MetricNature
    cuda_only: bool = False
    needs_ranks: bool = False  # Only a case on several ranks has it.
    threshold: float = 0.05  # The default, unless the user gives one.


PEAK_MEMORY = Metric("peak_memory", "peak memory", Unit.BYTES, MetricNature.EXACT)
# A slower dispatch is invisible in device time.
WALL = Metric("wall", "wall time", Unit.SECONDS, MetricNature.TIMED, cuda_only=True)
# The lookup and the exchange add up to the time of a case on several ranks.
LOOKUP_TIME = Metric("lookup_time", "lookup time", Unit.SECONDS, MetricNature.TIMED, needs_ranks=True)
# Much of an exchange is the wake-up of waiting threads, which moved it by 8% between a build and itself.
EXCHANGE_TIME = Metric(
    "exchange_time", "exchange time", Unit.SECONDS, MetricNature.TIMED, needs_ranks=True, threshold=0.2
)

METRICS = {metric.name: metric for metric in (PEAK_MEMORY, WALL, LOOKUP_TIME, EXCHANGE_TIME)}
EXACT_METRICS = [name for name, metric in METRICS.items() if metric.nature is MetricNature.EXACT]
TIMED_METRICS = [name for name, metric in METRICS.items() if metric.nature is MetricNature.TIMED]
