"""Reads a user's own placement, such as a learned placer's or TorchRec's."""

from pathlib import Path

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.json_text import parse_json
from bagbench.suites.embeddings.traces.tasks import LARGEST_FILE

_FORM = "Write each table's device in the task's order, as in [0, 1, 1] or {\"device_of\": [0, 1, 1]}."


def read_placement(path: Path, task: str | None, tables: int, devices: int) -> list[int]:
    """A file of several records, as `place --json` writes, must hold exactly one for this task and these devices."""
    found = parse_json(path, read_text(path, LARGEST_FILE), _FORM)
    found = found.get("placements", [found]) if isinstance(found, dict) else found
    if isinstance(found, list) and found and all(isinstance(record, dict) for record in found):
        fitting = [
            own for own in found if own.get("devices", devices) == devices and task in (None, own.get("task", task))
        ]
        if len(fitting) != 1:
            raise InputError(
                f"{path}: has {len(fitting)} placements for {task or 'a layer'} on {devices} devices. Keep one."
            )
        found = fitting[0].get("device_of")
    if not isinstance(found, list):
        raise InputError(f"{path}: is not a placement. {_FORM}")
    if len(found) != tables:
        raise InputError(f"{path}: places {len(found):,} tables, but {task or 'the layer'} has {tables:,}. {_FORM}")
    # An array from numpy may have been written with 1.0 for 1.
    numbers = {spelling: device for device in range(devices) for spelling in (str(device), f"{device}.0")}
    if wrong := [own for own in map(str, found) if own not in numbers]:
        raise InputError(
            f"{path}: names the device {wrong[0][:40]}. Number the {devices} devices from 0 to {devices - 1}."
        )
    return [numbers[str(own)] for own in found]
