"""Represents a benchmark that another tool measured."""

from dataclasses import dataclass
from typing import Any

from bagbench.model.samples import Outcome


@dataclass
class Reported(Outcome):
    """The one replicate holds the file's reported times, not samples. A field is None where the file does not tell."""

    tool: str = ""
    fastest: float | None = None  # The unit is seconds per call.
    rounds: int | None = None
    processes: int | None = None
    device: str | None = None
    dtype: str | None = None
    listed_as: str | None = None  # The name as operator_benchmark spelled it.
    entry: dict[str, Any] | None = None  # pytest-benchmark's whole record is kept, so that it can be written again.
