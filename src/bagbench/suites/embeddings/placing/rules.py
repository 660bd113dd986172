"""A rule gives each table a device. The greedy ones are AutoShard's (Zha et al., KDD 2022)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

GREEDY = ("dim_greedy", "size_greedy", "lookup_greedy")
RULES = ("round_robin", "random", *GREEDY, "measured")
_LEAST_GAIN = 1e-3  # A smaller share of the busiest device's cost is far below what can be measured.
_DOUBT = 0.1  # Among others in a layer, a table costs about this much more or less than alone.


class TableToPlace(NamedTuple):
    size: int  # It is in bytes.
    dim: int
    pooling_factor: float
    seconds: float = 0.0  # Only the rule `measured` needs this.


class NoRoom(Exception):
    """The table at this position fits on no device."""


def loads(values: Sequence[float], device_of: Sequence[int], devices: int) -> list[float]:
    return [sum(own for own, at in zip(values, device_of, strict=True) if at == device) for device in range(devices)]


def _with_room(sizes: Sequence[float], table: TableToPlace, place: int, cap: float) -> list[int]:
    if not (found := [device for device, size in enumerate(sizes) if size + table.size <= cap]):
        raise NoRoom(place)
    return found


def _greedy(tables: Sequence[TableToPlace], costs: Sequence[float], devices: int, cap: float) -> list[int]:
    device_of = [0] * len(tables)
    spent = [0.0] * devices
    sizes = [0] * devices
    for place in sorted(range(len(tables)), key=lambda own: (costs[own], tables[own].size, own), reverse=True):
        device = min(_with_room(sizes, tables[place], place, cap), key=lambda own: (spent[own], sizes[own]))
        device_of[place] = device
        spent[device] += costs[place]
        sizes[device] += tables[place].size
    return device_of


def _in_order(
    tables: Sequence[TableToPlace], devices: int, cap: float, random: np.random.RandomState | None
) -> list[int]:
    device_of = []
    sizes = [0] * devices
    for place, table in enumerate(tables):
        free = _with_room(sizes, table, place, cap)
        device_of.append(
            free[random.randint(len(free))] if random else min(free, key=lambda own: (own - place) % devices)
        )
        sizes[device_of[-1]] += table.size
    return device_of


def _relieve_busiest(
    tables: Sequence[TableToPlace], device_of: list[int], devices: int, cap: float, doubt: float = 0
) -> bool:
    """Make the move or swap that helps the busiest device most, and tell whether there was one.

    The cost of a table that moves may be off by the share `doubt`, which favours moving cheap ones.
    """
    spent = loads([table.seconds for table in tables], device_of, devices)
    sizes = loads([table.size for table in tables], device_of, devices)
    busiest = int(np.argmax(spent))
    leaving = [place for place, device in enumerate(device_of) if device == busiest]
    coming = [(place, device, tables[place]) for place, device in enumerate(device_of) if device != busiest]
    coming += [(-1, device, TableToPlace(0, 0, 0)) for device in range(devices) if device != busiest]
    options = []
    for place, (other, device, table) in itertools.product(leaving, coming):
        seconds = tables[place].seconds - table.seconds
        size = tables[place].size - table.size
        if max(sizes[device] + size, sizes[busiest] - size) <= cap:
            risk = doubt * (tables[place].seconds + table.seconds)
            options.append((max(spent[busiest] - seconds, spent[device] + seconds) + risk, place, other, device))
    if not options or min(options)[0] >= spent[busiest] * (1 - _LEAST_GAIN):
        return False
    _, place, other, device = min(options)
    device_of[place] = device
    if other >= 0:
        device_of[other] = busiest
    return True


def place(
    rule: str, tables: Sequence[TableToPlace], devices: int, cap: float = float("inf"), seed: int = 0
) -> list[int]:
    """Return each table's device. No device gets more than `cap` bytes."""
    if rule in ("round_robin", "random"):
        return _in_order(tables, devices, cap, np.random.RandomState(seed) if rule == "random" else None)
    costs: dict[str, Sequence[float]] = {
        "dim_greedy": [table.dim for table in tables],
        "size_greedy": [table.size for table in tables],
        "lookup_greedy": [table.dim * table.pooling_factor for table in tables],
        "measured": [table.seconds for table in tables],
    }
    try:
        device_of = _greedy(tables, costs[rule], devices, cap)
    except NoRoom:
        if rule != "measured":
            raise
        device_of = _greedy(tables, costs["size_greedy"], devices, cap)
    while rule == "measured" and _relieve_busiest(tables, device_of, devices, cap):
        pass
    return device_of


def corrected(
    tables: Sequence[TableToPlace], device_of: Sequence[int], seconds: Sequence[float], cap: float
) -> list[int]:
    """Balance a placement again, now that each device's whole layer has taken these `seconds`."""
    expected = loads([table.seconds for table in tables], device_of, len(seconds))
    better = list(device_of)
    scaled = [
        table._replace(seconds=table.seconds * seconds[at] / expected[at]) if table.seconds else table
        for table, at in zip(tables, device_of, strict=True)
    ]
    while _relieve_busiest(scaled, better, len(seconds), cap, _DOUBT):
        pass
    return better
