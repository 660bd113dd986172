"""A case is an operator and a value for each of its axes."""

from collections.abc import Mapping
from typing import Any

from bagbench.model.axis import COMMON_AXES, axis_label, spell
from bagbench.model.benchmark import Benchmark
from bagbench.model.code import Code, names_code
from bagbench.model.parameters import Parameters
from bagbench.model.ranks import ranks_on_this_host
from bagbench.model.suite import built_in

_UNDECLARED = Benchmark("", {})


class Case(Parameters):
    """Axes that are not given take their defaults.

    Unknown operators and axes are kept, so that a user's case or that of a later release opens without its code. A
    case from another tool's file has a `name`, which is its id.

    `data` is what the digests among its values stand for, and `code` tells where the functions are that its axes name.
    Only a sweep gives these two, and neither is stored. A stored case can therefore never run a user's code.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        data: Any = None,
        code: Mapping[str, Code] | None = None,
        benchmark: Benchmark | None = None,
    ) -> None:
        self.op: str = parameters["op"]
        self.code = code or {}
        self.given = frozenset(parameters)
        self.is_foreign = "name" in parameters
        if self.is_foreign:
            self.benchmark = _UNDECLARED
        else:
            self.benchmark = benchmark or built_in().get(self.op, _UNDECLARED)
        given = {name: tuple(value) if isinstance(value, list) else value for name, value in parameters.items()}
        super().__init__({"op": self.op, **self.benchmark.defaults, **self.benchmark.canonical(given)}, data)
        self.labels = {} if self.is_foreign else {name: axis_label(name, self[name]) for name in self._shown_axes()}
        self.id = parameters.get("name") or "-".join([spell(self.op), *self.labels.values()])

    @classmethod
    def stored(cls, parameters: Mapping[str, Any], stored_id: object) -> "Case":
        """Rebuild a stored case. Only its id tells which axes of an undeclared operator stood at their defaults."""
        case = cls(parameters)
        if case.benchmark is _UNDECLARED and not case.is_foreign and isinstance(stored_id, str):
            case.id = stored_id
            case.labels = {name: label for name, label in case.labels.items() if f"-{label}-" in f"{stored_id}-"}
        return case

    def _shown_axes(self) -> list[str]:
        axes = self.benchmark.axes
        unused = self.benchmark.unused_axes(self._values)
        notable = [name for name, axis in axes.items() if axis.always_in_id or self._values[name] != axis.default]
        unknown = sorted(self._values.keys() - axes.keys() - {"op"})
        shown = [name for name in notable if name not in unused] + unknown
        return sorted(shown, key=lambda name: name == "device")  # The device comes last.

    def with_values(self, **changes: Any) -> "Case":
        return Case({**self._values, **changes}, self.data, self.code, self.benchmark)

    @property
    def devices(self) -> list[str]:
        return self.benchmark.devices(self)

    @property
    def cores(self) -> int:
        """Count the cores that its threads need on this host."""
        return int(self["threads"]) * ranks_on_this_host(self.benchmark.ranks(self))

    @property
    def estimated_bytes(self) -> int:
        """Estimate the memory that it needs at its peak. A user's benchmark has no estimate, and gives 0."""
        footprint = self.benchmark.footprint(self)
        return footprint.resident + footprint.per_call + footprint.host if footprint else 0

    @property
    def is_users_own(self) -> bool:
        """Tell whether its operator is a user's benchmark."""
        return not self.is_foreign and names_code(self.op)

    @property
    def code_names(self) -> list[str]:
        """Return the names of the user's functions that it runs."""
        names = [self[axis] for axis in self.benchmark.code_axes if names_code(self[axis])]
        return [self.op, *names] if self.is_users_own else names

    def is_default(self, axis: str) -> bool:
        """A stored case of a user's benchmark tells this by its id."""
        if axis in self.benchmark.axes:
            return bool(self[axis] == self.benchmark.axes[axis].default)
        return axis != "op" and (axis not in self.labels or self[axis] == "cpu")

    def differs_from(self, other: "Case") -> bool:
        """Compare only the axes that both cases have."""
        return any(other.get(axis, value) != value for axis, value in self.items())

    @property
    def origins(self) -> tuple[str, ...]:
        """Return the keys of the user's functions that it runs."""
        return tuple(sorted({code.origin for code in self.code.values()}))

    @property
    def sizes(self) -> list[str]:
        """Return the axes that its time grows with."""
        if self.is_users_own:
            return [name for name, value in self.items() if type(value) is int and name not in COMMON_AXES]
        return [name for name in self.labels if name in self.benchmark.axes and self.benchmark.axes[name].is_size]

    def __repr__(self) -> str:
        return f"Case({self.id})"
