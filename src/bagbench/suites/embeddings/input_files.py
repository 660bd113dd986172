"""What follows for a case from taking its ids from a trace, or from a trace's statistics."""

from typing import Any

from bagbench.errors import InputError
from bagbench.model.input_files import InputFiles, Sources
from bagbench.model.parameters import Parameters, Point
from bagbench.suites.embeddings.axes import DECIDED_BY_A_TRACE

_LISTED_TABLES = 4  # More would not fit in a row of a table.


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
        else:
            fixed = {"tables"} if case.data and "distribution" not in changes else set()
        if decided := sorted(fixed & changes.keys()):
            raise InputError(f"the file that gives {case.id} its ids decides {decided[0]}. Vary another axis.")
        return None if "distribution" in changes else case.data

    def describe_data(self, case: Parameters) -> str | None:
        if not case.data:
            return None
        numbers = [str(table["number"]) for table in case.data if table["number"] is not None]
        listed = ", ".join(dict.fromkeys(numbers[:_LISTED_TABLES])) + ", ..." * (len(set(numbers)) > _LISTED_TABLES)
        return str(case.data[0]["source"]) + f" table{'s' * (len(set(numbers)) > 1)} {listed}" * bool(numbers)
