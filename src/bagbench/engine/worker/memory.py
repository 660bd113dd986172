"""Measures the bytes that torch's allocator holds for a case. Nothing here happens during a timed call."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

import torch
from torch.autograd import profiler

from bagbench.model.metric import PEAK_MEMORY
from bagbench.model.operator import Call


class _HasCalls(Protocol):
    calls: list[Call]


_Built = TypeVar("_Built", bound=_HasCalls)


@contextmanager
def _cpu_allocations() -> Iterator[list[float]]:
    """Afterwards the list holds the size of each allocation in order, and that of each release as a negative one.

    It holds NaN if the code inside used a profiler of its own, which ends this one.
    """
    sizes: list[float] = []
    with profiler.profile(profile_memory=True, use_kineto=True) as recording:
        yield sizes
        recording.enabled = torch._C._autograd._profiler_enabled()
    if not recording.enabled:
        sizes.append(math.nan)
        return
    events = sorted(recording.kineto_results.events(), key=lambda event: event.start_ns())
    sizes += [event.nbytes() for event in events if event.name() == "[memory]" and event.device_type().name == "CPU"]


def largest_block(call: Call) -> float:
    with _cpu_allocations() as sizes:
        call()
    return max(sizes, default=0)


def _bytes_on(gpu: str, moment: str) -> int:
    """Return the bytes that tensors asked for. The blocks that hold them are larger by the luck of earlier cases."""
    counter = "requested_bytes"
    if torch.cuda.get_allocator_backend() != "native":  # cudaMallocAsync counts no requests, and has no blocks.
        counter = "allocated_bytes"
    return int(torch.cuda.memory_stats(gpu).get(f"{counter}.all.{moment}", 0))


class Meter:
    """A meter counts the bytes held on these GPUs, or on the CPU if there are none."""

    def __init__(self, gpus: Sequence[str] = (), held: float = 0) -> None:
        self.gpus = gpus
        self.held = held
        self.peak = held

    def on_gpus(self) -> int:
        return sum(_bytes_on(gpu, "current") for gpu in self.gpus)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Afterwards `held` includes what the code inside left behind, and `peak` is the most held meanwhile."""
        if self.gpus:
            of_others = self.on_gpus() - self.held
            for gpu in self.gpus:
                torch.cuda.synchronize(gpu)  # Synchronising also starts CUDA, without which there is nothing to reset.
                torch.cuda.reset_peak_memory_stats(gpu)
            yield
            self.held = self.on_gpus() - of_others
            self.peak = sum(_bytes_on(gpu, "peak") for gpu in self.gpus) - of_others
        else:
            with _cpu_allocations() as sizes:
                yield
            levels = list(itertools.accumulate(sizes, initial=self.held))
            self.held = levels[-1]
            self.peak = max(levels)


def build_and_measure(
    build: Callable[[], _Built], first_call: Callable[[_Built], object], meter: Meter
) -> tuple[_Built, dict[str, float]]:
    """Return the operator, and its exact metrics.

    The peak is that of its second call. It counts the inputs and whatever the first call left behind, such as an
    optimizer's state, but not what building and compiling needed only for a moment.
    """
    failure: Exception | None = None
    with meter.counting():
        try:
            operator = build()
            first_call(operator)
        except Exception as error:  # What it allocated must still be counted, since some of it may stay.
            failure = error
    if failure:
        raise failure
    with meter.counting():
        operator.calls[len(operator.calls) // 2]()  # Where the calls are training steps, this one undoes the first.
    return operator, {} if math.isnan(meter.held) else {PEAK_MEMORY.name: meter.peak}
