"""Overrides give the two sides of a comparison their own values of some axes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bagbench.errors import InputError, errors_at, shorten, suggest
from bagbench.model import values
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.code import names_code
from bagbench.model.suite import built_in
from bagbench.model.sweep import Sweep
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.user_code import Inspector, or_code, reader_of
from bagbench.sweeps.where import read_typed


class _CasePair(NamedTuple):
    base: Case
    new: Case


class SideOverrides:
    """The words of --base-set or of --new-set."""

    def __init__(self, side: str, words: Sequence[str], maker: CaseMaker, inspector: Inspector) -> None:
        self._flag = f"--{side}-set"
        self._maker = maker
        self._inspector = inspector
        self._text_by_axis: dict[str, str] = {}
        self._known_axes = {"op"}
        for word in words:
            axis, _, text = word.partition("=")
            axis = axis.strip()
            text = text.strip()
            if not axis.isidentifier() or not text:
                raise InputError(
                    f"{self._flag} '{shorten(word)}': write AXIS=VALUE, and repeat the flag for each axis."
                )
            if self._text_by_axis.setdefault(axis, text) != text:
                raise InputError(f"{self._flag} gives {axis} twice. A side has one value for each axis.")

    def sets(self, axis: str) -> bool:
        return axis in map(str.lower, self._text_by_axis)

    def _read(self, axis: str, reader: values.Reader, text: str) -> values.Value:
        with errors_at(f"{self._flag} {axis}"):
            return read_typed(reader, text)

    def _operator(self, case: Case) -> tuple[str, Benchmark]:
        text = next((text for axis, text in self._text_by_axis.items() if axis.lower() == "op"), None)
        if text is None:
            return case.op, case.benchmark
        op = str(self._read("op", or_code(values.one_of(*built_in())), text))
        if names_code(op):
            return op, self._inspector.benchmark(self._maker.finder.find(op))
        return op, built_in()[op]

    def apply(self, case: Case) -> Case | str:
        """Return this side's case, or why it has none."""
        op, benchmark = self._operator(case)
        self._known_axes |= benchmark.axes.keys()
        changes: dict[str, values.Value] = {"op": op} if self.sets("op") else {}
        for typed_axis, text in self._text_by_axis.items():
            axis = typed_axis if typed_axis in benchmark.axes else typed_axis.lower()
            if axis in benchmark.axes:
                changes[axis] = self._read(axis, reader_of(benchmark.axes[axis]), text)
            elif axis != "op":
                return f"{benchmark.name} has no axis {typed_axis}"
        return self._changed(case, benchmark, changes)

    def _changed(self, case: Case, benchmark: Benchmark, changes: dict[str, values.Value]) -> Case | str:
        kept = {axis: value for axis, value in case.items() if axis == "op" or axis in benchmark.axes}
        carried_axes = kept.keys() - changes.keys()
        if benchmark is not case.benchmark and (misfit := _misfit(case, benchmark, carried_axes)):
            return f"{benchmark.name} cannot take this value of {misfit}"
        carried_code = {axis: code for axis, code in case.code.items() if axis in carried_axes}
        with errors_at(self._flag):
            data = case.benchmark.input_files.data_after(case, changes)
            changed = self._maker.make(benchmark, kept | changes, data, carried_code)
        if unused := changes.keys() & set(benchmark.unused_axes(changed.to_dict())):
            return f"{benchmark.name} does not use {min(unused)} with its other values"
        return benchmark.why_invalid(changed) or changed

    def suits(self, case: Case) -> bool:
        """Tell whether the functions that this side sets seem to be written for the case's operator."""
        functions = (code for axis, code in case.code.items() if axis != "op" and self.sets(axis))
        return all(case.benchmark.suits(self._inspector.parameters(code)) for code in functions)

    def refuse_unknown_axes(self) -> None:
        for axis in self._text_by_axis:
            if axis not in self._known_axes and axis.lower() not in self._known_axes:
                raise InputError(
                    f"{self._flag}: no selected case has an axis '{axis}'. {suggest(axis, sorted(self._known_axes))}"
                )


def _misfit(case: Case, benchmark: Benchmark, carried_axes: set[str]) -> str | None:
    """Find an axis whose value would be lost or misread if the case became one of another operator."""
    for name, value in case.items():
        if name == "op":
            continue
        old_axis = case.benchmark.axes[name]
        if name not in benchmark.axes and value != old_axis.default:
            return name
        if name in carried_axes and benchmark.axes[name] is not old_axis:
            read = reader_of(benchmark.axes[name])
            try:
                read(list(value) if isinstance(value, tuple) else value)
            except InputError:
                return name
    return None


