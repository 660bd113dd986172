"""Makes a case from one value for each key, as a user gave them."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.code import Code, names_code
from bagbench.model.input_files import Sources
from bagbench.model.parameters import Point
from bagbench.sweeps.user_code import CodeFinder


class CaseMaker(ExitStack):
    """Paths are relative to `folder`. The files that it has opened are closed at the end of its block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.finder = CodeFinder(folder)
        self._folder = folder
        self._sources: dict[type[Sources], Sources] = {}

    @property
    def files(self) -> set[Path]:
        return self.finder.files.union(*(sources.files for sources in self._sources.values()))

    def _sources_for(self, benchmark: Benchmark) -> Sources:
        """Benchmarks whose inputs are of one kind share the open files."""
        kind = benchmark.input_files.sources()
        if kind not in self._sources:
            self._sources[kind] = self.enter_context(kind(self._folder))
        return self._sources[kind]

    def make(
        self, benchmark: Benchmark, point: Point, data: Any = None, code: Mapping[str, Code] | None = None
    ) -> Case:
        """A point that is made from another case passes on that case's input files as `data`, and its `code`."""
        point = dict(point)
        code = dict(code or {})
        for key in ("op", *benchmark.code_axes):
            if key not in code and names_code(point.get(key)):
                code[key] = self.finder.find(point[key])
                point[key] = code[key].name
        point, resolved_data = self._sources_for(benchmark).resolve(benchmark.axes, point)
        return Case(point, resolved_data or data, code, benchmark)
