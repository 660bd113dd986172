"""The part of a case that its benchmark sees."""

from collections.abc import Iterator, Mapping
from typing import Any

Point = dict[str, Any]  # One value for each key that a sweep gives.


class Parameters(Mapping[str, Any]):
    """A frozen mapping of every axis of a case, `op` included."""

    id: str

    def __init__(self, values: Point, data: Any) -> None:
        self._values = values
        self.data = data  # What the digests among the values stand for. Only a sweep gives it, and it is not stored.

    @property
    def on_cuda(self) -> bool:
        return str(self.get("device")).startswith("cuda")

    def to_dict(self) -> Point:
        """Copy the values, many times as fast as dict(case) does."""
        return dict(self._values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
