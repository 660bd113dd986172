"""A clock times a block of calls. Every time is in seconds per call.

`slowdown` plants a known regression for `selfcheck`: the block is kept busy for that share of its own time.
"""

import statistics
from collections.abc import Sequence
from time import perf_counter
from typing import Any, Protocol

import torch

from bagbench.model.operator import Call


class Clock(Protocol):
    def calibrate(self) -> None: ...

    def wall(self, calls: Sequence[Call]) -> float: ...

    def sample(self, calls: Sequence[Call], slowdown: float = 0.0) -> dict[str, Any]: ...


def _now_after_slowdown(start: float, slowdown: float) -> float:
    end = perf_counter()
    busy_until = end + slowdown * (end - start)
    while end < busy_until:
        end = perf_counter()
    return end


class CpuClock:
    def __init__(self, reset: Call | None = None) -> None:
        """`reset` comes before each call, outside the time."""
        self._reset = reset

    def calibrate(self) -> None:
        """The host's clock needs no calibration."""

    def wall(self, calls: Sequence[Call], slowdown: float = 0.0) -> float:
        if self._reset is None:
            return self._wall(calls, slowdown)
        total = 0.0
        for call in calls:
            self._reset()
            total += self._wall([call], slowdown)
        return total / len(calls)

    @staticmethod
    def _wall(calls: Sequence[Call], slowdown: float) -> float:
        start = perf_counter()
        for call in calls:
            call()
        end = perf_counter()
        return ((_now_after_slowdown(start, slowdown) if slowdown else end) - start) / len(calls)

    def sample(self, calls: Sequence[Call], slowdown: float = 0.0) -> dict[str, Any]:
        return {"seconds": self.wall(calls, slowdown)}


def l2_bytes(device: torch.device) -> int:
    """Return the size of the L2 cache. torch 2.4 does not tell, so a size above any GPU's of its time stands in."""
    return int(getattr(torch.cuda.get_device_properties(device), "L2_cache_size", 128 * 2**20))


class CudaClock:
    """A clock that takes wall time from a synchronised half of a block, and device time from events around the rest."""

    _CALIBRATION_CYCLES = 2_000_000  # At about a millisecond, the spin dwarfs the events' own cost.
    _EMPTY_PAIRS = 9  # A choice: enough for a steady median.
    # Choices: a wait counts as unexplained beyond this multiple of the device time, plus a synchronisation's latency.
    _WAIT_FACTOR = 1.25
    _WAIT_LATENCY = 30e-6

    def __init__(self, devices: Sequence[str], flush_l2: bool, reset: Call | None = None) -> None:
        self._reset = reset
        self.devices = [torch.device(device) for device in dict.fromkeys(devices)]
        sizes = {device: l2_bytes(device) for device in self.devices if flush_l2}
        # A buffer is twice the cache's size, since the cache's replacement is not strictly oldest first.
        self.flush_buffers = [torch.empty(2 * size, dtype=torch.int8, device=device) for device, size in sizes.items()]
        self.cycles_per_second = 0.0
        self.event_seconds = 0.0

    def _synchronize(self) -> None:
        for device in self.devices:
            torch.cuda.synchronize(device)

    def _spin(self, cycles: float) -> None:
        for device in self.devices:
            with torch.cuda.device(device):
                torch.cuda._sleep(int(cycles))

    def _mark(self) -> list[torch.cuda.Event]:
        events = [torch.cuda.Event(enable_timing=True) for _ in self.devices]
        for event, device in zip(events, self.devices, strict=True):
            event.record(torch.cuda.current_stream(device))
        return events

    @staticmethod
    def _between(starts: list[torch.cuda.Event], ends: list[torch.cuda.Event]) -> float:
        return max(float(start.elapsed_time(end)) for start, end in zip(starts, ends, strict=True)) / 1000

    def _calibrate_spin(self) -> float:
        self._spin(self._CALIBRATION_CYCLES)  # A first spin loads the kernel, and keeps the next launch's gap out.
        starts = self._mark()
        self._spin(self._CALIBRATION_CYCLES)
        ends = self._mark()
        self._synchronize()
        return self._CALIBRATION_CYCLES / self._between(starts, ends)

    def calibrate(self) -> None:
        """Call this once the GPU is warm and before any sample. An idle GPU counts cycles several times as slowly."""
        self.cycles_per_second = self._calibrate_spin()
        self.event_seconds = 0.0
        self.event_seconds = statistics.median(
            self._device([lambda: None], 0.0, 0.0)[0] for _ in range(self._EMPTY_PAIRS)
        )

    def _before_span(self) -> None:
        if self._reset:
            self._reset()
        for buffer in self.flush_buffers:
            buffer.zero_()

    def _spans(self, calls: Sequence[Call]) -> list[Sequence[Call]]:
        """Group the calls that one pair of readings surrounds. A flush or a reset must fall outside."""
        return [[call] for call in calls] if self.flush_buffers or self._reset else [calls]

    def _wall_and_wait(self, calls: Sequence[Call], slowdown: float) -> tuple[float, float]:
        """Return the time until every stream has ended, and the part of it that followed the last launch."""
        total = waited = 0.0
        for span in self._spans(calls):
            self._before_span()
            self._synchronize()
            start = perf_counter()
            for call in span:
                call()
            launched = perf_counter()
            self._synchronize()
            waited += perf_counter() - launched
            total += _now_after_slowdown(start, slowdown) - start
        return total / len(calls), waited / len(calls)

    def wall(self, calls: Sequence[Call], slowdown: float = 0.0) -> float:
        return self._wall_and_wait(calls, slowdown)[0]

    def _device(self, calls: Sequence[Call], wall: float, extra: float) -> tuple[float, bool]:
        """A spinning kernel holds the stream while the host queues the work, so launch gaps are left out."""
        total = 0.0
        gaps = False
        for span in self._spans(calls):
            self._before_span()
            self._spin((2 * min(wall * len(span), 5e-3) + 2e-4) * self.cycles_per_second)
            starts = self._mark()
            for call in span:
                call()
            if extra:
                self._spin(extra * len(span) * self.cycles_per_second)
            ends = self._mark()
            # The hold ended early if the host was slow, or if the operator itself waits for the device.
            gaps |= any(start.query() for start in starts)
            self._synchronize()
            total += self._between(starts, ends) - self.event_seconds
        return total / len(calls), gaps

    def sample(self, calls: Sequence[Call], slowdown: float = 0.0) -> dict[str, Any]:
        half = len(calls) // 2
        # The two passes get different batches where there are enough, or the second would find its rows in L2.
        for_wall, for_device = (calls[:half], calls[half:]) if half else (calls, calls)
        wall, waited = self._wall_and_wait(for_wall, slowdown)
        extra = slowdown * max(self._device(for_wall, wall, 0.0)[0], 0.0) if slowdown else 0.0
        seconds, gaps = self._device(for_device, wall, extra)
        # Events see only the current stream. Had it done all the work, the wait could not exceed the device time.
        latency = self._WAIT_LATENCY * len(self._spans(for_wall)) / len(for_wall)
        other_streams = waited > self._WAIT_FACTOR * seconds + latency
        return {"seconds": seconds, "wall": wall, "launch_gaps": gaps, "other_streams": other_streams}
