"""Writes the captured blocks as a sweep file that a person can read and edit."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bagbench.files import replacing, write_text
from bagbench.suites.embeddings.capture.blocks import Block
from bagbench.suites.embeddings.capture.journal import Sample
from bagbench.suites.embeddings.traces.saving import ListsOfTensors
from bagbench.units import plural

_COMMENT_WIDTH = 116  # A choice, which keeps a line within 120 columns.


def _printable(text: str) -> str:
    """A module's name is the user's text, and must not end a comment or a string."""
    return "".join(character if character.isprintable() else " " for character in text)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), _COMMENT_WIDTH)]


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{list(value)}]"
    if isinstance(value, list) and len(value) == 1:
        return _value(value[0])
    if type(value) is int and value >= 10_000:
        return f"{value:_}"
    return json.dumps(value, ensure_ascii=False)


def _write_trace(path: Path, sample: Sample) -> None:
    offsets = np.array([0, sample.ids.size]) if sample.offsets is None else sample.offsets
    with replacing(path) as scratch, ListsOfTensors(scratch) as file:
        file.append("lS_indices", sample.ids.ravel()[: offsets[-1]].astype(np.int64))
        file.append("lS_offsets", offsets.astype(np.int64))


def _lines(block: Block, all_calls: int) -> Iterator[str]:
    share = f"{plural(block.calls, 'call')}, {100 * block.calls / all_calls:.3g}% of all"
    heading = f"{block.table}: {share}."
    yield ""
    yield from _comment(" ".join([heading, *block.remarks]))
    yield "[[sweep]]"
    for name, value in {**block.keys, "name": _printable(block.table), **block.axes}.items():
        line = f"{name} = {_value(value)}"
        if name == "batches":
            line += "  # So many were seen. More would find colder caches."
        yield line


def write_sweep(
    path: Path, blocks: list[Block], unexpressed: list[str], all_calls: int, step_seconds: float | None
) -> None:
    for number, block in enumerate(blocks, 1):
        if block.sample:
            block.axes["trace"] = f"{path.stem}-traces/{number}.pt"
            _write_trace(path.parent / block.axes["trace"], block.sample)
    holds = "Its traces hold the model's own ids." if blocks[0].sample else "It holds no ids and no weights."
    lines = _comment(f"`bagbench capture` wrote this sweep from {plural(all_calls, 'call')}. {holds}")
    for text in unexpressed:
        lines += _comment(text)
    if step_seconds:
        lines.append(f"step_seconds = {step_seconds:.4g}")
    for block in blocks:
        lines += _lines(block, all_calls)
    write_text(path, "\n".join(lines) + "\n")
