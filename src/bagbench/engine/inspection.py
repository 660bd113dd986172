"""A worker finds out what a user's code declares, since the parent never imports it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from bagbench.engine.pool import WorkerKey, WorkerPool
from bagbench.engine.protocol import Loaded
from bagbench.model.benchmark import Benchmark
from bagbench.model.code import Code
from bagbench.model.space import Space
from bagbench.model.variant import Variant


class WorkerInspector:
    """Each file gets a worker when it is first asked about. `variant` is called late, as it may install torch."""

    def __init__(self, variant: Callable[[], Variant] = Variant) -> None:
        self._variant = variant
        self._loaded: dict[tuple[Code, bool], Loaded] = {}
        self._benchmarks: dict[Code, Benchmark] = {}

    def __enter__(self) -> "WorkerInspector":
        return self

    def __exit__(self, *_: object) -> None:
        if "_pool" in vars(self):
            self._pool.close()

    @cached_property
    def _pool(self) -> WorkerPool:
        return WorkerPool(self._variant(), "system", forward_only=True)

    def _load(self, code: Code, is_benchmark: bool) -> Loaded:
        if (code, is_benchmark) not in self._loaded:
            worker_key = WorkerKey(origins=(replace(code, attribute="").origin,))  # No function is called here.
            self._pool.retire(self._pool.workers.keys() - {worker_key})
            self._pool.launch([worker_key])
            self._pool.await_ready()
            self._loaded[code, is_benchmark] = self._pool.load(worker_key, code, is_benchmark)
        return self._loaded[code, is_benchmark]

    def benchmark(self, code: Code) -> Benchmark:
        if code not in self._benchmarks:
            loaded = self._load(code, is_benchmark=True)
            spaces = {axis: Space.from_json(fields) for axis, fields in loaded.spaces.items()}
            self._benchmarks[code] = Benchmark.of(code.name, loaded.defaults | spaces)
        return self._benchmarks[code]

    def parameters(self, code: Code) -> list[str]:
        return self._load(code, is_benchmark=False).parameters
