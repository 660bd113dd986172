"""A benchmark holds all that is known of one operator, whether it is built in or a user's own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, overload

from bagbench.errors import InputError
from bagbench.model.axis import COMMON_AXES, Axis
from bagbench.model.hunting_guide import HuntingGuide
from bagbench.model.input_files import InputFiles
from bagbench.model.operator import Footprint
from bagbench.model.parameters import Parameters, Point
from bagbench.model.script import Script
from bagbench.model.space import Space
from bagbench.model.values import Reader

Function = Callable[[Any], Any]

_RESERVED = ("op", "name")  # Stored cases use these keys for themselves.


def _axis(name: str, given: object) -> Axis:
    if isinstance(given, Axis):
        return given
    try:
        if name in _RESERVED:
            raise TypeError("bagbench uses that name itself, so choose another")
        if isinstance(given, Space):
            return _axis(name, given.default).within(given)
        if name in COMMON_AXES:
            return replace(COMMON_AXES[name], default=COMMON_AXES[name].read(given))
        return Axis.like(given)
    except (TypeError, InputError) as error:
        raise TypeError(f"the axis {name}: {error}") from None


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A suite overrides these methods to say more about its operators. Only `build` may import torch."""

    name: str
    axes: Mapping[str, Axis]  # The axes stand in the order of the id.
    function: Function | None = None  # A user's function exists only in a worker.
    input_files: ClassVar[InputFiles] = InputFiles()
    hunting_guide: ClassVar[HuntingGuide] = HuntingGuide()

    @classmethod
    def of(cls, name: str, axes: Mapping[str, object], function: Function | None = None) -> "Benchmark":
        """Each axis is given as an Axis, as a Space, or by its default."""
        all_axes = {axis: _axis(axis, given) for axis, given in axes.items()}
        for axis, common in COMMON_AXES.items():
            all_axes.setdefault(axis, common)
        # The device comes last, so that a whole id given to -k is no prefix of its variants.
        all_axes["device"] = all_axes.pop("device")
        return cls(name, all_axes, function)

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

    # Axes, and how a case is spelled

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

    def canonical(self, point: Point) -> Point:
        """Normalise a point, so that one workload has one spelling."""
        return point

    def unused_axes(self, parameters: Point) -> tuple[str, ...]:
        """Return the axes that mean nothing beside these values, and so stay out of the id."""
        return ()

    def has_value(self, case: Parameters, axis: str, value: object) -> bool:
        return bool(case[axis] == value)

    # Which cases make sense

    def why_invalid(self, case: Parameters) -> str | None:
        """Return the reason why no build on any machine can run the case, if there is one."""
        return None

    def warnings(self, case: Parameters) -> Iterator[str]:
        """Yield a warning wherever the workload is not what its author probably meant."""
        return iter(())

    def known_fault(self, case: Parameters, reason: str) -> str | None:
        """Name the known fault of torch's that would make the case fail for this reason, if there is one."""
        return None

    def stands_in_for(self) -> str:
        """Name the function that a user's function replaces, in words for a message."""
        return "the function that it replaces"

    def suits(self, parameters: Sequence[str]) -> bool:
        """Return False if a function's parameter names show that it was written for another operator."""
        return True

    # What a case needs

    def devices(self, case: Parameters) -> list[str]:
        """List every device that the case uses. A GPU has its index."""
        if not case.on_cuda:
            return ["cpu"]
        index = case["device"].partition(":")[2] or 0
        return [f"cuda:{index}"]

    def ranks(self, case: Parameters) -> int:
        """Count the processes that run the case together."""
        return 1

    def compiles(self, case: Parameters) -> bool:
        """Tell whether its first call runs torch.compile, which may take minutes."""
        return False

    def cost(self, case: Parameters) -> int:
        """Estimate the bytes that one process moves for the case. Shards are balanced by it."""
        return 0

    def footprint(self, case: Parameters) -> Footprint | None:
        return None

    # The forms of a case

    def build(self, case: Parameters, functions: Mapping[str, Any]) -> Any:
        """Return an Operator, a Workload or a bare call. `functions` holds the user's code that the axes name."""
        return self(case)

    def script(self, case: Parameters) -> Script | None:
        """Write the case as source that needs no bagbench, or return None if it has no such form."""
        return None

    @property
    def test_name(self) -> str:
        """Return the name of the test in benchmarks/, and of its file, that gives the cases their pytest items."""
        return "test_benchmark"

    def operator_benchmark_name(self, case: Parameters) -> str | None:
        """Return the name of the same work in PyTorch's operator_benchmark."""
        return None
