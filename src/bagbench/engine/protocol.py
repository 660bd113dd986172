"""Defines what the parent can ask of a worker, and what the worker answers.

Each message is one line of JSON.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from bagbench.model.case import Case

REPLY_MARK = "bagbench-reply "  # Whatever else reaches stdout, from a sitecustomize say, is not a reply.
TIED_MARK = "bagbench-tied"  # A worker writes this line once it is sure to die with its parent.
FORWARD_ONLY = "BAGBENCH_FORWARD_ONLY"  # With this variable, a worker starts sooner and does not prepare autograd.
SUPERVISES = "BAGBENCH_SUPERVISES"  # With this variable, a worker answers `Try`, from a forked child.

Reply = TypeVar("Reply")
# A clock gives `seconds` and each timed metric by its name, per call. The worker adds the `yardstick`'s time.
Sample = dict[str, Any]


@dataclass(frozen=True)
class Refusal:
    """A refusal takes the place of any reply. `code` means that a user's code is unusable as it is written."""

    error: Literal["failed", "unsupported", "skipped", "code"]
    reason: str


@dataclass(frozen=True)
class Amount:
    value: float


@dataclass(frozen=True)
class Facts:
    """The parent passes these figures on as they are."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Loaded:
    defaults: dict[str, Any]  # A benchmark has these axes.
    parameters: list[str]  # Any other function has these, as far as Python can tell.
    spaces: dict[str, dict[str, Any]] = field(default_factory=dict)  # The axes that a search may explore, as JSON.


@dataclass(frozen=True)
class Prepared:
    digest: str | None
    batches: int
    lookups: int | None
    bytes: int | None
    is_checked: bool
    code: dict[str, str]  # The digest of the file of each user's function.
    exact: dict[str, float]  # The exact metrics, if the case was checked.
    check_seconds: float  # The time for checking, compiling and measuring the exact metrics.
    chosen: dict[str, Any]  # The axes that the operator settled by measuring.
    shares_with: int | None = None  # From now on it reads the equal inputs of the case in this slot.
    is_audited: bool = False
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)  # As in `Auditor.errors`.


@dataclass(frozen=True)
class Samples:
    samples: list[Sample]
    elapsed: float  # The timed calls took this many seconds in all.
    preempted: float = 0.0  # The worker was kept from its core for this many of them.
    taken_off: float = 0.0  # The part of `preempted` that is not in the samples.


@dataclass(frozen=True)
class LimitTime:
    seconds: float | None  # The time is per call.
    why_none: str = ""


@dataclass(frozen=True)
class Released:
    is_spoiled: bool  # The case left something behind that would affect the next one, so the worker must be replaced.


@dataclass
class Tried:
    outcome: Literal["passed", "failed", "unsupported", "skipped", "code", "out of time"]
    reason: str = ""
    has_hung: bool = False
    is_checked: bool = True
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)  # As in `Auditor.errors`.
    compile_seconds: float = 0.0
    longest_stall: float = 0.0  # The longest that a call stood still, and then returned.


class Request(Generic[Reply]):
    times_calls: ClassVar[bool] = True  # Nothing else may run meanwhile.

    def encode(self, slot: int) -> bytes:
        """`slot` tells which of the worker's cases is meant."""
        return json.dumps({"request": type(self).__name__, "slot": slot, **vars(self)}).encode() + b"\n"

    @staticmethod
    def decode(line: str) -> "tuple[Request[Any], int]":
        fields = json.loads(line)
        name = fields.pop("request")
        slot = fields.pop("slot")
        return next(kind for kind in Request.__subclasses__() if kind.__name__ == name)(**fields), slot

    def read_reply(self, line: bytes) -> Reply | Refusal:
        fields = json.loads(line)
        (kind,) = get_args(type(self).__orig_bases__[0])  # type: ignore[attr-defined]
        return (Refusal if "error" in fields else kind)(**fields)


@dataclass(frozen=True)
class DescribeBuild(Request[Facts]):
    with_gpus: bool


