"""Settings say how to measure, and what."""

from dataclasses import dataclass
from typing import Any

METHOD_VERSION = 1  # Raise it whenever the same build on the same machine would get different times.
ALLOCATORS = ("retain", "steady", "system")
# The default budgets of the two searches, in seconds.
CHECK_BUDGET = 30.0
HUNT_BUDGET = 300.0


@dataclass(frozen=True)
class Settings:
    processes: int = 12  # The number of fresh workers that sample each case.
    max_time: float = 0.096  # Each case is timed for this many seconds, over all processes.
    min_rounds: int = 36  # Each case gets at least this many samples over all processes, whatever max_time is.
    min_time: float = 0.001  # One sample lasts about this many seconds.
    timeout: float = 60.0  # A kernel counts as hung after this many seconds without an answer. Large cases get more.
    allocator: str = "retain"
    pin: bool = True
    limit: bool = False  # Each case's limit is measured too.

    @classmethod
    def choose(cls, sweep_processes: int | None, **chosen: Any) -> "Settings":
        """A setting that is None takes its default.

        Times and rounds default to the same for each process, however many.
        """
        given = {name: value for name, value in chosen.items() if value is not None}
        processes = given.pop("processes", sweep_processes or cls.processes)
        scale = processes / cls.processes
        return cls(
            processes, **{"max_time": cls.max_time * scale, "min_rounds": round(cls.min_rounds * scale), **given}
        )


# The command line and the pytest plugin offer the same options.
HELP = {
    "sweep": "The name of a sweep in configs/, or the path of a TOML file.",
    "device": "Only cases on this device, which must then be present. May be repeated.",
    "flush_l2": "Flush the GPU's L2 cache before each call.",
    "shard": "Only part I of N of the selected cases, with I from 1. `bagbench merge` joins the parts.",
    "reference": "Measure each case in alternation with this fixed build, so that stored runs compare closely. "
    "Each case gets as many processes as its ratio needs, unless you give --processes. "
    "Give it twice on the night that you change it.",
    "reference_index_url": "The package index for a reference that is given as a version.",
    "limit": "Also measure each case's limit: the least time that this machine needs to move its data. "
    "On the CPU this needs a C compiler.",
    "by": "Set the values of this axis side by side, with their ratios.",
    "all": "Show every case, and not only the summary.",
    "out": "Store the run in this file, not under results/.",
    "processes": f"Fresh worker processes that sample each case (default: the sweep's, else {Settings.processes}).",
    "allocator": "retain (default): glibc keeps freed memory, so no page faults are timed. steady (default for a "
    "model's step): time those of blocks from 32 MiB, which every untuned program pays. system: leave glibc be.",
    "no_pin": "Do not pin workers to cores.",
    "timeout": f"Seconds before a kernel counts as hung (default {Settings.timeout:.0f}; large cases get more).",
}
