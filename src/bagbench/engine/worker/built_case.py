"""A case that is built in this worker, and waits for its turns."""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import NamedTuple

import torch

from bagbench.engine import protocol
from bagbench.engine.worker import building, conduct, memory
from bagbench.engine.worker.audit import SampleAudit
from bagbench.engine.worker.bandwidth_bound import bandwidth_bound
from bagbench.engine.worker.clocks import Clock, CpuClock, CudaClock
from bagbench.engine.worker.core_time import CoreWatch
from bagbench.engine.worker.limit_timer import LimitTimer
from bagbench.engine.worker.mover import Mover
from bagbench.engine.worker.process_state import ProcessState
from bagbench.engine.worker.profiling import CaseProfiler
from bagbench.engine.worker.ranks import leader_of
from bagbench.model.case import Case
from bagbench.model.operator import Call, Operator

_WARM_UP_SECONDS = {"cpu": 0.002, "cuda": 0.025}  # A GPU needs longer to raise its clocks.
_WARM_UP_CALLS = 8  # The last-level cache takes several calls to settle.
_SLOW_CALL_SECONDS = 0.004  # A longer call outgrows the caches by itself, so two calls warm it up.
_SPOILING_SHARE = 0.05  # Waiting for this share of a sample moves it by the default threshold.
_TIME_SLICE_SECONDS = 0.003  # Linux lets a thread run for about this long while another is waiting.
_MOST_ATTEMPTS = 3


def _after(reset: Call, call: Call) -> object:
    reset()
    return call()


class SampleLoad(NamedTuple):
    """One sample's share of the last three fields of `protocol.Samples`."""

    elapsed: float
    preempted: float
    taken_off: float


