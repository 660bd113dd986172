"""A rule gives each table a device. The greedy ones are AutoShard's (Zha et al., KDD 2022).

A table's position is its index in the list of tables, and `device_of` has the device for each position. `cap` is the
most bytes that one device may hold. `values.py` names the rules.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# Both constants are choices.
_LEAST_GAIN = 1e-3  # A smaller share of the busiest device's cost is far below what can be measured.
_DOUBT = 0.1  # Among others in a layer, a table costs about this much more or less than alone.

_NO_PARTNER = -1


class TableToPlace(NamedTuple):
    size: int  # In bytes.
    dim: int
    pooling_factor: float
    seconds: float = 0.0  # Only the rule `measured` needs a table's time.


class NoRoom(Exception):
    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position  # The table that fits on no device.


class _TableMove(NamedTuple):
    """A table leaves the busiest device for `device`, and a partner from there may take its place."""

    slower_seconds: float  # The time of the slower of the two devices afterwards. The best move sorts first.
    position: int
    partner: int
    device: int


def positions_on(device: int, device_of: Sequence[int]) -> list[int]:
    return [position for position in range(len(device_of)) if device_of[position] == device]


def loads(values: Sequence[float], device_of: Sequence[int], devices: int) -> list[float]:
    """Add up the values of each device's tables."""
    return [sum(values[position] for position in positions_on(device, device_of)) for device in range(devices)]


def _devices_with_room(sizes: Sequence[float], table: TableToPlace, position: int, cap: float) -> list[int]:
    devices = [device for device, size in enumerate(sizes) if size + table.size <= cap]
    if not devices:
        raise NoRoom(position)
    return devices


def _greedy(tables: Sequence[TableToPlace], costs: Sequence[float], devices: int, cap: float) -> list[int]:
    """Give each table, the dearest first, to the device that has the least cost so far."""
    device_of = [0] * len(tables)
    spent = [0.0] * devices
    sizes = [0] * devices
    by_cost = sorted(range(len(tables)), key=lambda position: (costs[position], tables[position].size))
    for position in reversed(by_cost):
        candidates = _devices_with_room(sizes, tables[position], position, cap)
        device = min(candidates, key=lambda candidate: (spent[candidate], sizes[candidate]))
        device_of[position] = device
        spent[device] += costs[position]
        sizes[device] += tables[position].size
    return device_of


def _in_order(
    tables: Sequence[TableToPlace], devices: int, cap: float, random: np.random.RandomState | None
) -> list[int]:
    """Give each table to a random device with room, or without `random` to the next one in turn."""
    device_of = []
    sizes = [0] * devices
    for position, table in enumerate(tables):
        candidates = _devices_with_room(sizes, table, position, cap)
        if random:
            device = candidates[random.randint(len(candidates))]
        else:
            device = min(candidates, key=lambda candidate: (candidate - position) % devices)
        device_of.append(device)
        sizes[device] += table.size
    return device_of


def _partners(
    tables: Sequence[TableToPlace], device_of: Sequence[int], devices: int, busiest: int
) -> Iterator[tuple[int, int, TableToPlace]]:
    """Yield each other device with the position of each of its tables. A plain move is a swap with an empty table."""
    for device in range(devices):
        if device != busiest:
            yield device, _NO_PARTNER, TableToPlace(size=0, dim=0, pooling_factor=0)
            for position in positions_on(device, device_of):
                yield device, position, tables[position]


def _best_move(
    tables: Sequence[TableToPlace], device_of: Sequence[int], devices: int, cap: float, doubt: float
) -> _TableMove | None:
    """Return the move or swap that helps the busiest device most, if any helps."""
    spent = loads([table.seconds for table in tables], device_of, devices)
    sizes = loads([table.size for table in tables], device_of, devices)
    busiest = int(np.argmax(spent))
    leaving = positions_on(busiest, device_of)
    moves = []
    for device, partner, partner_table in _partners(tables, device_of, devices, busiest):
        for position in leaving:
            table = tables[position]
            moved_bytes = table.size - partner_table.size
            if max(sizes[device] + moved_bytes, sizes[busiest] - moved_bytes) > cap:
                continue
            moved_seconds = table.seconds - partner_table.seconds
            slower_seconds = max(spent[busiest] - moved_seconds, spent[device] + moved_seconds)
            risk = doubt * (table.seconds + partner_table.seconds)
            moves.append(_TableMove(slower_seconds + risk, position, partner, device))
    best = min(moves, default=None)
    if best is None or best.slower_seconds >= spent[busiest] * (1 - _LEAST_GAIN):
        return None
    return best


def _balanced(
    tables: Sequence[TableToPlace], start: Sequence[int], devices: int, cap: float, doubt: float = 0
) -> list[int]:
    """Relieve the busiest device until no move helps.

    The cost of a table that moves may be off by the share `doubt`, which favours moving cheap ones.
    """
    device_of = list(start)
    while move := _best_move(tables, device_of, devices, cap, doubt):
        if move.partner != _NO_PARTNER:
            device_of[move.partner] = device_of[move.position]
        device_of[move.position] = move.device
    return device_of


def _by_measured_times(tables: Sequence[TableToPlace], devices: int, cap: float) -> list[int]:
    try:
        start = _greedy(tables, [table.seconds for table in tables], devices, cap)
    except NoRoom:
        start = _greedy(tables, [table.size for table in tables], devices, cap)
    return _balanced(tables, start, devices, cap)


def place(rule: str, tables: Sequence[TableToPlace], devices: int, cap: float = math.inf, seed: int = 0) -> list[int]:
    """Return each table's device, or raise NoRoom."""
    if rule == "round_robin":
        return _in_order(tables, devices, cap, random=None)
    if rule == "random":
        return _in_order(tables, devices, cap, np.random.RandomState(seed))
    if rule == "measured":
        return _by_measured_times(tables, devices, cap)
    costs_by_rule: dict[str, Sequence[float]] = {
        "dim_greedy": [table.dim for table in tables],
        "size_greedy": [table.size for table in tables],
        "lookup_greedy": [table.dim * table.pooling_factor for table in tables],
    }
    return _greedy(tables, costs_by_rule[rule], devices, cap)


def corrected(
    tables: Sequence[TableToPlace], device_of: Sequence[int], seconds: Sequence[float], cap: float
) -> list[int]:
    """Balance a placement again, now that each device's whole layer has taken these `seconds`."""
    expected = loads([table.seconds for table in tables], device_of, len(seconds))
    scaled = [
        table._replace(seconds=table.seconds * seconds[device] / expected[device]) if table.seconds else table
        for table, device in zip(tables, device_of, strict=True)
    ]
    return _balanced(scaled, device_of, len(seconds), cap, _DOUBT)
