"""Sets each case's bandwidth against that of a plain copy on the same machine."""

from typing import NamedTuple

from bagbench.model.case import Case
from bagbench.model.environment import Environment


class Bandwidth(NamedTuple):
    gb_per_second: float
    share: float  # Of the copy bandwidth of all the case's devices.


def _copy_speed(case: Case, environment: Environment) -> float | None:
    threads = 1 if case.on_cuda else case["threads"]
    for copy in environment.copy_bandwidth:
        if copy.device == case["device"] and copy.threads == threads:
            return copy.gb_per_second
    return None


def bandwidth_of(case: Case, seconds: float, bytes_moved: int | None, environment: Environment) -> Bandwidth | None:
    """Return None where the case's bytes are unknown, or the run has no copy bandwidth for its device."""
    has_known_benchmark = case.benchmark.name or case.is_users_own
    if bytes_moved is None or not has_known_benchmark:
        return None
    copy_speed = _copy_speed(case, environment)
    if not copy_speed:
        return None
    speed = bytes_moved / seconds / 1e9
    return Bandwidth(speed, share=speed / copy_speed / len(case.devices))
