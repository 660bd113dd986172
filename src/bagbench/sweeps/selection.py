"""Narrows a sweep from the command line."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from bagbench.errors import InputError, shorten
from bagbench.model import values
from bagbench.model.axis import spell
from bagbench.model.case import Case
from bagbench.model.sweep import Sweep
from bagbench.model.values import Value
from bagbench.sweeps.keywords import keyword_matcher
from bagbench.sweeps.where import read_where

WHERE_HELP = "Only cases with exactly these values, as in 'phase=backward threads=1,2'. May be repeated."
_LISTED_VALUES = 12  # More would make the message hard to read.


class NothingSelected(InputError):
    """The selection is well formed, but no case matches it."""


def own_axes_of(cases: Iterable[Case]) -> set[str]:
    """Return the axes of the users' own benchmarks among these cases."""
    return {axis for case in cases if case.is_users_own for axis in case}


def _has(case: Case, axis: str, value: Value) -> bool:
    if axis not in case:
        return False
    if isinstance(case[axis], tuple) and isinstance(value, str):
        return spell(case[axis]) == value
    return case.benchmark.has_value(case, axis, value)


def _read_words(text: str, own_axes: Collection[str]) -> dict[str, list[Value]]:
    try:
        return read_where(text, own_axes)
    except InputError as error:
        raise InputError(f"where '{shorten(text, 200)}': {error}") from None


def where_matcher(text: str, own_axes: Collection[str] = ()) -> Callable[[Case], bool]:
    """A case matches if it has every named axis, at one of the values given for it."""
    allowed = _read_words(text, own_axes)
    return lambda case: all(any(_has(case, axis, value) for value in either) for axis, either in allowed.items())


def _narrowed(sweep: Sweep, where: Sequence[str]) -> Sweep:
    """Narrow the sweep axis by axis, so that the error can name the one that left nothing."""
    cases = sweep.cases
    own_axes = own_axes_of(sweep.cases)
    for axis, either in [word for text in where if text.strip() for word in _read_words(text, own_axes).items()]:
        kept = tuple(case for case in cases if any(_has(case, axis, value) for value in either))
        if not kept:
            found = list(dict.fromkeys(_spelled(case[axis]) for case in cases if axis in case))
            listed = ", ".join(found[:_LISTED_VALUES]) + ", ..." * (len(found) > _LISTED_VALUES)
            among = "Its cases" if len(cases) == len(sweep.cases) else "The cases that match the earlier words"
            raise NothingSelected(
                f"--where '{' '.join(where)}' selects nothing from sweep '{sweep.name}'. "
                + (f"{among} have {axis} = {listed}." if found else f"{among} have no axis {axis}.")
            )
        cases = kept
    return replace(sweep, cases=cases)


def _spelled(value: Value) -> str:
    return spell(value) if isinstance(value, tuple) else str(value).lower()


def _on_devices(sweep: Sweep, devices: Sequence[str]) -> Sweep:
    try:
        wanted = frozenset(map(values.device, devices))
    except InputError as error:
        raise InputError(f"--device: {error}") from None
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
        flushed = (case.with_values(flush_l2=True) if case.on_cuda else case for case in sweep.cases)
        sweep = replace(sweep, cases=tuple({case.id: case for case in flushed}.values()))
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
