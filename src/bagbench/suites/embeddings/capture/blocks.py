"""Folds the calls that were seen into a few typical cases for each table."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bagbench.errors import InputError
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.suite import built_in
from bagbench.suites.embeddings.capture.fitting import distinct_batches, fit_ids, fit_lengths
from bagbench.suites.embeddings.capture.journal import Calls, Sample, Seen, Tally, Update
from bagbench.suites.embeddings.counts import batch_count

# All of these are choices.
_MOST_SIZES = 3  # One table's calls fold into at most this many cases.
_ALIKE = math.log(1.5)  # Sizes within this factor of each other fold into one case anyway.
_NOTED_SPREAD = 1.1  # A block gets a remark if its largest call has this many times the ids of its smallest.
_FITTED_SAMPLES = 4  # The samples that are nearest to the mean size decide a block's ids and lengths.


@dataclass
class Block:
    """A block of the sweep. `axes` lacks those at their defaults, and its `phase` is a list."""

    table: str
    calls: int
    keys: dict[str, Any]  # The keys that tell of the model, and are no axes.
    axes: dict[str, Any]
    remarks: list[str]
    sample: Sample | None  # If there is one, the block replays it from a trace.


def _distance(first: Tally, second: Tally) -> float:
    """Return the logarithm of the factor by which the mean lookups or the mean bags differ, whichever is more."""
    in_lookups = math.log(first.mean_lookups / second.mean_lookups)
    in_bags = math.log(first.mean_bags / second.mean_bags)
    return max(abs(in_lookups), abs(in_bags))


def _cost_of_joining(pair: tuple[Calls, Calls]) -> float:
    """Alike sizes cost less than nothing. Otherwise the cost is that of Ward's method, which joins rare sizes first."""
    first = pair[0].tally
    second = pair[1].tally
    distance = _distance(first, second)
    if distance < _ALIKE:
        return -1 / (1 + distance)
    return distance**2 * (first.calls * second.calls) / (first.calls + second.calls)


def _fold(sizes: list[Calls]) -> list[Calls]:
    """Join the nearest two sizes of call again and again, until few are left and no two are alike."""
    while len(sizes) > 1:
        pair = min(itertools.combinations(sizes, 2), key=_cost_of_joining)
        if len(sizes) <= _MOST_SIZES and _cost_of_joining(pair) > 0:
            break
        rare, usual = sorted(pair, key=lambda calls: calls.tally.calls)
        joined = Calls(
            rare.tally.plus(usual.tally),
            rare.samples + usual.samples,
            usual.grad_layout or rare.grad_layout,
            rare.per_step + usual.per_step,
        )
        sizes = [calls for calls in sizes if calls is not rare and calls is not usual]
        sizes.append(joined)
    return sorted(sizes, key=lambda calls: calls.tally.mean_lookups)


def _imitation(axes: dict[str, Any], tally: Tally, samples: list[Sample]) -> dict[str, Any]:
    """Return the axes that draw ids and bags like those of the samples."""
    fitted = fit_ids(samples, axes["rows"], axes["padding_idx"])
    if axes["op"] == "embedding_bag":
        fitted |= fit_lengths(samples, round(tally.mean_bags), tally.mean_lookups)
    repeats_one_batch = len(samples) > 1 and len(distinct_batches(samples)) == 1
    batches_seen = 1 if repeats_one_batch else tally.calls
    if batches_seen < batch_count(Case(axes | fitted)):  # More batches would find colder caches than the script did.
        fitted["batches"] = batches_seen
    return fitted


def _training(calls: Calls, update: Update | None, is_frozen: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the phases that were seen, with their axes, and remarks on what the step lacks."""
    if calls.grad_layout is None:
        return {"phase": ["forward"]}, []
    axes: dict[str, Any] = {"phase": ["forward", "backward"], "grad_layout": calls.grad_layout}
    if is_frozen:
        return axes, []
    if update is None:
        return axes, ["No optimizer was seen to update it, so there is no step."]
    if update.axis_value is None:
        return axes, [f"A sweep cannot express its optimizer, {update.optimizer}, so there is no step."]
    axes["phase"].append("step")
    axes["optimizer"] = update.axis_value
    axes["fused"] = update.is_fused
    if update.differences:
        options = ", ".join(update.differences)
        return axes, [f"A sweep cannot express {update.optimizer}'s {options}, so the step lacks that."]
    return axes, []


def _model_keys(table: str, calls: Calls, seen: Seen) -> dict[str, Any]:
    per_step = float(f"{calls.per_step:.4g}")
    keys: dict[str, Any] = {"name": table, "calls_per_step": int(per_step) if per_step.is_integer() else per_step}
    if table in seen.tied:
        keys["tied"] = True
    if update := seen.updates.get(table):
        unexpressed = list(update.differences) if update.axis_value else [update.optimizer]
        if unexpressed:
            keys["unexpressed"] = unexpressed
    return keys


def _read_as_a_sweep_would(axes: dict[str, Any], benchmark: Benchmark) -> None:
    for name in axes.keys() - {"op"}:
        try:
            axes[name] = benchmark.axes[name].read(axes[name])
        except InputError as error:
            raise InputError(f"a sweep cannot express its {name}. {error}") from None


def _block(table: str, axes: dict[str, Any], calls: Calls, seen: Seen, replays: bool) -> Block:
    """Raise InputError if no case can stand for the calls."""
    benchmark = built_in()[axes["op"]]
    training, remarks = _training(calls, seen.updates.get(table), is_frozen=axes.get("frozen", False))
    norm_type = axes.pop("norm_type")
    if norm_type != 2:
        remarks.append(f"A sweep cannot express norm_type = {norm_type}, so the norm is the Euclidean one.")
    _read_as_a_sweep_would(axes, benchmark)

    lookups = calls.tally.mean_lookups
    samples = sorted(calls.samples, key=lambda sample: abs(sample.ids.size - lookups))
    sizes = [sample.ids.size for sample in samples]
    if max(sizes) > _NOTED_SPREAD * min(sizes):
        remarks.append(f"It stands for calls of about {min(sizes):,} to {max(sizes):,} ids.")
    if axes["op"] == "embedding" and samples[0].ids.ndim != 1:
        axes["ids_shape"] = samples[0].ids.shape
    elif axes["op"] == "embedding" and not replays:
        axes["lookups"] = round(lookups)
    if not replays:
        axes |= _imitation(axes, calls.tally, samples[:_FITTED_SAMPLES])

    phases = training.pop("phase")
    axes |= training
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
    keys = _model_keys(table, calls, seen)
    return Block(table, calls.tally.calls, keys, {"op": axes["op"], **shown}, remarks, samples[0] if replays else None)


def _all_blocks(seen: Seen, replays: bool, unexpressed: list[str]) -> Iterator[Block]:
    by_table: dict[tuple[str, Any], list[Calls]] = defaultdict(list)
    for kind, calls in seen.calls.items():
        if calls.samples:
            by_table[kind.table, kind.axes].append(calls)
    for (table, axes), sizes in by_table.items():
        try:
            yield from [_block(table, dict(axes), calls, seen, replays) for calls in _fold(sizes)]
        except InputError as error:
            unexpressed.append(f"{table} was left out: {error}")


def blocks_of(seen: Seen, replays: bool) -> tuple[list[Block], list[str]]:
    """Return the blocks, and sentences about what none of them stands for."""
    unexpressed = list(seen.unexpressed)
    blocks = list(_all_blocks(seen, replays, unexpressed))
    if blocks and seen.step_seconds is None:
        unexpressed.append("No whole step was seen after the first, so the sweep has no step_seconds.")
    return blocks, unexpressed
