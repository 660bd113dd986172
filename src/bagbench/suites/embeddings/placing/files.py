"""Reads a user's own placement, such as a learned placer's or TorchRec's."""

from pathlib import Path
from typing import Any

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.json_text import parse_json
from bagbench.suites.embeddings.traces.tasks import LARGEST_FILE

_FORM = "Write each table's device in the task's order, as in [0, 1, 1] or {\"device_of\": [0, 1, 1]}."


def _devices_in_records(path: Path, records: list[dict[str, Any]], task: str | None, devices: int) -> object:
    """A file of several records, as `place --json` writes, must hold exactly one for this task and these devices."""
    fitting = [record for record in records if record.get("devices", devices) == devices]
    if task is not None:
        fitting = [record for record in fitting if record.get("task", task) == task]
    if len(fitting) != 1:
        fix = "Keep one." if fitting else "Add one."
        raise InputError(f"{path}: has {len(fitting)} placements for {task or 'a layer'} on {devices} devices. {fix}")
    return fitting[0].get("device_of")


def read_placement(path: Path, task: str | None, tables: int, devices: int) -> list[int]:
    """Return each table's device. The file holds a list of devices, one record with such a list, or several records."""
    entries = parse_json(path, read_text(path, LARGEST_FILE), _FORM)
    if isinstance(entries, dict):
        entries = entries.get("placements", [entries])
    if isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries):
        entries = _devices_in_records(path, entries, task, devices)
    if not isinstance(entries, list):
        raise InputError(f"{path}: is not a placement. {_FORM}")
    if len(entries) != tables:
        raise InputError(f"{path}: places {len(entries):,} tables, but {task or 'the layer'} has {tables:,}. {_FORM}")

    # An array from numpy may have been written with 1.0 for 1.
    by_spelling = {spelling: device for device in range(devices) for spelling in (str(device), f"{device}.0")}
    device_of = []
    for spelling in map(str, entries):
        if spelling not in by_spelling:
            raise InputError(
                f"{path}: names the device {spelling[:40]}. Number the {devices} devices from 0 to {devices - 1}."
            )
        device_of.append(by_spelling[spelling])
    return device_of
