"""Declares what is read from a stored run. docs/formats.md says what each key means.

Keys that are not declared are passed over, so a later release may add some. A value that is typed `Any` is kept as it
is, and written again when the run is copied.
"""

import sys
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from bagbench.model.metric import EXACT_METRICS
from bagbench.model.samples import Status
from bagbench.model.step import ModelStep
from bagbench.model.sweep import Shard

Schema = TypeVar("Schema")
JsonObject = dict[str, Any]

# The upper bounds refuse infinity, and any bound refuses NaN.
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Amount = Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0, le=sys.float_info.max)]


def conform(value: object, schema: type[Schema], subject: str = "", strict: bool = False) -> Schema:
    """Convert parsed JSON to the schema, or raise a ValueError that names `subject`, the fault and its place.

    Unless it is strict, a number may be spelled otherwise, as another program may have saved it: 5.0 or "5" for 5.
    """
    try:
        return msgspec.convert(value, schema, strict=strict, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"{subject}: {error}" if subject else str(error)) from None


class Versioned(Struct):
    """The part that is read first, since a later format may have another shape."""

    format: int


class StoredReplicate(Struct, gc=False):
    process: int
    rounds: Annotated[int, Meta(gt=0)]
    yardsticks: Any = {}  # CaseWithYardsticks checks the known kinds.
    cuda: JsonObject = {}
    metrics: dict[str, list[Positive]] = {}
    preempted: float = 0.0
    taken_off: float = 0.0
    unevenness: float | None = None
    limits: tuple[Positive, ...] = ()


class _RequiredYardsticks(Struct):
    calls: Positive
    gathers: Positive


class _ReplicateWithYardsticks(Struct):
    yardsticks: _RequiredYardsticks


class CaseWithYardsticks(Struct):
    """What a run's case must have, and a reference's need not."""

    visits: list[_ReplicateWithYardsticks]


class StoredWallTimes(Struct):
    """The times in a replicate's `cuda`. Some runs have only the median, `wall`."""

    wall: Positive
    walls: list[Positive] | None = None


class StoredOrigin(Struct, kw_only=True):
    """The keys that only some cases have, whether or not they were measured."""

    shard: int | None = None
    code: dict[str, str] = {}
    paired_with: str | None = None
    family: str | None = None
    ids_from: str | None = None
    unchecked: bool = False
    why_no_limit: str = ""


if TYPE_CHECKING:
    MeasuredCase = StoredOrigin
else:  # A measured case has a key for each exact metric that model/metric.py lists.
    _EXACT_FIELDS = [(name, Amount | None, None) for name in EXACT_METRICS]
    MeasuredCase = msgspec.defstruct("MeasuredCase", _EXACT_FIELDS, bases=(StoredOrigin,), kw_only=True)


class StoredExtraInfo(MeasuredCase):
    case: JsonObject
    digest: str | None
    lookups: Amount | None
    bytes: Amount | None
    replicates: Annotated[list[StoredReplicate], Meta(min_length=1)] = field(name="visits")


class StoredStats(Struct):
    median: Positive
    data: list[Positive]
    iterations: int


class StoredBenchmark(Struct):
    extra_info: StoredExtraInfo
    stats: StoredStats
    id: str | None = field(name="param", default=None)


class StoredStatus(StoredOrigin):
    status: Status
    reason: str

    def __post_init__(self) -> None:
        if self.status == "measured":
            raise ValueError("A case without a time cannot have the status 'measured'")


class UnmeasuredCase(StoredStatus):
    case: JsonObject
    id: str | None = None


class UnmeasuredReferenceCase(StoredStatus):
    id: str


class MeasuredReferenceCase(MeasuredCase):
    id: str
    digest: str | None
    iterations: int
    data: list[Positive]
    replicates: Annotated[list[StoredReplicate], Meta(min_length=1)] = field(name="visits")


class StoredReference(Struct):
    environment: JsonObject
    measured: list[MeasuredReferenceCase]
    not_measured: list[UnmeasuredReferenceCase]
    shard_environments: dict[int, JsonObject] = {}


class StoredHeader(Struct):
    id: str
    method: int | None  # The version of the measuring method.
    sweep: str
    partial: bool
    pairing: str | None
    environment: JsonObject
    settings: JsonObject
    not_measured: list[UnmeasuredCase]
    source: str = ""
    side: str | None = None
    name: str = ""
    overrides: tuple[str, ...] = ()
    shard: Shard | None = None
    shard_environments: dict[int, JsonObject] = {}
    foreign_shards: dict[str, int] = {}
    references: list[StoredReference] = []
    step: ModelStep | None = None


class StoredRun(Struct):
    header: StoredHeader = field(name="bagbench")
    benchmarks: list[JsonObject]  # Each is a StoredBenchmark, or a user's own test.
    # Users' pytest-benchmark hooks may put anything under the other keys.
    datetime: Any
    machine_info: Any
    commit_info: Any
