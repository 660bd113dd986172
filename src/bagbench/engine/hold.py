"""A hold is one building of a group's subjects in their workers, from the first check to the release."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from bagbench.engine import protocol
from bagbench.engine.groups import Subject
from bagbench.engine.keeper import Keeper
from bagbench.engine.plan import Plan
from bagbench.engine.process import COMPILE_SLACK, CaseError
from bagbench.engine.protocol import Reply, Request
from bagbench.errors import InputError


class LostHold(Exception):
    """A subject failed, and its worker held others."""


class GpuCrowded(Exception):
    """A subject found no room on the GPU, and might find it alone."""


def _cores_needed(subject: Subject) -> int:
    case = subject.case
    if case.on_cuda:  # Autograd has a thread of its own for CUDA.
        return case.cores + subject.worker_key.ranks
    return case.cores


def _patience(subject: Subject, request: Request[Reply]) -> tuple[float, str | None]:
    """Return the timeout, and what the user is told while waiting. A user's code may compile in its first calls."""
    names = subject.case.code_names
    if not (names and isinstance(request, protocol.Prepare)):
        return subject.timeout, None
    return COMPILE_SLACK * subject.timeout, f"{', '.join(names)} is still in its first calls, and may be compiling"


class Hold:
    def __init__(self, plan: Plan, keeper: Keeper, subjects: Sequence[Subject], process: int = 0) -> None:
        """Every subject must have a worker. `process` counts the passes from 0."""
        self.plan = plan
        self.process = process
        self._keeper = keeper
        self._subjects = subjects
        self.uncharged_seconds = 0.0

    @property
    def live(self) -> list[Subject]:
        return [subject for subject in self._subjects if subject.is_live]

    def charged_time(self) -> float:
        """Read a clock that stands still during checks, and while the job is stopped."""
        return time.perf_counter() - self.uncharged_seconds

    def ask(self, subject: Subject, request: Request[Reply]) -> Reply | None:
        """Return the reply, or None if the subject has ended."""
        return self._ask_at_once({subject: request}).get(subject)

    def _ask_at_once(self, requests: Mapping[Subject, Request[Reply]], is_trial: bool = False) -> dict[Subject, Reply]:
        """Each subject must have a worker of its own. Those that have ended are left out of the result."""
        self._keeper.let_spares_start(not any(request.times_calls for request in requests.values()))
        for subject, request in requests.items():
            subject.worker.send(request, subject.slot)
        replies: dict[Subject, Reply] = {}
        errors: dict[Subject, CaseError] = {}
        for subject, request in requests.items():
            worker = subject.worker
            try:
                replies[subject] = worker.receive(request, *_patience(subject, request))
            except CaseError as error:
                errors[subject] = error
            self.uncharged_seconds += worker.suspended_seconds
            if any(other.worker is not worker for other in self._subjects):
                worker.pause()
        for subject, problem in errors.items():
            if is_trial and problem.is_in_code:
                raise subject.pool.unusable_code(f"{problem.reason} The case is {subject.case.id}.")
            if problem.status == "skipped" and len(self._subjects) > 1 and not self.plan.is_comparison:
                raise GpuCrowded
            self._give_up(subject, problem, requests[subject])
        return replies

    def _give_up(self, subject: Subject, error: CaseError, request: Request[Reply]) -> None:
        neighbours = [other for other in self._subjects if other is not subject and other.worker is subject.worker]
        reason = error.reason
        if isinstance(request, protocol.Recheck) and any(other.inputs == subject.inputs for other in neighbours):
            reason += " (other cases read the same inputs)"
        subject.outcome.give_up(error.status, reason)
        # A bad kernel may have damaged the heap or the CUDA context, and any error leaves ranks out of step.
        if error.status == "failed" or subject.worker_key.ranks > 1:
            subject.worker.kill()
            if any(other.is_live for other in neighbours):
                raise LostHold

    def _waves(self) -> Iterator[list[Subject]]:
        """Yield the sets of live subjects that can do untimed work at the same time, each on cores of its own."""
        waiting = self.live
        # Ranks share out their leader's cores, and may settle axes by measuring, so they work alone.
        has_ranks = any(subject.worker_key.ranks > 1 for subject in waiting)
        most = 1 if has_ranks else self._keeper.places_for(max(map(_cores_needed, self._subjects)))
        while waiting:
            one_for_each_worker = {subject.worker: subject for subject in reversed(waiting)}
            wave = list(one_for_each_worker.values())[:most]
            yield wave
            waiting = [subject for subject in waiting if subject.is_live and subject not in wave]

    def _ask_wave(
        self, wave: Sequence[Subject], request_for: Callable[[Subject, list[int]], Request[Reply]], is_trial: bool
    ) -> dict[Subject, Reply]:
        widest = max(map(_cores_needed, wave))
        requests = {}
        for place, subject in enumerate(wave):
            cores = self._keeper.cores_for(widest, place)[: _cores_needed(subject)]
            requests[subject] = request_for(subject, cores)
        return self._ask_at_once(requests, is_trial)

    def _load_code(self, subject: Subject, is_trial: bool) -> None:
        """Importing may build an extension, so it gets more time than a case, and never runs beside another import."""
        start = time.perf_counter()
        for axis, code in subject.case.code.items():
            subject.pool.load(subject.worker_key, code, is_benchmark=axis == "op", counts_memory=is_trial)
        self.uncharged_seconds += time.perf_counter() - start

    def build(self, is_trial: bool = False) -> None:
        """Build each subject, and check it the first time. In a trial, a user's unusable code ends the command."""

        def request_for(subject: Subject, cores: list[int]) -> protocol.Prepare:
            request = protocol.Prepare.of(subject.case, cores, check=not subject.is_checked)
            return replace(request, parameters=request.parameters | subject.chosen)

        for wave in self._waves():
            for subject in wave:
                subject.pool.used.add(subject.worker_key)
                self._load_code(subject, is_trial)
            replies = self._ask_wave(wave, request_for, is_trial)
            self.uncharged_seconds += max((built.check_seconds for built in replies.values()), default=0.0)
            for subject, built in replies.items():
                _note_build(subject, built)

    def warm_up(self) -> None:
        """Move each worker to the cores on which it is timed, and learn the time of a call."""
        # One subject would evict what another settled, so that is worth it only to learn a call's time.
        shares_caches = len(self._subjects) > 1
        settles_caches = not shares_caches or not all(subject.call_seconds for subject in self._subjects)
        for subject in self.live:
            request = protocol.WarmUp(self._keeper.cores_for(_cores_needed(subject)), settles_caches)
            if subject.is_live and (reply := self.ask(subject, request)):
                subject.call_seconds = subject.call_seconds or reply.value

    def audit(self, subject: Subject, request: protocol.Audit) -> None:
        """An audit is a check, and so is not charged."""
        if subject.is_live and (reply := self.ask(subject, request)):
            self.uncharged_seconds += reply.value

    def recheck(self) -> None:
        """A subject whose results went wrong during its turns loses its samples."""
        for subject in self.live:
            if subject.is_audited and self.process == 0:
                self.audit(subject, protocol.Audit(calls=1, seconds=0.0, tries_new_inputs=True))
        for wave in self._waves():
            # A reference is a fixed build, which has no surprises after its first pass.
            unproven = [subject for subject in wave if not (subject.pool.variant.is_reference and self.process > 0)]
            if unproven:
                replies = self._ask_wave(unproven, lambda _, cores: protocol.Recheck(cores), is_trial=False)
                self.uncharged_seconds += max((reply.value for reply in replies.values()), default=0.0)

    def release(self) -> None:
        for subject in self._subjects:
            if subject.worker_key not in subject.pool.workers or not subject.worker.alive:
                continue
            alone = Hold(self.plan, self._keeper, [subject])  # A failure now no longer costs the others anything.
            released = alone.ask(subject, protocol.Release())
            if released and released.is_spoiled:
                subject.pool.retire([subject.worker_key])


def _note_build(subject: Subject, built: protocol.Prepared) -> None:
    outcome = subject.outcome
    if subject.is_checked and built.code != outcome.code:
        raise InputError(f"The file of {', '.join(built.code)} changed during the run. Start it again.")
    if subject.is_checked and built.digest != outcome.digest:
        outcome.give_up("failed", "its inputs differed from one process to the next")
        return
    if not subject.chosen:
        subject.chosen.update(built.chosen)
    if not (subject.chosen or outcome.exact):  # Another run may choose otherwise, so then nothing is exact.
        outcome.exact = built.exact
    subject.is_checked = True
    subject.is_audited = built.is_audited
    subject.batches = built.batches
    subject.inputs = subject.slot if built.shares_with is None else built.shares_with
    outcome.digest = built.digest
    outcome.lookups = built.lookups
    outcome.bytes = built.bytes
    outcome.code = built.code
    outcome.is_checked = built.is_checked
