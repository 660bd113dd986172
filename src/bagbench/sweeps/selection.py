"""Narrows a sweep from the command line."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from bagbench.errors import InputError, errors_at, shorten
from bagbench.model import values
from bagbench.model.axis import spell
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep
from bagbench.model.values import Value
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.where import read_where

WHERE_HELP = "Only cases with exactly these values, as in 'phase=backward threads=1,2'. May be repeated."
_LISTED_VALUES = 12  # A choice. More would make the message hard to read.


class NothingSelected(InputError):
    """The selection is well formed, but no case matches it."""


def own_axes_of(cases: Iterable[Case]) -> set[str]:
    """Return the axes of the users' own benchmarks among these cases."""
    return {axis for case in cases if case.is_users_own for axis in case}


def _has_value(case: Case, axis: str, value: Value) -> bool:
    if isinstance(case[axis], tuple) and isinstance(value, str):
        return spell(case[axis]) == value
    return case.benchmark.has_value(case, axis, value)


def _has_one_of(case: Case, axis: str, allowed: list[Value]) -> bool:
    return axis in case and any(_has_value(case, axis, value) for value in allowed)


def _read_words(text: str, users_axes: Collection[str]) -> dict[str, list[Value]]:
    with errors_at(f"where '{shorten(text, 200)}'"):
        return read_where(text, users_axes)


def where_matcher(text: str, users_axes: Collection[str] = ()) -> Callable[[Case], bool]:
    """A case matches if it has every named axis, at one of the values given for it."""
    allowed_by_axis = _read_words(text, users_axes)
    return lambda case: all(_has_one_of(case, axis, allowed) for axis, allowed in allowed_by_axis.items())


def _what_they_have(cases: Iterable[Case], axis: str) -> str:
    present = list(dict.fromkeys(_spelled(case[axis]) for case in cases if axis in case))
    if not present:
        return f"no axis {axis}"
    if len(present) > _LISTED_VALUES:
        present = [*present[:_LISTED_VALUES], "..."]
    return f"{axis} = {', '.join(present)}"


def _narrowed(sweep: Sweep, where: Sequence[str]) -> Sweep:
    """Narrow the sweep axis by axis, so that the error can name the one that left nothing."""
    users_axes = own_axes_of(sweep.cases)
    conditions: list[tuple[str, list[Value]]] = []
    for text in where:
        if text.strip():
            conditions += _read_words(text, users_axes).items()
    cases = sweep.cases
    for axis, allowed in conditions:
        kept = tuple(case for case in cases if _has_one_of(case, axis, allowed))
        if not kept:
            subject = "Its cases" if len(cases) == len(sweep.cases) else "The cases that match the earlier words"
            raise NothingSelected(
                f"--where '{' '.join(where)}' selects nothing from sweep '{sweep.name}'. "
                f"{subject} have {_what_they_have(cases, axis)}."
            )
        cases = kept
    return replace(sweep, cases=cases)


def _spelled(value: Value) -> str:
    return spell(value) if isinstance(value, tuple) else str(value).lower()


def _on_devices(sweep: Sweep, devices: Sequence[str]) -> Sweep:
    with errors_at("--device"):
        wanted = frozenset(map(values.device, devices))
    cases = tuple(case for case in sweep.cases if case["device"] in wanted)
    if absent := wanted - {case["device"] for case in cases}:
        raise InputError(f"Sweep '{sweep.name}' has no case on {', '.join(sorted(absent))}. Add it to `device` there.")
    return replace(sweep, cases=cases, required_devices=wanted)


def select(
    sweep: Sweep, keyword: str = "", devices: Sequence[str] = (), flush_l2: bool = False, where: Sequence[str] = ()
) -> Sweep:
    """Keep the cases on `devices`, which become required, that match all of `where`, and whose ids match `keyword`."""
    if devices:
        sweep = _on_devices(sweep, devices)
    if flush_l2:
        flushed = {case.id: case.with_values(flush_l2=True) if case.on_cuda else case for case in sweep.cases}
        step = sweep.step and sweep.step.with_ids({old_id: case.id for old_id, case in flushed.items()})
        sweep = replace(sweep, cases=tuple({case.id: case for case in flushed.values()}.values()), step=step)
    sweep = _narrowed(sweep, where)
    if not keyword.strip():
        return sweep
    matches = keyword_matcher(keyword)
    if not (cases := tuple(case for case in sweep.cases if matches(case.id))):
        raise nothing_selected(sweep, keyword, where)
    return replace(sweep, cases=cases)


def nothing_selected(sweep: Sweep, keyword: str, where: Sequence[str]) -> InputError:
    """Make the error, whose hint is a command that lists what -k had to choose from."""
    narrowing = [word for text in where for word in ("--where", text)]
    listing = shlex.join(["bagbench", "list", "--sweep", sweep.source or sweep.name, *narrowing])
    cause = f"-k '{keyword}' selects nothing. " if keyword else ""
    return NothingSelected(f"{cause}No case of sweep '{sweep.name}' is selected. `{listing}` shows its ids.")
