"""A pool holds the workers of one variant: those that measure now, and fresh ones that wait."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from bagbench.engine import gpu, host
from bagbench.engine.process import CaseError, Worker, WorkerKilled
from bagbench.engine.protocol import FORWARD_ONLY, SUPERVISES, DescribeBuild, LoadCode, Loaded, MeasureCopy
from bagbench.errors import InputError
from bagbench.model.code import Code
from bagbench.model.environment import CopyBandwidth, Environment
from bagbench.model.samples import Outcome
from bagbench.model.variant import Variant

_START_TIMEOUT = 600.0  # Importing torch from a network disk, or building an extension, can take minutes.


class UnusableBuild(InputError):
    """A variant's interpreter cannot run a worker."""

    def __init__(self, message: str, variant: Variant | None = None) -> None:
        super().__init__(message)
        self.variant = variant


class UnusableCode(UnusableBuild):
    """A user's code cannot run in a variant's build."""


class WorkerKey(NamedTuple):
    """Subjects with equal keys share a worker."""

    large_blocks: bool = False  # The worker's allocator suits large blocks.
    # The worker runs these functions of the user's. They may change anything in their process, so it runs no others.
    origins: tuple[str, ...] = ()
    compiles: bool = False  # torch.compile changes its own settings, and leaves hooks in the interpreter.
    threads: int = 0  # With `number`, it keeps apart the members of a family that could disturb each other.
    number: int = 0
    ranks: int = 1  # The worker leads this many processes, itself included.


