"""Splits a call's time by Python function, with cProfile. Nothing here is ever a timed sample."""

import cProfile
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from bagbench.model.operator import Call

_CALIBRATION_CALLS = 200  # So many take about as long as a turn of the smallest case.
# Python 3.12 inlines most of these, so they count for the function that holds them.
_COMPREHENSION = re.compile(r"(\.<locals>)?\.<(genexpr|listcomp|dictcomp|setcomp)>")
_BUILT_IN = re.compile(
    r"<built-in method (?P<function>[\w.]+).*>|<method '(?P<method>\w+)' of '(?P<type>[\w.]+)' objects>"
)


class ProfileTotals:
    """The seconds and the calls of each part of a profile, per call of the case."""

    def __init__(self, calls_of_case: int) -> None:
        self._calls_of_case = calls_of_case
        self.by_name: dict[str, list[float]] = {}

    def add(self, name: str, seconds: float, calls: int) -> None:
        totals = self.by_name.setdefault(name, [0.0, 0.0])
        totals[0] += seconds / self._calls_of_case
        totals[1] += calls / self._calls_of_case


class _ProfilerCost(NamedTuple):
    """The profiler adds these seconds for each call."""

    to_callee: float
    to_caller: float
    of_built_in: float


def _run(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def _profile(calls: Sequence[Call], builtins: bool) -> list[Any]:
    profiler = cProfile.Profile(builtins=builtins)
    profiler.runcall(_run, calls)
    return profiler.getstats()


def _seconds(run: Callable[[Sequence[Call]], object], calls: Sequence[Call]) -> float:
    start = time.perf_counter()
    run(calls)
    return time.perf_counter() - start


def _nothing() -> None:
    pass


def _calibrate() -> _ProfilerCost:
    """Each figure is the best of three, since a stall can only add to it."""

    def cost(call: Call) -> tuple[float, float]:
        calls = [call] * _CALIBRATION_CALLS
        loops = [entry for _ in range(3) for entry in _profile(calls, True) if entry.code is _run.__code__]
        loop = min(loops, key=lambda entry: entry.totaltime)
        added = max(loop.totaltime - min(_seconds(_run, calls) for _ in range(3)), 0.0)
        return added / len(calls), min(loop.totaltime - loop.inlinetime, added) / len(calls)

    whole, to_callee = cost(_nothing)
    return _ProfilerCost(to_callee, whole - to_callee, cost(sys.getrecursionlimit)[0])


@cache
def _short_path(file: str) -> str:
    """Return the path as it is imported, which is the same in every build."""
    path = Path(file)
    package = Path(file).parent
    while (package / "__init__.py").exists() and package != package.parent:
        package = package.parent
    return path.relative_to(package).as_posix()


def _name(code: CodeType) -> tuple[str, bool]:
    """Return the name by which builds are matched, and whether the code is the function's own."""
    name = getattr(code, "co_qualname", code.co_name)  # Python 3.10 has only the short name.
    whole = _COMPREHENSION.sub("", name)
    return f"{whole} ({_short_path(code.co_filename)})", whole == name


def _native_name(entry: Any) -> str | None:
    """Name a function of torch's or of an extension. Python's own, such as isinstance, count for their caller."""
    if not isinstance(entry.code, str):
        return None
    match = _BUILT_IN.fullmatch(entry.code)
    if not match:
        return None
    name = match["function"] or f"{match['type']}.{match['method']}"
    is_pythons = name.partition(".")[0] in sys.stdlib_module_names or (match["type"] and "." not in match["type"])
    return None if is_pythons else name


def _self_seconds(entry: Any, cost: _ProfilerCost) -> float:
    seconds = entry.inlinetime - entry.callcount * cost.to_callee
    for callee in entry.calls or ():
        if not isinstance(callee.code, str):
            seconds -= callee.callcount * cost.to_caller
        elif _native_name(callee):
            seconds -= callee.callcount * cost.of_built_in / 2
        else:
            seconds += callee.inlinetime - callee.callcount * cost.of_built_in
    return float(seconds)


def by_function(next_calls: Callable[[], Sequence[Call]], settle: Callable[[], object]) -> dict[str, Any]:
    """Return the seconds and calls of each Python function and each native one, per call of the case.

    A function that calls no native one is taken from a second profile that ignores built-ins, and so disturbs less.
    `settle` waits for the device.
    """
    cost = _calibrate()
    warm_up = next_calls()
    _profile(warm_up, builtins=True)
    settle()
    full_profile = _profile(next_calls(), builtins=True)
    settle()
    light_entries = {entry.code: entry for entry in _profile(next_calls(), builtins=False)}

    functions = ProfileTotals(len(warm_up))
    natives = ProfileTotals(len(warm_up))
    first_lines = {}
    for entry in full_profile:
        if native := _native_name(entry):
            natives.add(native, entry.inlinetime - entry.callcount * cost.of_built_in / 2, entry.callcount)
        elif isinstance(entry.code, CodeType) and entry.code is not _run.__code__:
            name, is_function_itself = _name(entry.code)
            calls_native = any(map(_native_name, entry.calls or ()))
            seconds = _self_seconds(entry if calls_native else light_entries.get(entry.code, entry), cost)
            functions.add(name, seconds, entry.callcount if is_function_itself else 0)
            if is_function_itself:
                first_lines[name] = entry.code.co_firstlineno
    return {"function": functions.by_name, "native": natives.by_name, "lines": first_lines}
