"""One side's place in the engine: its current worker, and what it has found so far."""

from collections.abc import Sequence
from typing import Any

from bagbench.cases.case import Case
from bagbench.errors import InputError
from bagbench.measure import host
from bagbench.measure.process import CaseError, Worker
from bagbench.measure.samples import Outcome
from bagbench.measure.settings import Side

_START_TIMEOUT = 300.0  # a first import of torch from a network disk can take minutes


class UnusableBuild(InputError):
    """A side's interpreter cannot run a worker."""


class Seat:
    def __init__(self, side: Side, cases: Sequence[Case], allocator: str) -> None:
        self.side = side
        self.outcomes = {case.id: Outcome(case) for case in cases}
        self.environment: dict[str, Any] = {}
        self._variables = host.worker_variables(side, allocator)
        self._with_gpus = any(case.on_cuda for case in cases)
        self.worker: Worker | None = None
        self._spares: list[Worker] = []
        self._starting: list[Worker] = []

    def _unusable(self, cause: object) -> UnusableBuild:
        return UnusableBuild(
            f"{self.side.python} cannot run a worker: {cause}\n"
            "It must be Python 3.10 or later, with torch 2.4 or later and numpy installed."
        )

    def launch(self, batch: int) -> None:
        """Make sure of a live worker, without waiting for it. Several start at once, to import torch side by side."""
        if self.worker and self.worker.alive:
            return
        self.dismiss()
        try:
            for _ in range(0 if self._spares else batch):
                self._spares.append(Worker(self.side.python, self._variables))
                self._starting.append(self._spares[-1])
        except OSError as error:
            raise self._unusable(error.strerror) from None
        self.worker = self._spares.pop()

    def await_ready(self) -> None:
        """Waits for the spares too, so that none is still importing while another measures."""
        while self._starting:
            try:
                seen = self._starting.pop().ask("environment", _START_TIMEOUT, with_gpus=self._with_gpus)
            except CaseError as error:
                raise self._unusable(error.reason) from None
            if self.environment and any(seen[key] != self.environment[key] for key in ("torch", "torch_commit")):
                raise UnusableBuild(f"The torch of {self.side.python} changed during the run. Start it again.")
            self.environment |= {**host.describe_machine(), **seen, "variables": host.recorded_variables(self.side)}

    def note_gpu_state(self) -> None:
        """Clocks are read straight after work, since an idle GPU lowers them."""
        if self.worker and self.worker.alive and self.environment["gpus"]:
            try:
                state = self.worker.ask("gpu_state", _START_TIMEOUT)["gpus"]
            except CaseError:
                return
            self.environment.setdefault("gpu_states", []).append(state)
            if state:
                self.environment["driver"] = state[0]["driver"]

    def dismiss(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None

    def close(self) -> None:
        self.dismiss()
        while self._spares:
            self._spares.pop().close()