@dataclass(frozen=True)
class FreeGpuMemory(Request[Amount]):
    devices: list[str]


@dataclass(frozen=True)
class LoadCode(Request[Loaded]):
    code: dict[str, str]
    is_benchmark: bool
    counts_memory: bool


@dataclass(frozen=True)
class Prepare(Request[Prepared]):
    """Build a case, and hold it for the requests below. Nothing is timed yet."""

    times_calls = False
    parameters: dict[str, Any]
    data: Any
    code: dict[str, dict[str, str]]
    cores: list[int]
    check: bool  # The first worker to hold a case checks it, and measures its exact metrics.
    measures_memory: bool = True

    @classmethod
    def of(cls, case: Case, cores: list[int], check: bool) -> "Prepare":
        code = {axis: asdict(function) for axis, function in case.code.items()}
        return cls(case.to_dict(), case.data, code, cores, check)


@dataclass(frozen=True)
class LargestBlock(Request[Amount]):
    """The reply is the most bytes that one call allocates at once on the CPU."""


@dataclass(frozen=True)
class WarmUp(Request[Amount]):
    """The reply is the time of one call."""

    cores: list[int]  # From now on the worker runs on these.
    settles_caches: bool = True


@dataclass(frozen=True)
class TakeSamples(Request[Samples]):
    calls: int  # The calls of one sample.
    rewarms: list[int]  # Before each sample come this many untimed calls.
    slowdown: float = 0.0
    primes_yardstick: bool = False  # The yardstick that is bound by memory runs first, and is not read.


@dataclass(frozen=True)
class TimeLimit(Request[LimitTime]):
    """Give the case's least work a turn."""

    library: str  # The path of the compiled least_work.c, which CUDA does not need.


@dataclass(frozen=True)
class TimeGathers(Request[Amount]):
    """The reply is the time of the yardstick that is bound by memory. It would disturb a sample, so it comes last."""


@dataclass(frozen=True)
class Recheck(Request[Amount]):
    """The reply is the time that the check took."""

    times_calls = False
    cores: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Audit(Request[Amount]):
    """Take samples whose results are checked, if the case has a user's kernel. The reply is the time that it took."""

    calls: int
    seconds: float
    tries_new_inputs: bool = False  # The kernel's speed on new inputs is compared with that on the case's own.


@dataclass(frozen=True)
class Try(Request[Tried]):
    """Build, check, audit and release a case. Only a supervisor can answer this.

    The limits also hold for the requests that follow, until the next `Try`.
    """

    parameters: dict[str, Any]
    data: Any
    code: dict[str, dict[str, str]]
    seconds_left: float  # The case is given up if it needs longer, apart from compiling.
    patience: float  # The case hangs if a call stands still for longer.
    compile_limit: float  # The case hangs if it needs longer in all.
    needs_fresh_process: bool
    cores: list[int] = field(default_factory=list)
    stays_built: bool = False  # A case that passes is not audited, and waits to be timed until `Finish`.
    check: bool = True


@dataclass(frozen=True)
class Finish(Request[Tried]):
    """Release a case that stayed built. Only a supervisor can answer this."""

    recheck: bool


@dataclass(frozen=True)
class Profile(Request[Facts]):
    calls: int  # The calls under torch's profiler.
    function_calls: int  # The calls under Python's profiler.


@dataclass(frozen=True)
class CountInstructions(Request[Amount]):
    """Only a worker under callgrind can answer this."""

    calls: int
    vgdb: str


@dataclass(frozen=True)
class WriteTrace(Request[Amount]):
    """The reply is the bytes that one call allocates."""

    calls: int
    path: str


@dataclass(frozen=True)
class KernelTime(Request[Amount]):
    """The reply is the profiler's view of a call's time on the GPU."""

    calls: int


@dataclass(frozen=True)
class Release(Request[Released]):
    """Let go of the case."""

    times_calls = False
    resets_compiler: bool = True


@dataclass(frozen=True)
class MeasureCopy(Request[Facts]):
    device: str
    threads: int
    cores: list[int]
    cpu_cache: int
    free_memory: int
