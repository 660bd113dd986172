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


class _Move(NamedTuple):
    part: Contribution
    seconds: float  # A move in the direction of the whole change is positive.


def _clear_moves(parts: Sequence[Contribution], kind: PartKind, sign: int) -> list[_Move]:
    moves = [_Move(part, sign * part.increase) for part in parts if part.kind is kind and part.is_clear]
    return sorted(moves, key=lambda move: -move.seconds)


def _without_double_counts(parts: Sequence[Contribution], sign: int, least_seconds: float) -> list[_Move]:
    """An operator runs inside a native call or a function, so the operators' seconds are taken off the largest ones."""
    moves = [move for move in _clear_moves(parts, PartKind.OPERATOR, sign) if abs(move.seconds) > least_seconds]
    to_take_off = max(sum(move.seconds for move in moves), 0.0)
    for part, seconds in _clear_moves(parts, PartKind.NATIVE, sign) + _clear_moves(parts, PartKind.FUNCTION, sign):
        in_operators = min(to_take_off, max(seconds, 0.0))
        moves.append(_Move(part, seconds - in_operators))
        to_take_off -= in_operators
    return moves


def attribute(parts: Sequence[Contribution], change: float, profiler_gap: float, on_device: bool) -> Attribution:
    """`change` is in seconds, and `profiler_gap` is how far the cost of torch's profiler differs between the sides."""
    sign = 1 if change > 0 else -1
    if on_device:
        moves = _clear_moves(parts, PartKind.KERNEL, sign)
    else:
        moves = _without_double_counts(parts, sign, profiler_gap)
    # Profiled code runs slower, so the parts can add up to more than the change.
    explained = min(sum(move.seconds for move in moves) / abs(change), 1.0)
    if explained <= 0:
        return Attribution([], 1.0)
    along = [move for move in moves if move.seconds > 0]
    total = sum(move.seconds for move in along)
    causes = [Cause(part, explained * seconds / total) for part, seconds in along]
    return Attribution(sorted(causes, key=lambda cause: -cause.share), 1 - explained)
