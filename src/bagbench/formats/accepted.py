"""Reads the file of known changes, which no longer fail the gate."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bagbench.errors import InputError, errors_at, suggest
from bagbench.judge.acceptance import Acceptance
from bagbench.judge.versions import release_of
from bagbench.model import values
from bagbench.model.metric import METRICS, Unit
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.selection import where_matcher
from bagbench.sweeps.toml import TomlFile
from bagbench.units import read_bytes, read_share


def _text(raw: object) -> str:
    if not isinstance(raw, str) or not raw.strip():
        raise InputError(f"{values.show(raw)} is not text. Write some, in quotes.")
    return raw.strip()


def _build(raw: object) -> str:
    if not release_of(_text(raw)):
        raise InputError(f'{values.show(raw)} is not a torch version. Write one like "2.15.0.dev20261203".')
    return _text(raw)


def _is_size(raw: object) -> bool:
    return isinstance(raw, str) and raw.strip().lower().endswith("b")


def _largest_rise(raw: Any) -> float:
    return read_bytes(raw) if _is_size(raw) else read_share(raw)


_READERS: dict[str, Callable[[Any], Any]] = {
    "cases": lambda raw: keyword_matcher(_text(raw)),
    "where": lambda raw: where_matcher(_text(raw)),
    "reason": _text,
    "up_to": _largest_rise,
    "build": _build,
    "failing": values.boolean,
    "metric": values.one_of(*METRICS),
}


def _read_fields(file: TomlFile, index: int, block: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for key, raw in block.items():
        with errors_at(partial(file.place, "accept", index, key)):
            if key not in _READERS:
                raise InputError(f"no such key. {suggest(key, _READERS)}")
            fields[key] = _READERS[key](raw)
    return fields


def _acceptance(file: TomlFile, index: int, block: dict[str, Any]) -> Acceptance:
    fields = _read_fields(file, index, block)
    place = file.place("accept", index)
    if "cases" not in fields and "where" not in fields:
        raise InputError(f'{place}: has no cases. Add where = "phase=backward device=cuda", or cases = "backward".')
    if "reason" not in fields:
        raise InputError(f'{place}: has no reason. Add reason = "why this is acceptable".')
    if "metric" in fields and "failing" in fields:
        raise InputError(f"{place}: has both metric and failing. Give each its own [[accept]] entry.")
    if "up_to" not in fields and not fields.get("failing"):
        raise InputError(f'{place}: accepts nothing. Add the largest slowdown, as up_to = "20%", or failing = true.')
    if _is_size(block.get("up_to")):
        if "metric" not in fields or METRICS[fields["metric"]].unit is not Unit.BYTES:
            raise InputError(
                f"{file.place('accept', index, 'up_to')}: a size cannot bound a time. "
                'Write a share, such as "20%", or set metric = "peak_memory".'
            )
        fields["up_to_bytes"] = fields.pop("up_to")
    return Acceptance(place, **fields)


def read_accepted(path: Path) -> list[Acceptance]:
    file = TomlFile(path)
    blocks = file.content.get("accept", [])
    is_list_of_tables = isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)
    if file.content.keys() - {"accept"} or not is_list_of_tables:
        raise InputError(f"{path}: each entry must begin with [[accept]], in double brackets.")
    return [_acceptance(file, index, block) for index, block in enumerate(blocks)]
