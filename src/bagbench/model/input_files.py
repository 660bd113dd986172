"""A sweep may name files that give a case its inputs. The case then holds a digest in place of each path."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bagbench.model.axis import Axis
from bagbench.model.parameters import Parameters, Point


class Sources(ExitStack):
    """A reader of the files that the points of one sweep name. Paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.files: set[Path] = set()  # No output may replace the files that were read.

    def resolve(self, axes: Mapping[str, Axis], point: Point) -> tuple[Point, Any]:
        """Return the point with a digest in place of each path, and the data for which the digests stand."""
        return point, None


class InputFiles:
    """How a benchmark takes inputs from files. The base class takes none."""

    def sources(self) -> type[Sources]:
        return Sources

    def names_a_file(self, axis: str, value: object) -> bool:
        """Tell whether a case holds a digest in place of this value."""
        return False

    def needs_data(self, case: Parameters) -> bool:
        """Tell whether the case cannot be built from its stored values, without the files that its sweep names."""
        return False

    def data_after(self, case: Parameters, changes: Point) -> Any:
        """Return the case's data once these axes have changed. Raise InputError if its files decide one of them."""
        return case.data

    def describe_data(self, case: Parameters) -> str | None:
        """Name the file for which a digest among the case's values stands."""
        return None