class WorkerPool:
    def __init__(
        self,
        variant: Variant,
        allocator: str,
        with_gpus: bool = False,
        forward_only: bool = False,
        supervises: bool = False,
    ) -> None:
        self.variant = variant
        self.outcomes: dict[str, Outcome] = {}  # The keys are the ids of this variant's own cases.
        self.environment = Environment()
        self._allocator = allocator
        self._with_gpus = with_gpus
        self._forward_only = forward_only
        self._supervises = supervises
        self.workers: dict[WorkerKey, Worker] = {}
        self.used: set[WorkerKey] = set()  # The other workers are still fresh, and can wait as spares.
        self._spares: dict[bool, list[Worker]] = {False: [], True: []}  # The keys are values of `large_blocks`.
        self._starting: list[Worker] = []
        self._ahead: list[Worker] = []  # Spares that import torch only while nothing is timed.
        self._gpu_states: dict[str, dict[str, Any]] = {}

    def _unusable(self, cause: object) -> UnusableBuild:
        return UnusableBuild(
            f"{self.variant.python} cannot run a worker: {cause}\n"
            "It must be Python 3.10 or later, with torch 2.4 or later and numpy installed.",
            self.variant,
        )

    def lacking(self, keys: Collection[WorkerKey]) -> list[WorkerKey]:
        return [key for key in dict.fromkeys(keys) if key not in self.workers or not self.workers[key].alive]

    def _start(self, large_blocks: bool) -> Worker:
        variables = host.worker_variables(self.variant, self._allocator, large_blocks)
        if self._forward_only:
            variables = variables | {FORWARD_ONLY: "1"}
        if self._supervises:
            variables = variables | {SUPERVISES: "1"}
        try:
            worker = Worker(self.variant.python, variables)
        except OSError as error:
            raise self._unusable(error.strerror) from None
        self._spares[large_blocks].insert(0, worker)
        return worker

    def launch(self, keys: Collection[WorkerKey], later: Sequence[WorkerKey] = (), at_once: int = 1) -> None:
        """Give each key a worker, without waiting for it.

        If any has to start, those for later keys start too, up to `at_once`, so that they import torch side by side.
        """
        keys = self.lacking(keys)
        self.retire(keys)
        for worker in [*self._spares[False], *self._spares[True]]:
            if not worker.alive:
                worker.restart()
                self._starting.append(worker)
        spares = Counter({large_blocks: len(workers) for large_blocks, workers in self._spares.items()})
        for number, key in enumerate([*keys, *later]):
            if spares[key.large_blocks]:
                spares[key.large_blocks] -= 1
            elif number < len(keys) or 0 < len(self._starting) < at_once:
                self._starting.append(self._start(key.large_blocks))
        self.workers |= {key: self._spares[key.large_blocks].pop() for key in keys}
        if any(self.workers[key] in self._ahead for key in keys):
            self.let_spares_start(True)
            self._starting = self._starting + self._ahead
            self._ahead = []

    def launch_ahead(self, keys: Sequence[WorkerKey]) -> None:
        """Start the workers that these keys will need, for which there are no spares yet."""
        for large_blocks, count in Counter(key.large_blocks for key in keys).items():
            self._ahead += [self._start(large_blocks) for _ in range(count - len(self._spares[large_blocks]))]

    def let_spares_start(self, may_run: bool) -> None:
        for worker in self._ahead:
            if may_run:
                worker.resume()
            else:
                worker.pause()

    def await_ready(self) -> None:
        """Wait for the spares too, so that none is still importing while another measures."""
        while self._starting:
            try:
                seen = self._starting.pop().ask_fresh(DescribeBuild(self._with_gpus), _START_TIMEOUT).values
            except WorkerKilled as error:
                message = f"{self.variant.python} cannot run a worker, which died in every attempt: {error.reason}"
                raise UnusableBuild(message, self.variant) from None
            except CaseError as error:
                raise self._unusable(error.reason) from None
            known = self.environment
            if known.torch is None:
                of_variant = {"variables": host.recorded_variables(self.variant), "build": self.variant.build}
                self.environment = Environment.from_json({**host.describe_machine(), **seen, **of_variant})
            elif (seen["torch"], seen["torch_commit"]) != (known.torch, known.torch_commit):
                raise UnusableBuild(f"The torch of {self.variant.python} changed during the run. Start it again.")

    def unusable_code(self, reason: str) -> UnusableCode:
        where = f" (with torch {self.environment.torch} from {self.variant.build})" if self.variant.build else ""
        return UnusableCode(reason + where, self.variant)

    def load(self, key: WorkerKey, code: Code, is_benchmark: bool, counts_memory: bool = False) -> Loaded:
        """Import a user's function in the key's worker."""
        self.used.add(key)
        request = LoadCode(asdict(code), is_benchmark, counts_memory)
        notice = f"{code.source} is still being imported, and may be compiling for torch {self.environment.torch}"
        try:
            return self.workers[key].ask_fresh(request, _START_TIMEOUT, notice)
        except CaseError as error:
            reason = error.reason if error.is_in_code else f"{code.source}: cannot be imported: {error.reason}"
            raise self.unusable_code(reason) from None

    def read_gpu(self, device: str) -> dict[str, Any]:
        """Call this straight after work, since an idle GPU lowers its clocks."""
        self._gpu_states[device] = gpu.state_of(gpu.named_by(device, self.environment.gpus))
        return self._gpu_states[device]

    def note_gpu_state(self) -> None:
        """The environment keeps each pass's last reading of each GPU."""
        if states := list(filter(None, self._gpu_states.values())):
            known = self.environment
            self.environment = replace(known, gpu_states=(*known.gpu_states, states), driver=states[0].get("driver"))
        self._gpu_states.clear()

    def copy_bandwidth(self, device: str, threads: int, cores: list[int]) -> CopyBandwidth | None:
        if not (worker := next((worker for worker in self.workers.values() if worker.alive), None)):
            return None
        request = MeasureCopy(device, threads, cores, host.cache_bytes(), host.free_memory())
        try:
            return CopyBandwidth(device, threads, **worker.ask(request, _START_TIMEOUT).values)
        except CaseError:
            return None

    def retire(self, keys: Collection[WorkerKey] | None = None) -> None:
        """End the workers of these keys, or of all."""
        for key in [key for key in self.workers if keys is None or key in keys]:
            worker = self.workers.pop(key)
            if key in self.used or not worker.alive:
                worker.close()
            else:
                self._spares[key.large_blocks].append(worker)
            self.used.discard(key)

    def close(self) -> None:
        self.retire()
        for spares in self._spares.values():
            while spares:
                spares.pop().close()