class BuiltCase:
    operator: Operator
    clock: Clock
    failure: BaseException  # The error's frames hold the case's tensors, which a meter must see being freed.

    def __init__(self, case: Case, state: ProcessState) -> None:
        self.case = case
        self.gpus = case.devices if case.on_cuda else []
        self.may_compile = bool(case.code) or case.benchmark.compiles(case)
        self.ranks = case.benchmark.ranks(case)
        self._state = state
        self._meter: memory.Meter | None = None
        self._held_before = 0.0
        self._settings_for_kernel: ProcessState | None = None
        self._limit_timer: LimitTimer | None = None

    def resume(self) -> None:
        """Give the process the settings that this case had when its last request ended."""
        self._state.restore()
        if self.gpus and self.ranks == 1:  # Triton launches on the current device, wherever its tensors are.
            torch.cuda.set_device(self.gpus[0])

    def suspend(self) -> None:
        self._state = ProcessState.current()

    def _build(self) -> Operator:
        """A user's benchmark may choose its own settings, but a kernel stands in for a function that changes none."""
        if self.case.code and not self.case.is_users_own:
            self._settings_for_kernel = ProcessState.current()
        try:
            return building.build(self.case)
        finally:
            if self._settings_for_kernel:
                self._settings_for_kernel = self._settings_for_kernel.with_determinism_of_now()

    def require_good_conduct(self, seal: conduct.ClockSeal) -> None:
        if self.case.code:
            seal.require_unbroken()
        if self._settings_for_kernel:
            conduct.require_same_settings(self._settings_for_kernel)

    def _build_and_measure(self, imported_bytes: float) -> dict[str, float]:
        """What a user's file allocated when it was imported counts for each of its cases."""
        if self.ranks > 1:
            self.operator = building.build(self.case)
            return leader_of(self.ranks).exact_metrics()
        meter = memory.Meter(self.gpus)
        if self.case.code:
            meter.held = meter.on_gpus() if self.gpus else imported_bytes
            self._meter = meter
            self._held_before = meter.held
        self.operator, exact = memory.build_and_measure(self._build, lambda built: built.first_call(), meter)
        return exact

    def prepare(self, request: protocol.Prepare, imported_bytes: float) -> protocol.Prepared:
        case = self.case
        digests = {function.code.name: function.digest for function in building.functions_of(case).values()}
        start = time.perf_counter()
        exact = {}
        if request.check and request.measures_memory:
            exact = self._build_and_measure(imported_bytes)
        else:
            self.operator = self._build()
        operator = self.operator
        if request.check:
            operator.check()
        elif self.may_compile:
            operator.first_call()
        # Building the graphs for backward makes first calls too, so all the time of such a case may be compiling.
        check_seconds = time.perf_counter() - start if request.check or self.may_compile else 0.0
        if self.gpus and self.ranks == 1:  # Each of several ranks waits for its own GPU.
            self.clock = CudaClock(self.gpus, bool(case.get("flush_l2")), operator.reset)
        else:
            self.clock = CpuClock(operator.reset)
        self._rotation = itertools.count()
        return protocol.Prepared(
            digest=operator.digest,
            batches=len(operator.calls),
            lookups=operator.lookups,
            bytes=operator.bytes_moved,
            is_checked=operator.is_checked,
            code=digests,
            exact=exact,
            check_seconds=check_seconds,
            chosen=dict(operator.chosen),
            is_audited=operator.auditor is not None,
            errors=operator.auditor.errors if operator.auditor else {},
        )

    def _next_numbers(self, count: int) -> list[int]:
        return [number % len(self.operator.calls) for number in itertools.islice(self._rotation, count)]

    def _next_bare_calls(self, count: int) -> list[Call]:
        return [self.operator.calls[number] for number in self._next_numbers(count)]

    def next_calls(self, count: int) -> list[Call]:
        """Return calls for a tool that has no clock of ours. Each includes the reset, if the case has one."""
        calls = self._next_bare_calls(count)
        reset = self.operator.reset
        return [partial(_after, reset, call) for call in calls] if reset else calls

    @cached_property
    def profiler(self) -> CaseProfiler:
        return CaseProfiler(self.next_calls, self.clock.wall, self.gpus)

    def audit(self, request: protocol.Audit) -> None:
        auditor = self.operator.auditor
        if auditor is None:
            return
        threads = None if self.gpus else self.case["threads"]
        take_sample = self.clock.wall if self.gpus else self.clock.sample  # A CUDA sample needs a calibrated clock.
        SampleAudit(auditor, self._next_numbers, take_sample, threads).run(request.calls, request.seconds)
        if request.tries_new_inputs:
            auditor.require_no_gain_from_usual_inputs(self.clock.wall)

    def share_inputs(self, other: "BuiltCase") -> bool:
        """Cases with one copy of the inputs also go through the batches together, or one would warm the other's."""
        if self.case.code or not hasattr(other, "clock") or not self.operator.share_inputs(other.operator):
            return False
        self._rotation = other._rotation
        return True

    def warm_up(self, settles_caches: bool) -> float:
        """Return the time of one call. The first batches stay cold, since timing starts with them."""
        calls = self.operator.calls
        later = itertools.cycle(calls[len(calls) // 2 :])
        start = time.perf_counter()
        done = 0
        fastest = math.inf
        least = _WARM_UP_SECONDS["cuda" if self.gpus else "cpu"]
        while True:
            count = min(max(done // 2, 1), 32)
            began = time.perf_counter()
            seconds = self.clock.wall(list(itertools.islice(later, count)))
            if self.operator.reset:  # Samples are planned by this time, and must leave room for their resets.
                seconds = (time.perf_counter() - began) / count
            fastest = min(fastest, seconds)
            done += count
            spent = time.perf_counter() - start
            if spent > least and done >= (_WARM_UP_CALLS if settles_caches and fastest < _SLOW_CALL_SECONDS else 2):
                self.clock.calibrate()
                return fastest

    @cached_property
    def _watch(self) -> CoreWatch:
        """The first sample makes the watch, since by then the warm-up has started the case's threads."""
        return CoreWatch(all_threads=self.case["threads"] > 1)

    def sample(self, calls: int, rewarm: int, slowdown: float) -> tuple[protocol.Sample, SampleLoad]:
        """The waits of several threads cannot be taken off, so a short sample that had some is taken again."""
        for _ in range(_MOST_ATTEMPTS):
            sample, load = self._attempt(calls, rewarm, slowdown)
            is_spoiled = load.preempted - load.taken_off > _SPOILING_SHARE * load.elapsed
            may_slip_through = load.elapsed - self.case["threads"] * load.preempted < _TIME_SLICE_SECONDS
            if not (self.case["threads"] > 1 and is_spoiled and may_slip_through):
                break
        return sample, load

    def _attempt(self, calls: int, rewarm: int, slowdown: float) -> tuple[protocol.Sample, SampleLoad]:
        """The untimed calls win back the caches from the yardstick and the other subjects."""
        watch = self._watch
        untimed = self._next_bare_calls(rewarm)
        timed = self._next_bare_calls(calls)
        if untimed:
            self.clock.wall(untimed)
        watch.start()
        sample = self.clock.sample(timed, slowdown)
        spent = watch.stop()
        elapsed = spent.elapsed
        taken_off = 0.0
        if not self.gpus and self.ranks == 1:  # A GPU, or another rank, works on while this worker waits.
            elapsed = sample["seconds"] * calls
            taken_off = max(elapsed - spent.of_calls, 0.0)
            sample["seconds"] -= taken_off / calls
        threads = self.case["threads"]
        # Waiting for the case's own threads is not the machine's doing, so only time without any of them counts.
        preempted = max(min(spent.waited / threads, elapsed - spent.cpu / threads), taken_off)
        return sample | self.operator.own_times(calls), SampleLoad(elapsed, preempted, taken_off)

    def limit_seconds(self, library: str) -> float:
        if self.gpus:
            return bandwidth_bound(self.operator.least_work(), bool(self.case.get("flush_l2")))
        if self._limit_timer is None:
            mover = Mover(self.operator.least_work(), library, self.case["threads"])
            self._limit_timer = LimitTimer(mover, self._next_numbers, self._watch)
        return self._limit_timer.take_turn()

    def release(self, collect: Callable[[], object]) -> bool:
        """Free the case, and tell whether a user's code kept some of what it allocated."""
        if "_watch" in vars(self):
            self._watch.close()
        with self._meter.counting() if self._meter else nullcontext():
            self._limit_timer = None
            for name in ("operator", "clock", "profiler", "_rotation", "failure"):
                vars(self).pop(name, None)
            collect()
        return self._meter is not None and self._meter.held != self._held_before
