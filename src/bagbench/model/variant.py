"""A variant is one side of a comparison."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Variant:
    """A variant is a build under a set of environment variables. A plain run has one, and a comparison has two."""

    name: str = "current"  # The name in files and messages, such as "base" or "new".
    python: str = sys.executable
    variables: Mapping[str, str] = field(default_factory=dict)
    isolated: bool = False  # Withhold the parent's PYTHONPATH, which could give every variant the same torch.
    slowdowns: Mapping[str, float] = field(default_factory=dict)  # `selfcheck` plants these, by case id.
    build: str | None = None  # The build as the user typed it.
    overrides: tuple[str, ...] = ()  # AXIS=VALUE words that apply to each of its cases.
    label: str = ""  # The name in reports.
    is_reference: bool = False  # A reference only gauges the machine, so its troubles cost the other side no case.
