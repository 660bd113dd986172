"""Compares the placements of each task, as a report and as JSON."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bagbench.render.outline import BulletList, Grid, Heading, Part
from bagbench.stats.intervals import ERROR_RATE, half_width
from bagbench.suites.embeddings.placing.rules import GREEDY
from bagbench.suites.embeddings.placing.task import Placement
from bagbench.units import format_bytes, format_seconds, plural

_BAR_WIDTH = 30


class Ratio(NamedTuple):
    ratio: float
    low: float
    high: float


def _slowest(placement: Placement) -> float:
    return max(placement.device_seconds)


def _baseline(placements: Sequence[Placement]) -> Placement:
    return min([own for own in placements if own.name in GREEDY] or placements[:1], key=_slowest)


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
    close = [own.name for own in others if ratio_of(own, best).low <= 1]
    start = (
        f"{best.name} is fastest, at {format_seconds(_slowest(best))}"
        if others
        else f"{best.name} takes {format_seconds(_slowest(best))}"
    )
    return start + (
        f", but is within the noise of {', '.join(close)}" if close else ", and beats every other" * bool(others)
    )


def _comparison(placements: Sequence[Placement]) -> Grid:
    base = _baseline(placements)
    rows = []
    for own in placements:
        found = ratio_of(own, base)
        seconds = own.device_seconds
        interval = "" if own is base else f"{found.low:.2f}x to {found.high:.2f}x"
        figures = format_seconds(max(seconds)), f"{found.ratio:.2f}x", interval, f"{min(seconds) / max(seconds):.2f}"
        rows.append([own.name, *figures, format_bytes(max(own.device_bytes))])
    return Grid(
        f"Against {base.name}", ["placement"], ["slowest", "ratio", "95% interval", "balance", "most memory"], rows
    )


def _devices(placements: Sequence[Placement]) -> Grid:
    is_timed = bool(placements[0].seconds)
    loads = [own.device_seconds if is_timed else own.device_bytes for own in placements]
    rows = [
        [
            own.name * (device == 0),
            str(device),
            "█" * math.ceil(_BAR_WIDTH * load / max(map(max, loads))),
            *[format_seconds(load)] * is_timed,
            format_bytes(own.device_bytes[device]),
            str(own.device_of.count(device)),
        ]
        for own, its_loads in zip(placements, loads, strict=True)
        for device, load in enumerate(its_loads)
    ]
    title = f"Each device's {'time' if is_timed else 'memory'}"
    return Grid(title, ["placement", "device", "load"], [*["time"] * is_timed, "memory", "tables"], rows)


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


def outline(by_task: Sequence[Sequence[Placement]], how: str) -> Iterator[Part]:
    for placements in by_task:
        task = placements[0].task
        title = f"{task.name}, {plural(len(task.tables), 'table')} on {plural(task.devices, 'device')}"
        if placements[0].seconds:
            yield from (Heading(f"{title}: {_conclusion(placements)}"), _comparison(placements))
        else:
            yield Heading(title)
        yield from (_devices(placements), _tables_by_device(placements), "")
    yield how


def _entry(placement: Placement, others: Sequence[Placement]) -> dict[str, Any]:
    task = placement.task
    entry = {"task": task.name, "devices": task.devices, "placement": placement.name, "device_of": placement.device_of}
    entry["device_bytes"] = placement.device_bytes
    entry["tables"] = list(task.numbers)
    entry["dims"] = [table.dim for table in task.tables]
    if placement.seconds:
        seconds = placement.device_seconds
        base = _baseline(others)
        entry |= {"device_seconds": seconds, "seconds": max(seconds), "balance": min(seconds) / max(seconds)}
        entry |= {"against": base.name, **ratio_of(placement, base)._asdict()}
    return entry


def to_json(by_task: Sequence[Sequence[Placement]]) -> str:
    return json.dumps({"format": 1, "placements": [_entry(own, task) for task in by_task for own in task]}) + "\n"
