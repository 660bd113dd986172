"""A benchmark holds all that is known of one operator, whether it is built in or a user's own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from bagbench.errors import InputError
from bagbench.model.axis import COMMON_AXES, Axis
from bagbench.model.operator import Footprint
from bagbench.model.script import Script
from bagbench.model.values import Reader

if TYPE_CHECKING:
    from bagbench.model.case import Case

Point = dict[str, Any]  # It has one value for each key that a sweep gives.
Function = Callable[[Any], Any]

_RESERVED = ("op", "name")  # Stored cases use these keys for themselves.


class Sources(ExitStack):
    """This reads the files that the points of one sweep name. Paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.files: set[Path] = set()  # No output may replace these.

    def resolve(self, benchmark: "Benchmark", point: Point) -> tuple[Point, Any]:
        """Return the point with a digest in place of each path, and the data for which the digests stand."""
        return point, None


def _axis(name: str, given: object) -> Axis:
    if isinstance(given, Axis):
        return given
    try:
        if name in _RESERVED:
            raise TypeError("bagbench uses that name itself, so choose another")
        if name in COMMON_AXES:
            return replace(COMMON_AXES[name], default=COMMON_AXES[name].read(given))
        return Axis.like(given)
    except (TypeError, InputError) as error:
        raise TypeError(f"the axis {name}: {error}") from None


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A suite overrides these methods to say more about its operators. Only `build` may import torch."""

    name: str
    axes: Mapping[str, Axis]  # They stand in the order of the id.
    function: Function | None = None  # A user's function exists only in a worker.

    @classmethod
    def of(cls, name: str, axes: Mapping[str, object], function: Function | None = None) -> "Benchmark":
        """Each axis is given as an Axis, or by its default."""
        own = {axis: _axis(axis, given) for axis, given in axes.items()}
        own |= {axis: common for axis, common in COMMON_AXES.items() if axis not in own}
        # The device comes last, so that a whole id given to -k is no prefix of its variants.
        own["device"] = own.pop("device")
        return cls(name, own, function)

    @overload
    @classmethod
    def declare(cls, function: Function, /) -> "Benchmark": ...

    @overload
    @classmethod
    def declare(cls, /, **axes: object) -> Callable[[Function], "Benchmark"]: ...

    @classmethod
    def declare(cls, function: Function | None = None, /, **axes: object) -> Any:
        """Turn a function into a benchmark with these axes and defaults, beside `device`, `threads` and `seed`.

        The function gets a dict of one case's values. It builds the inputs, and returns the call to time, or a
        `Workload` that also holds a reference.
        """

        def decorate(function: Function) -> "Benchmark":
            if not callable(function):
                raise TypeError("benchmark() takes its axes by name, as in @bagbench.benchmark(size=1000)")
            return cls.of(getattr(function, "__name__", "benchmark"), axes, function)

        return decorate if function is None else decorate(function)

    def __call__(self, case: Mapping[str, Any] | None = None) -> Any:
        """Call the function with the defaults filled in, so that its author can try it out."""
        assert self.function
        return self.function({**self.defaults, **(case or {})})

    @property
    def test_name(self) -> str:
        """Return the name of the test in benchmarks/, and of its file, that gives the cases their pytest items."""
        return "test_benchmark"

    @cached_property
    def defaults(self) -> Point:
        return {name: axis.default for name, axis in self.axes.items()}

    @cached_property
    def code_axes(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.takes_code]

    @cached_property
    def readers(self) -> Mapping[str, Reader]:
        """Return a reader for each key that a sweep may give."""
        return {name: axis.read for name, axis in self.axes.items()}

    def sources(self) -> type[Sources]:
        return Sources

    def canonical(self, point: Point) -> Point:
        """Normalise a point, so that one workload has one spelling."""
        return point

    def unused_axes(self, parameters: Point) -> tuple[str, ...]:
        """Return the axes that mean nothing beside these values, and so stay out of the id."""
        return ()

    def names_a_file(self, axis: str, value: object) -> bool:
        """Tell whether a case holds a digest in place of this value."""
        return False

    def has_value(self, case: "Case", axis: str, value: object) -> bool:
        return bool(case[axis] == value)

    def data_after(self, case: "Case", changes: Point) -> Any:
        """Return the case's data once these axes have changed. Raise InputError if its files decide one of them."""
        return case.data

    def needs_data(self, case: "Case") -> bool:
        """Tell whether the case cannot be built from its stored values, without the files that its sweep names."""
        return False

    def describe_data(self, case: "Case") -> str | None:
        """Name the file for which a digest among the case's values stands."""
        return None

    def stands_in_for(self) -> str:
        """Name the function that a user's function replaces, in words for a message."""
        return "the function that it replaces"

    def suits(self, parameters: Sequence[str]) -> bool:
        """Return False if a function's parameter names show that it was written for another operator."""
        return True

    def why_invalid(self, case: "Case") -> str | None:
        """Return the reason why no build on any machine can run the case, if there is one."""
        return None

    def warnings(self, case: "Case") -> Iterator[str]:
        """Yield a warning wherever the workload is not what its author probably meant."""
        return iter(())

    def devices(self, case: "Case") -> list[str]:
        """List every device that the case uses. A GPU has its index."""
        return [f"cuda:{case['device'].partition(':')[2] or 0}" if case.on_cuda else "cpu"]

    def ranks(self, case: "Case") -> int:
        """Count the processes that run the case together."""
        return 1

    def compiles(self, case: "Case") -> bool:
        """Tell whether its first call runs torch.compile, which may take minutes."""
        return False

    def cost(self, case: "Case") -> int:
        """Estimate the bytes that one process moves for the case. Shards are balanced by it."""
        return 0

    def footprint(self, case: "Case") -> Footprint | None:
        return None

    def working_set(self, case: "Case", bytes_moved: int) -> int:
        """Return the bytes that the calls touch before they touch the same ones again."""
        return bytes_moved

    def operator_benchmark_name(self, case: "Case") -> str | None:
        """Return the name of the same work in PyTorch's operator_benchmark."""
        return None

    def script(self, case: "Case") -> Script | None:
        """Write the case as source that needs no bagbench, or return None if it has no such form."""
        return None

    def build(self, case: "Case", functions: Mapping[str, Any]) -> Any:
        """Return an Operator, a Workload or a bare call.

        `functions` holds the user's code that the case's axes name.
        """
        return self(case)
