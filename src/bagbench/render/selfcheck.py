"""Reports what `selfcheck` found, and what to do about it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from bagbench.engine import host
from bagbench.judge.run_warnings import about_load, loads_of
from bagbench.model.run import Run
from bagbench.render.outline import BulletList, Grid, Heading, Part
from bagbench.render.run_report import describe_build
from bagbench.units import format_seconds, format_share

# The constants below are choices.
_RELIABLE = 0.8  # With five cases of each planted size, this share allows one miss.
_RESTLESS = 0.05  # Wander beyond the default threshold could pass for a change.
_CLOCK_TOLERANCE = 0.15  # The share by which the GPU's events and the profiler may differ.


@dataclass(frozen=True)
class Resolution:
    """How well one way of comparing tells planted slowdowns from no change."""

    same_build: Counter[str]  # The verdicts where nothing was planted.
    # Each planted size maps to the number of cases caught and the number compared.
    caught: dict[float, tuple[int, int]]

    @property
    def false_alarms(self) -> int:
        return self.same_build["slower"] + self.same_build["faster"]

    @property
    def smallest_caught(self) -> float | None:
        """Return the smallest size that, like every larger one, was caught reliably."""
        missed = [size for size, (hits, cases) in self.caught.items() if hits < _RELIABLE * cases]
        return min((size for size in self.caught if size > max(missed, default=0)), default=None)


@dataclass(frozen=True)
class ClockCheck:
    case_id: str
    events: float = math.nan
    profiler: float = math.nan
    problem: str = ""

    @property
    def agrees(self) -> bool:
        return abs(self.events - self.profiler) <= _CLOCK_TOLERANCE * self.profiler

    def __str__(self) -> str:
        times = self.problem or f"events {format_seconds(self.events)}, profiler {format_seconds(self.profiler)}"
        return f"{'agrees' if self.agrees else 'DISAGREES'}: {times} ({self.case_id})"


@dataclass(frozen=True)
class Findings:
    run: Run
    pairs: int
    wander: float
    paired: Resolution
    stored: Resolution
    clock: list[ClockCheck]
    failures: list[str]

    @property
    def is_sound(self) -> bool:
        return not self.failures and all(check.agrees for check in self.clock)


def _advice(findings: Findings) -> Iterator[str]:
    settings = findings.run.settings
    yield from about_load(loads_of(findings.run.outcomes.values()))
    if findings.wander > _RESTLESS:
        yield (
            f"The same case's time wanders by ±{findings.wander:.0%} between processes, as on a shared machine. "
            "Gate on `bagbench ab`, where that cancels."
        )
    if not settings["pin"]:
        yield "Workers are not pinned, so the two sides may run on unlike cores. On Linux, leave out --no-pin."
    if settings["allocator"] != "retain":
        yield "Page faults make large gradients noisy. With glibc, use --allocator retain."
    if findings.paired.false_alarms:
        yield "Even paired turns raised a false alarm. Use a higher --threshold on this machine."
    yield from host.noisy_settings()


def _smallest(resolution: Resolution) -> str:
    return format_share(resolution.smallest_caught) if resolution.smallest_caught else "none"


def _column(resolution: Resolution, planted_sizes: list[float]) -> list[str]:
    unplanted = resolution.same_build.total()
    cells = [f"{resolution.false_alarms} of {unplanted}", f"{resolution.same_build['same']} of {unplanted}"]
    for size in planted_sizes:
        hits, cases = resolution.caught[size]
        cells.append(f"{hits} of {cases}")
    return cells


def outline(findings: Findings) -> Iterator[Part]:
    paired = findings.paired
    stored = findings.stored
    yield Heading(f"Smallest slowdown reliably caught: {_smallest(paired)} paired, {_smallest(stored)} in stored runs")
    yield describe_build(findings.run)
    sizes = list(paired.caught)
    labels = ["false alarms", "shown to be the same", *(f"planted {format_share(size)} caught" for size in sizes)]
    rows = list(zip(labels, _column(paired, sizes), _column(stored, sizes), strict=True))
    yield Grid("The build against itself", [""], ["paired (ab)", "stored (compare)"], rows)
    yield ""
    yield f"Paired: {findings.pairs} pairs of processes; `ab` takes more where a case needs them."
    yield "Stored: the first half of one side's processes against the second half of the other's."
    yield f"Reliably: {_RELIABLE:.0%} of cases, with the threshold at 5% or half the slowdown, whichever is less."
    sections = {
        "GPU clock against the profiler's kernel times": list(map(str, findings.clock)),
        "Failed": findings.failures,
        "Advice": list(_advice(findings)),
    }
    yield from (BulletList(title, items) for title, items in sections.items() if items)
