"""The journal carries what the watcher saw to the code that writes the sweep."""

import pickle
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

_KEPT_SAMPLES = 4  # A choice: the latest few show how far ids repeat between calls.


class CallKind(NamedTuple):
    """Calls are of one kind if they have the same table, the same options, and about the same size."""

    table: str
    axes: tuple[tuple[str, Any], ...]
    size: tuple[int, int]


class Tally(NamedTuple):
    """`lookups` and `bags` are sums over the calls."""

    calls: int = 0
    lookups: int = 0
    bags: int = 0

    @property
    def mean_lookups(self) -> float:
        return self.lookups / self.calls

    @property
    def mean_bags(self) -> float:
        return self.bags / self.calls

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.calls + other.calls, self.lookups + other.lookups, self.bags + other.bags)


class Sample(NamedTuple):
    ids: NDArray[Any]  # In the call's shape.
    offsets: NDArray[Any] | None  # One more than there are bags.
    is_2d: bool


class Gradient(NamedTuple):
    layout: str


class Update(NamedTuple):
    table: str
    optimizer: str  # The name of its class.
    axis_value: str | None  # None if a sweep has no such optimizer.
    differences: tuple[str, ...]  # The options that it sets and a sweep cannot.
    is_fused: bool


class Tie(NamedTuple):
    table: str  # Another layer uses this table too.


class Pace(NamedTuple):
    """The program's usual step."""

    seconds: float | None  # None if no warm step was seen.
    calls: dict[CallKind, float]


class Unexpressed(NamedTuple):
    text: str


Record = Tally | Sample | Gradient | Update | Tie | Pace | Unexpressed


@dataclass
class Calls:
    tally: Tally = field(default_factory=Tally)
    samples: list[Sample] = field(default_factory=list)
    grad_layout: str | None = None  # None unless a backward pass reached one of the samples.
    per_step: float = 0.0


@dataclass
class Seen:
    calls: dict[CallKind, Calls] = field(default_factory=lambda: defaultdict(Calls))
    updates: dict[str, Update] = field(default_factory=dict)
    unexpressed: list[str] = field(default_factory=list)
    tied: set[str] = field(default_factory=set)
    step_seconds: float | None = None


def encode(kind: CallKind | None, *records: Record) -> bytes:
    return pickle.dumps((kind, records))


def read_journal(path: Path) -> Seen:
    """Only bagbench writes a journal, in a private folder. A killed script may leave its last entry cut short."""
    seen = Seen()
    pace = Pace(None, {})
    with suppress(EOFError, FileNotFoundError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            kind, records = pickle.load(file)
            for record in records:
                if isinstance(record, Tally):
                    seen.calls[kind].tally = record
                elif isinstance(record, Sample):
                    samples = seen.calls[kind].samples
                    samples.append(record)
                    del samples[:-_KEPT_SAMPLES]
                elif isinstance(record, Gradient):
                    seen.calls[kind].grad_layout = record.layout
                elif isinstance(record, Update):
                    seen.updates[record.table] = record
                elif isinstance(record, Tie):
                    seen.tied.add(record.table)
                elif isinstance(record, Pace):
                    pace = record
                else:
                    seen.unexpressed.append(record.text)
    seen.step_seconds = pace.seconds
    for kind, calls in seen.calls.items():
        # A script that was killed in its first step has no pace, and all its calls belong to that step.
        calls.per_step = pace.calls.get(kind, 0.0) if pace.calls else calls.tally.calls
    return seen
