"""Shares out a change in time among operators, Python functions and native code, counting nothing twice.

Two profilers see the same calls. torch's sees operators, at a cost that differs between releases. Python's sees
functions and the native calls that they make, but counts an operator behind `table[ids]` for the function that has it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bagbench.stats.profiles import Contribution, PartKind


class Cause(NamedTuple):
    part: Contribution
    share: float  # The share of the change that the part explains.


class Attribution(NamedTuple):
    causes: list[Cause]  # The largest comes first.
    unexplained: float


class _Shift(NamedTuple):
    part: Contribution
    seconds: float  # A shift in the direction of the whole change is positive.


def _clear_shifts(parts: Sequence[Contribution], kind: PartKind, sign: int) -> list[_Shift]:
    shifts = [_Shift(part, sign * part.increase) for part in parts if part.kind is kind and part.is_clear]
    return sorted(shifts, key=lambda shift: -shift.seconds)


def _without_double_counts(parts: Sequence[Contribution], sign: int, least_seconds: float) -> list[_Shift]:
    """An operator runs inside a native call or a function, so the operators' seconds are taken off the largest ones."""
    shifts = [shift for shift in _clear_shifts(parts, PartKind.OPERATOR, sign) if abs(shift.seconds) > least_seconds]
    to_take_off = max(sum(shift.seconds for shift in shifts), 0.0)
    for part, seconds in _clear_shifts(parts, PartKind.NATIVE, sign) + _clear_shifts(parts, PartKind.FUNCTION, sign):
        in_operators = min(to_take_off, max(seconds, 0.0))
        shifts.append(_Shift(part, seconds - in_operators))
        to_take_off -= in_operators
    return shifts


def attribute(parts: Sequence[Contribution], change: float, profiler_gap: float, on_device: bool) -> Attribution:
    """`change` is in seconds, and `profiler_gap` is how far the cost of torch's profiler differs between the sides."""
    sign = 1 if change > 0 else -1
    if on_device:
        shifts = _clear_shifts(parts, PartKind.KERNEL, sign)
    else:
        shifts = _without_double_counts(parts, sign, profiler_gap)
    # Profiled code runs slower, so the parts can add up to more than the change.
    explained = min(sum(shift.seconds for shift in shifts) / abs(change), 1.0)
    if explained <= 0:
        return Attribution([], 1.0)
    along = [shift for shift in shifts if shift.seconds > 0]
    total = sum(shift.seconds for shift in along)
    causes = [Cause(part, explained * seconds / total) for part, seconds in along]
    return Attribution(sorted(causes, key=lambda cause: -cause.share), 1 - explained)
