"""One benchmark case: an operator and a value for each of its axes."""

from collections.abc import Iterator, Mapping
from typing import Any

from bagbench.cases.axes import AXES, OPERATOR_AXES

_POSITION = {name: position for position, name in enumerate(AXES)}


def axis_label(name: str, value: object) -> str:
    """How one axis reads in an id. It uses only characters that `pytest -k` accepts."""
    if name in ("op", "phase", "device"):
        return str(value)
    return name if value is True else f"{name}:{value}"


def _shows_in_id(name: str, value: object) -> bool:
    axis = AXES.get(name)
    return axis is None or axis.always_in_id or value != axis.default


class Case(Mapping[str, Any]):
    """A frozen mapping of every axis, `op` included. Axes that are not given take their defaults.

    Unknown operators and axes are kept, so that a run stored by a later release still opens. A case from another
    tool's file has a `name`, which is its id.
    """

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.op: str = parameters["op"]
        known_axes = () if "name" in parameters else OPERATOR_AXES.get(self.op, ())
        defaults = {name: AXES[name].default for name in known_axes}
        self._parameters = {"op": self.op, **defaults, **parameters}
        shown = [name for name, value in self._parameters.items() if name != "op" and _shows_in_id(name, value)]
        # The device comes last, so that a whole id given to -k is no prefix of its variants.
        shown.sort(key=lambda name: (name == "device", _POSITION.get(name, len(AXES)), name))
        self.labels = {name: axis_label(name, self._parameters[name]) for name in shown}
        self.id: str = parameters.get("name") or "-".join([self.op, *self.labels.values()])

    @property
    def on_cuda(self) -> bool:
        return str(self.get("device")).startswith("cuda")

    def __getitem__(self, name: str) -> Any:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        return f"Case({self.id})"
