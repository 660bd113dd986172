"""Compares the placements of each task, as a report and as JSON."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bagbench.render.outline import BulletList, Grid, Heading, Part
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.suites.embeddings.placing.task import Placement
from bagbench.suites.embeddings.values import GREEDY_RULES
from bagbench.units import format_bytes, format_seconds, plural

_BAR_WIDTH = 30  # A choice, in characters.


class Ratio(NamedTuple):
    ratio: float
    low: float
    high: float


def _slowest(placement: Placement) -> float:
    return max(placement.device_seconds)


def _balance(placement: Placement) -> float:
    return min(placement.device_seconds) / _slowest(placement)


def _baseline(placements: Sequence[Placement]) -> Placement:
    """Return the best greedy placement, or else the first one."""
    greedy = [placement for placement in placements if placement.name in GREEDY_RULES]
    return min(greedy, key=_slowest, default=placements[0])


def ratio_of(placement: Placement, base: Placement) -> Ratio:
    """Each process gives a ratio of the slowest devices. The interval also covers how far their mean is off."""
    ratio = _slowest(placement) / _slowest(base)
    changes = [math.log(max(new) / max(old)) for new, old in zip(placement.seconds, base.seconds, strict=True)]
    error = statistics.stdev(changes) / math.sqrt(len(changes))
    width = float(half_width(error, len(changes) - 1, 0.0, ERROR_RATE))
    ends = math.log(ratio), statistics.fmean(changes)
    return Ratio(ratio, math.exp(min(ends) - width), math.exp(max(ends) + width))


def _conclusion(placements: Sequence[Placement]) -> str:
    best, *others = sorted(placements, key=_slowest)
    time = format_seconds(_slowest(best))
    if not others:
        return f"{best.name} takes {time}"
    close = [other.name for other in others if ratio_of(other, best).low <= 1]
    if close:
        return f"{best.name} is fastest, at {time}, but is within the noise of {', '.join(close)}"
    return f"{best.name} is fastest, at {time}, and beats every other"


def _comparison(placements: Sequence[Placement]) -> Grid:
    base = _baseline(placements)
    rows = []
    for placement in placements:
        ratio, low, high = ratio_of(placement, base)
        rows.append(
            [
                placement.name,
                format_seconds(_slowest(placement)),
                f"{ratio:.2f}x",
                "" if placement is base else f"{low:.2f}x to {high:.2f}x",
                f"{_balance(placement):.2f}",
                format_bytes(max(placement.device_bytes)),
            ]
        )
    figures = ["slowest", "ratio", "95% interval", "balance", "most memory"]
    return Grid(f"Against {base.name}", ["placement"], figures, rows)


def _devices(placements: Sequence[Placement]) -> Grid:
    """The bars show each device's time, or its memory if nothing was timed."""
    is_timed = bool(placements[0].seconds)
    all_loads = [placement.device_seconds if is_timed else placement.device_bytes for placement in placements]
    largest_load = max(map(max, all_loads))
    rows = []
    for placement, loads in zip(placements, all_loads, strict=True):
        device_bytes = placement.device_bytes
        for device, load in enumerate(loads):
            name = placement.name if device == 0 else ""
            row = [name, str(device), "█" * math.ceil(_BAR_WIDTH * load / largest_load)]
            if is_timed:
                row.append(format_seconds(load))
            row += [format_bytes(device_bytes[device]), str(placement.device_of.count(device))]
            rows.append(row)
    labels = ["placement", "device", "load"]
    if is_timed:
        return Grid("Each device's time", labels, ["time", "memory", "tables"], rows)
    return Grid("Each device's memory", labels, ["memory", "tables"], rows)


def _tables_by_device(placements: Sequence[Placement]) -> BulletList:
    items = []
    for placement in placements:
        numbers_on: list[list[int]] = [[] for _ in range(placement.task.devices)]
        for number, device in zip(placement.task.numbers, placement.device_of, strict=True):
            numbers_on[device].append(number)
        for device, numbers in enumerate(numbers_on):
            listed = ", ".join(map(str, sorted(numbers))) or "none"
            items.append(f"{placement.name}, device {device}: {listed}")
    return BulletList("Each device's tables, by their numbers in the trace", items)


def outline(by_task: Sequence[Sequence[Placement]], method: str) -> Iterator[Part]:
    for placements in by_task:
        task = placements[0].task
        title = f"{task.name}, {plural(len(task.tables), 'table')} on {plural(task.devices, 'device')}"
        if placements[0].seconds:
            yield Heading(f"{title}: {_conclusion(placements)}")
            yield _comparison(placements)
        else:
            yield Heading(title)
        yield _devices(placements)
        yield _tables_by_device(placements)
        yield ""
    yield method


def _entry(placement: Placement, others: Sequence[Placement]) -> dict[str, Any]:
    task = placement.task
    entry = {
        "task": task.name,
        "devices": task.devices,
        "placement": placement.name,
        "device_of": placement.device_of,
        "device_bytes": placement.device_bytes,
        "tables": list(task.numbers),
        "dims": [table.dim for table in task.tables],
    }
    if placement.seconds:
        base = _baseline(others)
        entry |= {
            "device_seconds": placement.device_seconds,
            "seconds": _slowest(placement),
            "balance": _balance(placement),
            "against": base.name,
            **ratio_of(placement, base)._asdict(),
        }
    return entry


def to_json(by_task: Sequence[Sequence[Placement]]) -> str:
    entries = [_entry(placement, placements) for placements in by_task for placement in placements]
    return json.dumps({"format": 1, "placements": entries}) + "\n"
