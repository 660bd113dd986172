"""A space holds the values of an axis that a search may explore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Space:
    """Give this in place of an axis's default, as in `dim=Space(64, range(1, 513))`.

    `values` is a list or a range. Sweeps are not held to it: it only says what `check` and `hunt` may try.
    """

    default: Any
    values: Sequence[Any]

    def to_json(self) -> dict[str, Any]:
        if isinstance(self.values, range):
            return {"default": self.default, "range": [self.values.start, self.values.stop, self.values.step]}
        return {"default": self.default, "values": list(self.values)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Space":
        return cls(fields["default"], range(*fields["range"]) if "range" in fields else fields["values"])
