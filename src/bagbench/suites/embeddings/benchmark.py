"""Holds what all operators on tables have in common, as far as it is known without torch.

Making a case loads this module and every operator, so they import numpy, torch and the larger packages only on use.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from bagbench.model.benchmark import Benchmark, Function
from bagbench.model.operator import Footprint, Operator
from bagbench.model.parameters import Parameters, Point
from bagbench.model.script import Script
from bagbench.model.values import Reader, whole_number
from bagbench.suites.embeddings import sizes, validity, values
from bagbench.suites.embeddings.axes import PER_TABLE_AXES
from bagbench.suites.embeddings.hunting_guide import TableGuide
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.input_files import TraceFiles
from bagbench.suites.embeddings.known_faults import known_fault
from bagbench.suites.embeddings.tables import Spec, devices_of, tables_of

# The operators that had a file in benchmarks/ when their node ids were released.
_WITH_TEST_FILES = (
    *("embedding", "embedding_bag", "sparse_lengths_sum", "sparse_lengths_weighted_sum"),
    *("bucket_weighted", "dlrm"),
)
# The keys of a sweep that choose a trace's tables. A case gets a digest in their place.
_TRACE_KEYS: dict[str, Reader] = {
    "trace": values.path,
    "trace_tables": values.one_for_each_table(whole_number(0)),
    "task": values.path,
}


def spec_of(case: Parameters) -> Spec:
    return {**case.to_dict(), "data": case.data}


def whole_layer(case: Spec) -> Any:
    from bagbench.suites.embeddings.timed.many_tables import ManyTables

    return ManyTables(case)


def _filled(shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    """As in torch's `view`, an extent of -1 takes what the others leave. A remainder makes the case invalid."""
    rest = max(count // abs(math.prod(shape)), 1)
    return tuple(rest if extent == -1 else extent for extent in shape)


class TableBenchmark(Benchmark):
    """A table benchmark's function takes a Spec and returns the `Lookups` to time, which all get the same check."""

    input_files = TraceFiles()
    hunting_guide = TableGuide()

    @property
    def test_name(self) -> str:
        return f"test_{self.name}" if self.name in _WITH_TEST_FILES else super().test_name

    @cached_property
    def readers(self) -> Mapping[str, Reader]:
        return {name: axis.read for name, axis in self.axes.items()} | _TRACE_KEYS

    def canonical(self, point: Point) -> Point:
        lists = {name: point[name] for name in PER_TABLE_AXES if isinstance(point.get(name), tuple)}
        if lists and "tables" in self.axes:
            point.setdefault("tables", max(map(len, lists.values())))
        for name, entries in lists.items():
            if len(set(entries)) == 1 and len(entries) == point.get("tables", 1):
                point[name] = entries[0]
        if -1 in (point.get("ids_shape") or ()):
            point["ids_shape"] = _filled(point["ids_shape"], (self.defaults | point)["lookups"])
        elif point.get("ids_shape") is not None:
            point.setdefault("lookups", math.prod(point["ids_shape"]))
        unused = self.unused_axes(point)
        if not unused:
            return point
        return {name: value for name, value in point.items() if name not in unused}

    def unused_axes(self, parameters: Point) -> tuple[str, ...]:
        """Drop the axes that a phase does not use, so that one block of a sweep can list all three phases."""
        phase = parameters.get("phase", "forward")
        is_layer = "tables" in self.axes  # A layer's ids were released with their optimizer in each phase.
        updates_table = phase == "step" and not parameters.get("frozen")
        unused = []
        if not is_layer and not updates_table:
            unused.append("optimizer")
        if not updates_table:
            unused.append("fused")
        if phase == "forward":
            unused += ["coalesce", "grad_layout"]
        return tuple(unused)

    def has_value(self, case: Parameters, axis: str, value: object) -> bool:
        """Match a list of equal entries too, since a case keeps one number where its tables are alike."""
        is_alike = axis in PER_TABLE_AXES and value == (case[axis],) * case.get("tables", 1)
        return is_alike or super().has_value(case, axis, value)

    def known_fault(self, case: Parameters, reason: str) -> str | None:
        return known_fault(case, reason)

    def stands_in_for(self) -> str:
        return "torch.nn.functional.embedding_bag" if "bags" in self.axes else "torch.nn.functional.embedding"

    def suits(self, parameters: Sequence[str]) -> bool:
        """Tell by a kernel's parameters whether it can stand in for this operator's function, and not the other one."""
        if "bags" in self.axes:  # The third parameter is `offsets` in embedding_bag, and `padding_idx` in embedding.
            return "padding_idx" not in parameters[2:3]
        return {"offsets", "mode", "per_sample_weights", "include_last_offset"}.isdisjoint(parameters)

    def why_invalid(self, case: Parameters) -> str | None:
        impl = implementation(case["impl"])
        if case["phase"] not in impl.phases:
            return impl.why_no_other_phase
        return self.why_not_this_operator(case) or next(validity.reasons(case), None)

    def why_not_this_operator(self, case: Parameters) -> str | None:
        """Return why the case is invalid by a rule that only this operator has, or None."""
        return None

    def warnings(self, case: Parameters) -> Iterator[str]:
        if case["distribution"].startswith(("meta", "reuse")):
            from bagbench.suites.embeddings.inputs.notes import about_imitation

            for table in tables_of(spec_of(case)):
                yield from about_imitation(table)

    def devices(self, case: Parameters) -> list[str]:
        return devices_of(case)

    def compiles(self, case: Parameters) -> bool:
        return bool(case["impl"] == "compile")

    def cost(self, case: Parameters) -> int:
        return sizes.cost(case)

    def footprint(self, case: Parameters) -> Footprint:
        return sizes.footprint(spec_of(case))

    def _builder(self, case: Parameters) -> Function:
        assert self.function
        return whole_layer if implementation(case["impl"]).is_layer else self.function

    def script(self, case: Parameters) -> Script | None:
        from bagbench.suites.embeddings.reproducers.phases import settings

        if not implementation(case["impl"]).is_in_torch:
            return None
        spec = spec_of(case)
        remarks = []
        if case["distribution"].startswith("trace:"):
            spec = {**spec, "distribution": "zipf", "data": None}
            remarks.append("The measured ids came from a trace. Here Zipf ids stand in for them.")
        if case["flush_l2"]:
            remarks.append("The measured calls began with a flushed L2 cache. These calls do not.")
        lines = self.script_lines(spec)
        if lines is None:
            return None
        return Script(settings(spec) + lines, remarks)

    def script_lines(self, case: Spec) -> list[str] | None:
        """Write the operator's part of a `Script`, with the help of `reproducers/`."""
        return None

    def build(self, case: Parameters, functions: Mapping[str, Any]) -> Operator:
        from bagbench.suites.embeddings.auditing.auditor import AuditedLookups
        from bagbench.suites.embeddings.checking.plan import CheckedLookups

        spec = {**spec_of(case), **{f"{axis}_function": function for axis, function in functions.items()}}
        timed = self._builder(case)(spec)
        return AuditedLookups(spec, timed) if functions else CheckedLookups(spec, timed)
