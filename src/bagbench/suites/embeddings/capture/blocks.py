"""Folds the calls that were seen into a few typical cases for each table."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bagbench.errors import InputError
from bagbench.model.case import Case
from bagbench.model.suite import built_in
from bagbench.suites.embeddings.capture.fitting import distinct_batches, fit_ids, fit_lengths
from bagbench.suites.embeddings.capture.journal import Calls, Sample, Seen, Tally, Update
from bagbench.suites.embeddings.inputs.lookup import batch_count

_MOST_SIZES = 3  # One table's calls fold into at most this many cases.
_ALIKE = math.log(1.5)  # Sizes within this factor of each other fold into one case anyway.


@dataclass
class Block:
    """A block of the sweep. `axes` lacks those at their defaults, and its `phase` is a list."""

    tables: list[str]
    calls: int
    axes: dict[str, Any]
    remarks: list[str]
    sample: Sample | None  # If there is one, the block replays it from a trace.


def _distance(first: Calls, second: Calls) -> float:
    return max(abs(math.log(first.tally[n] / first.tally.calls * second.tally.calls / second.tally[n])) for n in (1, 2))


def _fold(sizes: list[Calls]) -> list[Calls]:
    """Join the nearest two again and again. As in Ward's method, rare sizes are joined first."""

    def cost(pair: tuple[Calls, Calls]) -> float:
        counts = [own.tally.calls for own in pair]
        distance = _distance(*pair)
        return -1 / (1 + distance) if distance < _ALIKE else distance**2 * math.prod(counts) / sum(counts)

    while len(sizes) > 1:
        pair = min(itertools.combinations(sizes, 2), key=cost)
        if len(sizes) <= _MOST_SIZES and cost(pair) > 0:
            break
        rare, usual = sorted(pair, key=lambda own: own.tally.calls)
        tally = Tally(*map(sum, zip(rare.tally, usual.tally, strict=True)))
        joined = Calls(tally, rare.samples + usual.samples, usual.grad_layout or rare.grad_layout)
        sizes = [*(own for own in sizes if own is not rare and own is not usual), joined]
    return sorted(sizes, key=lambda own: own.tally.lookups / own.tally.calls)


def _imitation(axes: dict[str, Any], calls: Calls, samples: list[Sample]) -> dict[str, Any]:
    count, lookups, bags = calls.tally
    found = fit_ids(samples, axes["rows"], axes["padding_idx"])
    if axes["op"] == "embedding_bag":
        found |= fit_lengths(samples, round(bags / count), lookups / count)
    # More batches than the script made would find colder caches than it did.
    seen = 1 if len(distinct_batches(samples)) == 1 < len(samples) else count
    return found | ({"batches": seen} if seen < batch_count(Case(axes | found)) else {})


def _training(calls: Calls, update: Update | None, axes: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    if calls.grad_layout is None:
        return {"phase": ["forward"]}, []
    found: dict[str, Any] = {"phase": ["forward", "backward"], "grad_layout": calls.grad_layout}
    if axes.get("frozen"):
        return found, []
    if update is None:
        return found, ["No optimizer was seen to update it, so there is no step."]
    if update.axis_value is None:
        return found, [f"A sweep cannot express its optimizer, {update.optimizer}, so there is no step."]
    found |= {"phase": ["forward", "backward", "step"], "optimizer": update.axis_value}
    lacking = f"A sweep cannot express {update.optimizer}'s {update.differences}, so the step lacks that."
    return found, [lacking] * bool(update.differences)


def _block(table: str, axes: dict[str, Any], calls: Calls, update: Update | None, replays: bool) -> Block:
    """Raise InputError if no case can stand for the calls."""
    benchmark = built_in()[axes["op"]]
    lookups = calls.tally.lookups / calls.tally.calls
    training, remarks = _training(calls, update, axes)
    if (norm_type := axes.pop("norm_type")) != 2:
        remarks.append(f"A sweep cannot express norm_type = {norm_type}, so the norm is the Euclidean one.")
    for name in axes.keys() - {"op"}:
        try:
            axes[name] = benchmark.axes[name].read(axes[name])
        except InputError as error:
            raise InputError(f"a sweep cannot express its {name}. {error}") from None
    samples = sorted(calls.samples, key=lambda sample: abs(sample.ids.size - lookups))
    sizes = [sample.ids.size for sample in samples]
    if max(sizes) > 1.1 * min(sizes):
        remarks.append(f"It stands for calls of about {min(sizes):,} to {max(sizes):,} ids.")
    if axes["op"] == "embedding" and samples[0].ids.ndim != 1:
        axes["ids_shape"] = samples[0].ids.shape
    elif axes["op"] == "embedding" and not replays:
        axes["lookups"] = round(lookups)
    if not replays:
        axes |= _imitation(axes, calls, samples[:4])
    phases = training.pop("phase")
    axes = axes | training
    reasons = {phase: benchmark.why_invalid(Case({**axes, "phase": phase})) for phase in phases}
    if reasons["forward"]:
        raise InputError(f"{reasons['forward']}.")
    remarks += [f"There is no {phase}: {reason}." for phase, reason in reasons.items() if reason]
    axes["phase"] = [phase for phase in phases if not reasons[phase]]
    shown = {
        name: axes[name]
        for name, axis in benchmark.axes.items()
        if name in axes and (axis.always_in_id or axes[name] != axis.default)
    }
    return Block([table], calls.tally.calls, {"op": axes["op"], **shown}, remarks, samples[0] if replays else None)


def _all_blocks(seen: Seen, replays: bool, unexpressed: list[str]) -> Iterator[Block]:
    by_table: dict[tuple[str, Any], list[Calls]] = defaultdict(list)
    for kind, calls in seen.calls.items():
        if calls.samples:
            by_table[kind.table, kind.axes].append(calls)
    for (table, axes), sizes in by_table.items():
        try:
            yield from [_block(table, dict(axes), own, seen.updates.get(table), replays) for own in _fold(sizes)]
        except InputError as error:
            unexpressed.append(f"{table} was left out: {error}")


def blocks_of(seen: Seen, replays: bool) -> tuple[list[Block], list[str]]:
    """Return the blocks, and sentences about what none of them stands for. Tables with equal cases share a block."""
    blocks = dict[str, Block]()
    unexpressed = list(seen.unexpressed)
    for number, block in enumerate(_all_blocks(seen, replays, unexpressed)):
        first = blocks.setdefault(repr((block.axes, block.remarks, number * replays)), block)
        if first is not block:
            first.tables, first.calls = list(dict.fromkeys(first.tables + block.tables)), first.calls + block.calls
    return list(blocks.values()), unexpressed
