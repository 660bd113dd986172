"""The journal carries what the watcher saw to the code that writes the sweep."""

import pickle
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

_KEPT_SAMPLES = 4  # The latest few show how far ids repeat between calls.


class CallKind(NamedTuple):
    """Calls are of one kind if they have the same table, the same options, and about the same size."""

    table: str
    axes: tuple[tuple[str, Any], ...]
    size: tuple[int, int]


class Tally(NamedTuple):
    calls: int
    lookups: int  # This and `bags` are sums over the calls.
    bags: int


class Sample(NamedTuple):
    ids: NDArray[Any]  # They have the call's shape.
    offsets: NDArray[Any] | None  # There is one more than there are bags.
    is_2d: bool


class Gradient(NamedTuple):
    layout: str


class Update(NamedTuple):
    table: str
    optimizer: str  # This is the name of its class.
    axis_value: str | None
    differences: str


class Unexpressed(NamedTuple):
    text: str


Record = Tally | Sample | Gradient | Update | Unexpressed


@dataclass
class Calls:
    tally: Tally = field(default_factory=lambda: Tally(0, 0, 0))
    samples: list[Sample] = field(default_factory=list)
    grad_layout: str | None = None  # It stays None unless a backward pass reached one of the samples.


@dataclass
class Seen:
    calls: dict[CallKind, Calls] = field(default_factory=lambda: defaultdict(Calls))
    updates: dict[str, Update] = field(default_factory=dict)
    unexpressed: list[str] = field(default_factory=list)


def encode(kind: CallKind | None, *records: Record) -> bytes:
    return pickle.dumps((kind, records))


def read_journal(path: Path) -> Seen:
    """Only bagbench writes a journal, in a private folder. A killed script may leave its last entry cut short."""
    seen = Seen()
    with suppress(EOFError, FileNotFoundError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            kind, records = pickle.load(file)
            for record in records:
                if isinstance(record, Tally):
                    seen.calls[kind].tally = record
                elif isinstance(record, Sample):
                    seen.calls[kind].samples = [*seen.calls[kind].samples, record][-_KEPT_SAMPLES:]
                elif isinstance(record, Gradient):
                    seen.calls[kind].grad_layout = record.layout
                elif isinstance(record, Update):
                    seen.updates[record.table] = record
                else:
                    seen.unexpressed.append(record.text)
    return seen
