"""Overrides give the two sides of a comparison their own values of some axes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bagbench.errors import InputError, shorten, suggest
from bagbench.model import values
from bagbench.model.benchmark import Benchmark
from bagbench.model.case import Case
from bagbench.model.code import names_code
from bagbench.model.suite import built_in
from bagbench.model.sweep import Sweep
from bagbench.sweeps.points import CaseMaker
from bagbench.sweeps.user_code import Inspector, or_code, reader_of
from bagbench.sweeps.where import read_typed


class _Side:
    def __init__(self, name: str, words: Sequence[str], maker: CaseMaker, inspector: Inspector) -> None:
        self.flag = f"--{name}-set"
        self.maker = maker
        self.inspector = inspector
        self.typed: dict[str, str] = {}
        self.known_axes = {"op"}
        for word in words:
            axis, _, text = (part.strip() for part in word.partition("="))
            if not axis.isidentifier() or not text:
                raise InputError(f"{self.flag} '{shorten(word)}': write AXIS=VALUE, and repeat the flag for each axis.")
            if self.typed.setdefault(axis, text) != text:
                raise InputError(f"{self.flag} gives {axis} twice. A side has one value for each axis.")

    def _read(self, axis: str, reader: values.Reader, text: str) -> values.Value:
        try:
            return read_typed(reader, text)
        except InputError as error:
            raise InputError(f"{self.flag} {axis}: {error}") from None

    def _benchmark(self, case: Case) -> tuple[str, Benchmark]:
        text = next((text for axis, text in self.typed.items() if axis.lower() == "op"), None)
        if text is None:
            return case.op, case.benchmark
        op = str(self._read("op", or_code(values.one_of(*built_in())), text))
        return op, self.inspector.benchmark(self.maker.finder.find(op)) if names_code(op) else built_in()[op]

    def apply(self, case: Case) -> Case | str:
        """Return this side's case, or why it has none."""
        op, benchmark = self._benchmark(case)
        self.known_axes |= benchmark.axes.keys()
        changes: dict[str, values.Value] = {"op": op} if "op" in map(str.lower, self.typed) else {}
        for typed, text in self.typed.items():
            axis = typed if typed in benchmark.axes else typed.lower()
            if axis in benchmark.axes:
                changes[axis] = self._read(axis, reader_of(benchmark.axes[axis]), text)
            elif axis != "op":
                return f"{benchmark.name} has no axis {typed}"
        kept = {axis: value for axis, value in case.items() if axis == "op" or axis in benchmark.axes}
        if benchmark is not case.benchmark and (misfit := _misfit(case, benchmark, kept.keys() - changes.keys())):
            return f"{benchmark.name} cannot take this value of {misfit}"
        code = {axis: own for axis, own in case.code.items() if axis in kept and axis not in changes}
        try:
            found = self.maker.make(
                benchmark, kept | changes, case.benchmark.input_files.data_after(case, changes), code
            )
        except InputError as error:
            raise InputError(f"{self.flag}: {error}") from None
        if unused := changes.keys() & set(benchmark.unused_axes(found.to_dict())):
            return f"{benchmark.name} does not use {min(unused)} with its other values"
        return benchmark.why_invalid(found) or found

    def suits(self, case: Case) -> bool:
        """Tell whether the functions that this side sets seem to be written for the case's operator."""
        own = (code for axis, code in case.code.items() if axis != "op" and axis in map(str.lower, self.typed))
        return all(case.benchmark.suits(self.inspector.parameters(code)) for code in own)

    def refuse_unknown_axes(self) -> None:
        for axis in self.typed:
            if axis not in self.known_axes and axis.lower() not in self.known_axes:
                raise InputError(
                    f"{self.flag}: no selected case has an axis '{axis}'. {suggest(axis, sorted(self.known_axes))}"
                )


def _misfit(case: Case, benchmark: Benchmark, carried: set[str]) -> str | None:
    """Find an axis whose value would be lost or misread if the case became one of another operator."""
    for axis in (axis for axis in case if axis != "op"):
        value = case[axis]
        own = case.benchmark.axes[axis]
        if axis not in benchmark.axes and value != own.default:
            return axis
        if axis in carried and benchmark.axes[axis] is not own:
            try:
                reader_of(benchmark.axes[axis])(list(value) if isinstance(value, tuple) else value)
            except InputError:
                return axis
    return None


def _is_same(first: Case, second: Case) -> bool:
    return first.id == second.id and first.code == second.code


def _one_to_one(pairs: list[tuple[Case, Case]], dropped: Counter[str]) -> list[tuple[Case, Case]]:
    """Each side stores its cases by their ids, so a case can have only one counterpart."""
    pairs = list({(base.id, new.id): (base, new) for base, new in pairs}.values())
    counts = [Counter(pair[side].id for pair in pairs) for side in (0, 1)]
    kept = [pair for pair in pairs if not _is_same(*pair) or counts[0][pair[0].id] == counts[1][pair[1].id] == 1]
    dropped.update(["both sides would be the same case"] * (len(pairs) - len(kept)))
    for side, other in ((0, "new"), (1, "base")):
        seen: dict[str, Case] = {}
        for pair in kept:
            first = seen.setdefault(pair[side].id, pair[1 - side])
            second = pair[1 - side]
            if first is not second:
                axis = next(axis for axis in first if first[axis] != second.get(axis))
                raise InputError(
                    f"The sweep has several values of {axis}, so {pair[side].id} would have several counterparts. "
                    f"Choose one with --{other}-set {axis}=VALUE."
                )
    return kept


def with_overrides(sweep: Sweep, base: Sequence[str], new: Sequence[str], inspector: Inspector) -> Sweep:
    """Return the new side's cases, each with the base's as its counterpart.

    Paths are relative to the current folder.
    """
    if not base and not new:
        return sweep
    pairs = []
    dropped = Counter(sweep.dropped)
    with CaseMaker(Path()) as first, CaseMaker(Path()) as second:
        sides = _Side("base", base, first, inspector), _Side("new", new, second, inspector)
        for case in sweep.cases:
            before, after = (side.apply(case) for side in sides)
            if isinstance(before, str) or isinstance(after, str):
                dropped[before if isinstance(before, str) else str(after)] += 1
            else:
                pairs.append((before, after))
    for side in sides:
        side.refuse_unknown_axes()
    # One function cannot stand in for two of torch's. If it suits no case, calling it will show why.
    if len({after.benchmark.stands_in_for() for _, after in pairs}) > 1:
        suited = [pair for pair in pairs if sides[0].suits(pair[0]) and sides[1].suits(pair[1])] or pairs
        dropped.update(["the function has the signature of another operator"] * (len(pairs) - len(suited)))
        pairs = suited
    pairs = _one_to_one(pairs, dropped)
    sets_device = any("device" in map(str.lower, side.typed) for side in sides)
    required = {case["device"] for pair in pairs for case in pair if sets_device and case["device"] != "cpu"}
    found = replace(
        sweep,
        cases=tuple(after for _, after in pairs),
        counterparts={"base": {after.id: before for before, after in pairs}},
        dropped=dropped,
        required_devices=sweep.required_devices | required,
        files=sweep.files | first.files | second.files,
    )
    if not pairs:
        raise InputError(f"No case of sweep '{sweep.name}' has both sides ({'; '.join(found.dropped_notes())}).")
    return found
