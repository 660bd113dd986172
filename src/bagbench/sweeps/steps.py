"""Reads what a sweep says of a model: `step_seconds`, and the keys of a block that are no axes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bagbench.errors import errors_at
from bagbench.model import values
from bagbench.model.case import Case
from bagbench.model.step import ModelStep, Use
from bagbench.sweeps.toml import TomlFile
from bagbench.sweeps.where import read_typed
from bagbench.sweeps.words import Typed, Words

TABLE_KEYS = ("name", "calls_per_step", "tied", "unexpressed")
# The bounds are choices, which keep every product and share finite.
_SHORTEST_STEP = 1e-9
_LARGEST = 1e9


class TableBlock(NamedTuple):
    number: int
    keys: dict[str, Any]  # The TABLE_KEYS that the block has, as they were written.
    cases: Iterable[Case]  # The model's own case in each phase.


def _number(raw: object, least: float, expected: str) -> float:
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not least <= raw <= _LARGEST:
        raise values.wrong(raw, expected)
    return float(raw)


def _seconds(raw: object) -> float:
    return _number(raw, _SHORTEST_STEP, "a time in seconds above zero. Write one without quotes, such as 0.044")


def _calls(raw: object) -> float:
    return _number(raw, 0, "one number of calls, from 0. Write one without quotes, such as 2 or 0.5")


def _texts(raw: object) -> tuple[str, ...]:
    items = raw if isinstance(raw, list) else [raw]
    if not items or not all(isinstance(item, str) and item.strip() and item.isprintable() for item in items):
        raise values.wrong(raw, 'one line of text, or a list of them. Write one in quotes, such as "items"')
    return tuple(dict.fromkeys(map(str, items)))


def _uses(file: TomlFile | Words, block: TableBlock) -> Iterator[Use]:
    """A list of names stands for equal tables, each with these calls."""

    def read(key: str, reader: Callable[[object], Any], default: Any) -> Any:
        if key not in block.keys:
            return default
        raw = block.keys[key]
        is_one_word = isinstance(raw, list) and len(raw) == 1 and isinstance(raw[0], Typed)
        with errors_at(lambda: file.place("sweep", block.number, key)):
            return read_typed(reader, str(raw[0])) if is_one_word and reader is not _texts else reader(raw)

    calls = read("calls_per_step", _calls, 1.0)
    is_tied = read("tied", values.boolean, False)
    unexpressed = read("unexpressed", _texts, ())
    valid_cases = [case for case in block.cases if case.benchmark.why_invalid(case) is None]
    ids = {str(case.get("phase", "forward")): case.id for case in valid_cases}
    for name in read("name", _texts, [f"block {block.number + 1}"]):
        yield Use(name, calls, ids, is_tied, unexpressed)


def read_step(file: TomlFile | Words, blocks: Sequence[TableBlock]) -> ModelStep | None:
    """The blocks with one of TABLE_KEYS are the model's. If none has any, `step_seconds` makes them all its tables."""
    seconds = None
    if "step_seconds" in file.content:
        with errors_at(f"{file.title}: step_seconds"):
            seconds = _seconds(file.content["step_seconds"])
    marked = [block for block in blocks if block.keys]
    if not marked and seconds is None:
        return None
    return ModelStep(seconds, tuple(use for block in marked or blocks for use in _uses(file, block)))
