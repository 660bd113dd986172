"""Sets each case's bandwidth against the machine's own, and says what bounds it."""

from typing import NamedTuple

from bagbench.model.case import Case
from bagbench.model.environment import Environment

_LONGEST_DISPATCH = {"cpu": 300e-6, "cuda": 10e-6}  # On CUDA, device time holds only the launches.
_MOVING_SHARE = 0.5  # Below this share of the copy bandwidth, moving data is the lesser part of a call.


class Bandwidth(NamedTuple):
    gb_per_second: float
    share: float  # It is a share of the copy bandwidth.
    bound: str  # It is "dispatch", "cache" or "memory".


def bandwidth_of(case: Case, seconds: float, moved: int | None, environment: Environment) -> Bandwidth | None:
    """Return None where the run has no copy bandwidth for the case's device."""
    if moved is None or not (case.benchmark.name or case.is_users_own):
        return None
    place = case["device"], 1 if case.on_cuda else case["threads"]
    copies = (copy for copy in environment.copy_bandwidth if (copy.device, copy.threads) == place)
    if not (copy := next(copies, None)) or not copy.gb_per_second:
        return None
    speed = moved / seconds / 1e9
    share = speed / copy.gb_per_second / len(case.devices)
    if share < _MOVING_SHARE and seconds < _LONGEST_DISPATCH["cuda" if case.on_cuda else "cpu"]:
        return Bandwidth(speed, share, "dispatch")
    outgrows_cache = case.get("flush_l2") or case.benchmark.working_set(case, moved) > copy.cache_bytes
    return Bandwidth(speed, share, "memory" if outgrows_cache else "cache")
