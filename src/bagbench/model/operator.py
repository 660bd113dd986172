"""A benchmark's function hands these objects to the worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from bagbench.model.auditor import Auditor
from bagbench.model.auditor import Call as Call
from bagbench.model.least_work import LeastWork, NoLimit


class WrongResult(Exception):
    """An operator's result is not the reference's."""


class WrongForm(WrongResult):
    """The result does not even have the reference's type, shape, dtype or device."""


class BrokenRule(WrongResult):
    """A user's kernel did something that makes its time meaningless. The message begins with "it" or "its"."""


@dataclass(frozen=True)
class Workload:
    """A benchmark returns this in place of a bare call, in order to say more about it.

    `call` is timed. `reference` returns what `call` should return, and is compared with it before and after the
    timing. `tolerance` is the relative error to allow, and by default suits the result's dtype. `bytes` counts what
    one call reads and writes. `reset` restores the inputs before each call, outside the time.
    """

    call: Call
    _: KW_ONLY
    reference: Call | None = None
    tolerance: float | None = None
    bytes: int | None = None
    reset: Call | None = None


class Operator(ABC):
    """An operator is one case, built and ready to call."""

    calls: list[Call]  # The timed calls take turns, and each does the same amount of work.
    digest: str | None = None  # A digest of the inputs.
    lookups: int | None = None  # One call makes this many.
    bytes_moved: int | None = None  # One call reads and writes this many.
    is_checked: bool = True  # A user's benchmark without a reference result is not.
    chosen: Mapping[str, object] = {}  # Axes that it settled by measuring, and that other processes must copy.

    reset: Call | None = None  # A call that must come before each of `calls`, outside the time.

    @property
    def auditor(self) -> Auditor | None:
        """Only a case with a user's kernel has one."""
        return None

    def first_call(self) -> None:
        """Make the very first call, which may compile or allocate what later ones reuse."""
        self.calls[0]()

    @abstractmethod
    def check(self) -> None:
        """Raise WrongResult unless the timed code agrees with the reference. This runs once a case, before the timing.

        Like `recheck`, it leaves the inputs as it found them.
        """

    def recheck(self) -> None:
        """Raise WrongResult unless the results are still right. Every process runs this after its timed calls."""
        self.check()

    def own_times(self, calls: int) -> dict[str, float]:
        """Return the `seconds` and timed metrics of its latest calls, if it can tell them better than the clock."""
        return {}

    def least_work(self) -> LeastWork:
        """Say which data a call must move, or raise NoLimit. The operator has been called by then."""
        raise NoLimit("only a built-in operator in one process tells which data a call must move")

    def share_inputs(self, other: "Operator") -> bool:
        """Read the other's large inputs from now on, if they are equal and only read. Tell whether it does."""
        return False


@dataclass(frozen=True)
class Footprint:
    """A footprint is the bytes that a case needs, estimated from its parameters alone."""

    resident: int  # The bytes that stay on the device for as long as the case lives.
    per_call: int  # The bytes that each call allocates and frees on the device.
    host: int  # The bytes of the inputs in numpy, and of the reference result.
    largest_block: int  # No call allocates a larger tensor.
    rows_read: int = 0  # A user's kernel that first gathers all the rows of a call would allocate this much.

    @classmethod
    def together(cls, parts: Sequence["Footprint"]) -> "Footprint":
        """Combine parts that live side by side, and are checked one after another."""
        return cls(
            sum(part.resident for part in parts),
            sum(part.per_call for part in parts),
            max(part.host for part in parts),
            max(part.largest_block for part in parts),
            max(part.rows_read for part in parts),
        )
