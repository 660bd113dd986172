"""A pool holds the workers of one variant: those that measure now, and fresh ones that wait."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from bagbench.engine import gpu, host
from bagbench.engine.process import CaseError, Worker, WorkerKilled
from bagbench.engine.protocol import FORWARD_ONLY, DescribeBuild, LoadCode, Loaded, MeasureCopy
from bagbench.errors import InputError
from bagbench.model.code import Code
from bagbench.model.environment import CopyBandwidth, Environment
from bagbench.model.samples import Outcome
from bagbench.model.variant import Variant

_START_TIMEOUT = 300.0  # Importing torch from a network disk, or building an extension, can take minutes.


class UnusableBuild(InputError):
    """A variant's interpreter cannot run a worker."""

    def __init__(self, message: str, variant: Variant | None = None) -> None:
        super().__init__(message)
        self.variant = variant


class UnusableCode(UnusableBuild):
    """A user's code cannot run in a variant's build."""


class WorkerKey(NamedTuple):
    """Subjects with equal lanes share a worker."""

    large_blocks: bool = False  # Its allocator suits large blocks.
    # The worker runs these functions of the user's. They may change anything in their process, so it runs no others.
    origins: tuple[str, ...] = ()
    compiles: bool = False  # torch.compile changes its own settings, and leaves hooks in the interpreter.
    threads: int = 0  # With `number`, it keeps apart the members of a family that could disturb each other.
    number: int = 0
    ranks: int = 1  # Its worker leads this many processes, itself included.


class WorkerPool:
    def __init__(self, variant: Variant, allocator: str, with_gpus: bool = False, forward_only: bool = False) -> None:
        self.variant = variant
        self.outcomes: dict[str, Outcome] = {}  # The keys are the ids of this variant's own cases.
        self.environment = Environment()
        self._allocator = allocator
        self._with_gpus = with_gpus
        self._forward_only = forward_only
        self.workers: dict[WorkerKey, Worker] = {}
        self.used: set[WorkerKey] = set()  # The other workers are still fresh, and can wait as spares.
        self._spares: dict[bool, list[Worker]] = {False: [], True: []}
        self._starting: list[Worker] = []
        self._ahead: list[Worker] = []  # These spares import torch only while nothing is timed.
        self._gpu_states: dict[str, dict[str, Any]] = {}

    def _unusable(self, cause: object) -> UnusableBuild:
        return UnusableBuild(
            f"{self.variant.python} cannot run a worker: {cause}\n"
            "It must be Python 3.10 or later, with torch 2.4 or later and numpy installed.",
            self.variant,
        )

    def lacking(self, worker_keys: Collection[WorkerKey]) -> list[WorkerKey]:
        return [
            worker_key
            for worker_key in dict.fromkeys(worker_keys)
            if worker_key not in self.workers or not self.workers[worker_key].alive
        ]

    def _start(self, large_blocks: bool) -> Worker:
        variables = host.worker_variables(self.variant, self._allocator, large_blocks)
        if self._forward_only:
            variables = variables | {FORWARD_ONLY: "1"}
        try:
            worker = Worker(self.variant.python, variables)
        except OSError as error:
            raise self._unusable(error.strerror) from None
        self._spares[large_blocks].insert(0, worker)
        return worker

    def launch(self, worker_keys: Collection[WorkerKey], later: Sequence[WorkerKey] = (), at_once: int = 1) -> None:
        """Give each lane a worker, without waiting for it.

        If any has to start, those for later lanes start too, up to `at_once`, so that they import torch side by side.
        """
        worker_keys = self.lacking(worker_keys)
        self.retire(worker_keys)
        for worker in (worker for spares in self._spares.values() for worker in spares if not worker.alive):
            worker.restart()
            self._starting.append(worker)
        spares = Counter({kind: len(workers) for kind, workers in self._spares.items()})
        for number, worker_key in enumerate([*worker_keys, *later]):
            if spares[worker_key.large_blocks]:
                spares[worker_key.large_blocks] -= 1
            elif number < len(worker_keys) or 0 < len(self._starting) < at_once:
                self._starting.append(self._start(worker_key.large_blocks))
        self.workers |= {worker_key: self._spares[worker_key.large_blocks].pop() for worker_key in worker_keys}
        if any(self.workers[worker_key] in self._ahead for worker_key in worker_keys):
            self.let_spares_start(True)
            self._starting = self._starting + self._ahead
            self._ahead = []

    def launch_ahead(self, worker_keys: Sequence[WorkerKey]) -> None:
        """Start the workers that these lanes will need, for which there are no spares yet."""
        for kind, count in Counter(worker_key.large_blocks for worker_key in worker_keys).items():
            self._ahead += [self._start(kind) for _ in range(count - len(self._spares[kind]))]

    def let_spares_start(self, may_run: bool) -> None:
        for worker in self._ahead:
            (worker.resume if may_run else worker.pause)()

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
                own = {"variables": host.recorded_variables(self.variant), "build": self.variant.build}
                self.environment = Environment.from_json({**host.describe_machine(), **seen, **own})
            elif (seen["torch"], seen["torch_commit"]) != (known.torch, known.torch_commit):
                raise UnusableBuild(f"The torch of {self.variant.python} changed during the run. Start it again.")

    def unusable_code(self, reason: str) -> UnusableCode:
        where = f" (with torch {self.environment.torch} from {self.variant.build})" if self.variant.build else ""
        return UnusableCode(reason + where, self.variant)

    def load(self, worker_key: WorkerKey, code: Code, is_benchmark: bool, counts_memory: bool = False) -> Loaded:
        """Import a user's function in the lane's worker."""
        self.used.add(worker_key)
        try:
            return self.workers[worker_key].ask_fresh(
                LoadCode(asdict(code), is_benchmark, counts_memory), _START_TIMEOUT
            )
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

    def retire(self, worker_keys: Collection[WorkerKey] | None = None) -> None:
        """End the workers of these lanes, or of all."""
        for worker_key in [
            worker_key for worker_key in self.workers if worker_keys is None or worker_key in worker_keys
        ]:
            worker = self.workers.pop(worker_key)
            if worker_key in self.used or not worker.alive:
                worker.close()
            else:
                self._spares[worker_key.large_blocks].append(worker)
            self.used.discard(worker_key)

    def close(self) -> None:
        self.retire()
        for spares in self._spares.values():
            while spares:
                spares.pop().close()