def _refuse_several_counterparts(pairs: Iterable[tuple[Case, Case]], counterparts_side: str) -> None:
    first_counterparts: dict[str, Case] = {}
    for case, counterpart in pairs:
        first = first_counterparts.setdefault(case.id, counterpart)
        if first is not counterpart:
            axis = next(axis for axis in first if first[axis] != counterpart.get(axis))
            raise InputError(
                f"The sweep has several values of {axis}, so {case.id} would have several counterparts. "
                f"Choose one with --{counterparts_side}-set {axis}=VALUE."
            )


def _one_to_one(pairs: list[_CasePair], dropped: Counter[str]) -> list[_CasePair]:
    """Each side stores its cases by their ids, so a case can have only one counterpart."""
    distinct = {(pair.base.id, pair.new.id): pair for pair in pairs}.values()
    uses_as_base = Counter(pair.base.id for pair in distinct)
    uses_as_new = Counter(pair.new.id for pair in distinct)
    kept = []
    for pair in distinct:
        is_one_case = pair.base.id == pair.new.id and pair.base.code == pair.new.code
        is_in_another_pair = uses_as_base[pair.base.id] > 1 or uses_as_new[pair.new.id] > 1
        if is_one_case and is_in_another_pair:
            dropped["both sides would be the same case"] += 1
        else:
            kept.append(pair)
    _refuse_several_counterparts(kept, "new")
    _refuse_several_counterparts([(pair.new, pair.base) for pair in kept], "base")
    return kept


def _paired(
    cases: Iterable[Case], base: SideOverrides, new: SideOverrides, dropped: Counter[str]
) -> dict[str, _CasePair]:
    """The keys are the ids that the cases had without overrides."""
    pairs = {}
    for case in cases:
        base_case = base.apply(case)
        new_case = new.apply(case)
        if isinstance(base_case, str):
            dropped[base_case] += 1
        elif isinstance(new_case, str):
            dropped[new_case] += 1
        else:
            pairs[case.id] = _CasePair(base_case, new_case)
    return pairs


def _suited(pairs: list[_CasePair], base: SideOverrides, new: SideOverrides, dropped: Counter[str]) -> list[_CasePair]:
    """One function cannot stand in for two of torch's. If it suits no case, calling it will show why."""
    if len({pair.new.benchmark.stands_in_for() for pair in pairs}) <= 1:
        return pairs
    suited = [pair for pair in pairs if base.suits(pair.base) and new.suits(pair.new)]
    if len(suited) in (0, len(pairs)):
        return pairs
    dropped["the function has the signature of another operator"] += len(pairs) - len(suited)
    return suited


def with_overrides(sweep: Sweep, base: Sequence[str], new: Sequence[str], inspector: Inspector) -> Sweep:
    """Return the new side's cases, each with the base's as its counterpart.

    Paths are relative to the current folder.
    """
    if not base and not new:
        return sweep
    dropped = Counter(sweep.dropped)
    with CaseMaker(Path()) as base_maker, CaseMaker(Path()) as new_maker:
        base_side = SideOverrides("base", base, base_maker, inspector)
        new_side = SideOverrides("new", new, new_maker, inspector)
        pairs_by_old_id = _paired(sweep.cases, base_side, new_side, dropped)
    base_side.refuse_unknown_axes()
    new_side.refuse_unknown_axes()
    pairs = _suited(list(pairs_by_old_id.values()), base_side, new_side, dropped)
    pairs = _one_to_one(pairs, dropped)
    required_devices = sweep.required_devices
    if base_side.sets("device") or new_side.sets("device"):
        required_devices |= {case["device"] for pair in pairs for case in pair} - {"cpu"}
    overridden = replace(
        sweep,
        cases=tuple(pair.new for pair in pairs),
        counterparts={"base": {pair.new.id: pair.base for pair in pairs}},
        dropped=dropped,
        required_devices=required_devices,
        files=sweep.files | base_maker.files | new_maker.files,
        step=sweep.step and sweep.step.with_ids({old_id: pair.new.id for old_id, pair in pairs_by_old_id.items()}),
    )
    if not pairs:
        raise InputError(f"No case of sweep '{sweep.name}' has both sides ({'; '.join(overridden.dropped_notes())}).")
    return overridden
