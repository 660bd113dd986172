"""What follows for a case from taking its ids from a trace, or from a trace's statistics."""

from typing import Any

from bagbench.errors import InputError
from bagbench.model.input_files import InputFiles, Sources
from bagbench.model.parameters import Parameters, Point
from bagbench.suites.embeddings.axes import DECIDED_BY_A_TRACE

_LISTED_TABLES = 4  # A choice: more would not fit in a row of a table.


class TraceFiles(InputFiles):
    def sources(self) -> type[Sources]:
        from bagbench.suites.embeddings.sources import TraceSources

        return TraceSources

    def names_a_file(self, axis: str, value: object) -> bool:
        return axis == "distribution" and str(value).startswith("reuse:")

    def needs_data(self, case: Parameters) -> bool:
        return bool(case["distribution"].startswith(("trace:", "reuse:")))

    def data_after(self, case: Parameters, changes: Point) -> Any:
        if case["distribution"].startswith("trace:"):
            fixed = {*DECIDED_BY_A_TRACE, "rows", "bags", "pooled"}
        elif case.data and "distribution" not in changes:
            fixed = {"tables"}
        else:
            fixed = set()
        if decided := sorted(fixed & changes.keys()):
            raise InputError(f"the file that gives {case.id} its ids decides {decided[0]}. Vary another axis.")
        return None if "distribution" in changes else case.data

    def describe_data(self, case: Parameters) -> str | None:
        if not case.data:
            return None
        source = str(case.data[0]["source"])
        numbers = [str(table["number"]) for table in case.data if table["number"] is not None]
        if not numbers:
            return source
        distinct = len(set(numbers))
        listed = ", ".join(dict.fromkeys(numbers[:_LISTED_TABLES]))
        if distinct > _LISTED_TABLES:
            listed += ", ..."
        noun = "tables" if distinct > 1 else "table"
        return f"{source} {noun} {listed}"
