"""The least work that could do a case's job. Its time is the case's limit, which docs/speed-limit.md describes.

`bagbench.limits` is another matter: it states how large an input may be.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bagbench.model.auditor import Call


class NoLimit(Exception):
    """No true bound can be given for a case. The message says why."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that a call touches. A buffer begins where its tensor does, and without one the call allocates it."""

    size: int  # The unit is bytes.
    tensor: Any = None


@dataclass(frozen=True)
class Selection:
    """A selection is the rows of a buffer that each batch's ids name."""

    ids: Any  # A contiguous numpy array of uint32, with a row for each batch.
    row_bytes: int


@dataclass(frozen=True)
class Move:
    """A move reads its source. Meanwhile it either writes back what it reads, or fills a target, or does neither."""

    device: str
    source: Buffer
    selection: Selection | None = None  # Without one, the whole source is read.
    updates: bool = False
    writes: Buffer | None = None  # The call allocates a target, so that no input is ever overwritten.


@dataclass(frozen=True)
class LeastWork:
    moves: Sequence[Move]  # A call makes them one after another.
    empty_call: Call  # A call of the case's kind that does no work, and so costs what every such call must.


def batches_of(moves: Sequence[Move]) -> int:
    return min((len(move.selection.ids) for move in moves if move.selection), default=1)
