"""A benchmark writes the middle of a case's stand-alone script. `render/script.py` adds the imports and the timing."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    # The lines build the inputs and define `call`, which takes no arguments and makes the next timed call. They use
    # `torch`, `F`, `np` and the standard library without importing them.
    lines: Sequence[str]
    remarks: Sequence[str] = ()  # Each says how the script differs from what was measured.


def function_name(axis: str) -> str:
    """Return the variable that holds the user's function which this axis names."""
    return f"{axis}_function"


def literal(value: object) -> str:
    """Write a value as source. Text gets double quotes where it needs no escape."""
    source = repr(value)
    if isinstance(value, str) and source == f"'{value}'" and '"' not in value:
        return f'"{value}"'
    return source
