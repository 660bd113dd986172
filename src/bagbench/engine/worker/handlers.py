"""The handlers that answer the parent's requests. A worker holds its cases in numbered slots."""

import contextlib
import gc
import os
import sys
import time
import traceback
from dataclasses import replace
from functools import singledispatchmethod
from pathlib import Path
from typing import Any

import torch

from bagbench.engine import protocol
from bagbench.engine.protocol import Amount, Facts, Request
from bagbench.engine.worker import (
    bandwidth,
    building,
    compilers,
    conduct,
    counting,
    describe,
    memory,
    profiling,
    user_code,
)
from bagbench.engine.worker.built_case import BuiltCase
from bagbench.engine.worker.process_state import ProcessState
from bagbench.engine.worker.ranks import leader_of
from bagbench.engine.worker.yardstick import Yardstick
from bagbench.model.case import Case
from bagbench.model.code import Code
from bagbench.model.least_work import NoLimit
from bagbench.model.space import Space

_RUNS_A_CHECK = (protocol.Prepare, protocol.Audit, protocol.Recheck)


def _pin(cores: list[int]) -> None:
    """Pin every thread, since OpenMP's pool outlives the case that created it."""
    if sys.platform == "linux" and cores:
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)


class Handlers:
    def __init__(self) -> None:
        self.yardstick = Yardstick()
        self._imported = memory.Meter()
        self._cases: dict[int, BuiltCase] = {}
        self._slot = 0
        self._active: BuiltCase | None = None  # The process has this case's settings, or else the baseline.
        torch.set_num_threads(1)  # Returning to the baseline then starts no pool of threads.
        self._baseline = ProcessState.current()
        self._seal = conduct.ClockSeal()
        self._has_profiled_gpu = False
        self._gathers: float | None = None
        # The first backward pass imports much of torch, which would otherwise count against the first case.
        if protocol.FORWARD_ONLY not in os.environ:
            leaf = torch.ones(1, requires_grad=True)
            torch.autograd.grad(leaf * 2, leaf, torch.ones(1))
        self._modules = len(sys.modules)
        gc.freeze()

    @property
    def built(self) -> BuiltCase:
        return self._cases[self._slot]

    def _activate(self, built: BuiltCase | None) -> None:
        """Every case keeps its own settings, in whatever order cases are built, timed and released."""
        if built is self._active:
            return
        if self._active:
            self._active.suspend()
        self._active = built
        if built:
            built.resume()
        else:
            self._baseline.restore()

    def _move(self, cores: list[int]) -> None:
        """Several ranks have shared out the cores among themselves, and stay where they are."""
        if self.built.ranks == 1:
            _pin(cores)

    def answer(self, request: Request[Any], slot: int = 0) -> object:
        self._slot = slot
        try:
            self._activate(self._cases.get(slot))
            if not isinstance(request, _RUNS_A_CHECK):
                return self._handle(request)
            try:
                return self._handle(request)
            finally:  # A change of state is the likelier cause of any other error, so it takes that one's place.
                if built := self._cases.get(slot):
                    built.require_good_conduct(self._seal)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            if built := self._cases.get(slot):
                built.failure = error
            is_building = isinstance(request, protocol.Prepare)
            return building.refusal_for(error, built.case if built else None, is_building)

    @singledispatchmethod
    def _handle(self, request: object) -> object:
        raise TypeError(f"{request} has no handler")

    @_handle.register
    def _describe_build(self, request: protocol.DescribeBuild) -> Facts:
        return Facts({**describe.build(), "gpus": describe.gpus() if request.with_gpus else []})

    @_handle.register
    def _free_gpu_memory(self, request: protocol.FreeGpuMemory) -> Amount:
        return Amount(describe.free_gpu_memory(request.devices))

    @_handle.register
    def _load_code(self, request: protocol.LoadCode) -> protocol.Loaded:
        with self._imported.counting() if request.counts_memory else contextlib.nullcontext():
            loaded = user_code.load(Code(**request.code), request.is_benchmark)
        self._baseline = ProcessState.current()  # What a file sets when it is imported holds for all its cases.
        if request.is_benchmark:
            axes = loaded.function.axes
            spaces = {name: Space(axis.default, axis.space).to_json() for name, axis in axes.items() if axis.space}
            return protocol.Loaded(loaded.function.defaults, [], spaces)
        return protocol.Loaded({}, loaded.parameters)

    @_handle.register
    def _prepare(self, request: protocol.Prepare) -> protocol.Prepared:
        code = {axis: Code(**fields) for axis, fields in request.code.items()}
        case = Case(request.parameters, request.data, code)
        self._cases[self._slot] = BuiltCase(case, self._baseline)
        self._activate(self.built)
        _pin(request.cores)
        compilers.hold_to_threads(case["threads"])
        prepared = self.built.prepare(request, self._imported.held)
        for slot, other in self._cases.items():
            if slot != self._slot and self.built.share_inputs(other):
                return replace(prepared, shares_with=slot)
        return prepared

    @_handle.register
    def _largest_block(self, request: protocol.LargestBlock) -> Amount:
        return Amount(memory.largest_block(self.built.next_calls(1)[0]))

    @_handle.register
    def _warm_up(self, request: protocol.WarmUp) -> Amount:
        self._move(request.cores)
        return Amount(self.built.warm_up(request.settles_caches))

    @_handle.register
    def _take_samples(self, request: protocol.TakeSamples) -> protocol.Samples:
        self._gathers = None
        if request.primes_yardstick:
            self.yardstick.gathers()
        samples = []
        loads = []
        for rewarm in request.rewarms:
            yardstick = self.yardstick.calls()
            sample, load = self.built.sample(request.calls, rewarm, request.slowdown)
            samples.append({"yardstick": yardstick, **sample})
            loads.append(load)
        return protocol.Samples(samples, *map(sum, zip(*loads, strict=True)))

    @_handle.register
    def _time_limit(self, request: protocol.TimeLimit) -> protocol.LimitTime:
        try:
            return protocol.LimitTime(self.built.limit_seconds(request.library))
        except NoLimit as error:
            return protocol.LimitTime(None, str(error))

    @_handle.register
    def _time_gathers(self, request: protocol.TimeGathers) -> Amount:
        """Cases that finish together share one reading, since a second would find warm caches."""
        self._gathers = self._gathers or self.yardstick.gathers()
        return Amount(self._gathers)

    @_handle.register
    def _recheck(self, request: protocol.Recheck) -> Amount:
        self._move(request.cores)
        start = time.perf_counter()
        self.built.operator.recheck()
        return Amount(time.perf_counter() - start)

    @_handle.register
    def _audit(self, request: protocol.Audit) -> Amount:
        start = time.perf_counter()
        self.built.audit(request)
        return Amount(time.perf_counter() - start)

    @_handle.register
    def _measure_copy(self, request: protocol.MeasureCopy) -> Facts:
        _pin(request.cores)
        torch.set_num_threads(request.threads)
        return Facts(bandwidth.copy_bandwidth(request.device, request.cpu_cache, request.free_memory))

    @_handle.register
    def _profile(self, request: protocol.Profile) -> Facts:
        built = self.built
        self._has_profiled_gpu |= bool(built.gpus)
        if built.ranks > 1:
            return Facts({"by_rank": leader_of(built.ranks).everywhere("profile", request)})
        return Facts(built.profiler.profile(request))

    @_handle.register
    def _count_instructions(self, request: protocol.CountInstructions) -> Amount:
        self.built.operator.first_call()  # Compiling would take hours under the instrumentation.
        counting.count(request.vgdb, self.built.next_calls(request.calls), self.built.next_calls(request.calls))
        return Amount(request.calls)

    @_handle.register
    def _write_trace(self, request: protocol.WriteTrace) -> Amount:
        return Amount(profiling.write_trace(self.built.next_calls(request.calls), self.built.gpus, request.path))

    @_handle.register
    def _kernel_time(self, request: protocol.KernelTime) -> Amount:
        return Amount(profiling.kernel_seconds(self.built.next_calls(request.calls), self.built.gpus))

    @_handle.register
    def _release(self, request: protocol.Release) -> protocol.Released:
        built = self._cases.pop(self._slot, None)
        self._activate(None)

        def collect() -> None:
            # The compiler's caches hold the tensors, and after a few shapes it would stop compiling.
            if request.resets_compiler and built and built.may_compile and "torch._dynamo" in sys.modules:
                torch.compiler.reset()
            gc.collect()

        left_memory = built is not None and built.release(collect)
        # An optimizer or the compiler may have been imported, and need not be walked again.
        if len(sys.modules) != self._modules and not self._cases:
            self._modules = len(sys.modules)
            gc.freeze()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        # Kept memory would falsify the next case's peak, and the GPU's profiler stays attached and slows launches.
        return protocol.Released(left_memory or self._has_profiled_gpu or not self._baseline.is_restorable())
