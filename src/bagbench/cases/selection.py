"""Narrowing a sweep from the command line."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bagbench.cases import values
from bagbench.cases.case import Case
from bagbench.cases.sweep import Sweep
from bagbench.errors import InputError


def keyword_matcher(expression: str) -> Callable[[str], bool]:
    """pytest's own -k language, so that one expression serves both faces."""
    from _pytest.mark.expression import Expression

    try:
        compiled = Expression.compile(expression)
    except SyntaxError as error:
        raise InputError(
            f"-k '{expression}': {error.msg} at column {error.offset}. "
            "Join parts of case ids with and, or, not and brackets, as in -k 'backward and rows:1000-'."
        ) from None

    def matches(case_id: str) -> bool:
        def contains(word: str, /, **_: object) -> bool:
            return word.lower() in case_id.lower()

        return compiled.evaluate(contains)

    return matches


def _on_devices(sweep: Sweep, devices: Sequence[str]) -> Sweep:
    try:
        wanted = frozenset(map(values.device, devices))
    except InputError as error:
        raise InputError(f"--device: {error}") from None
    cases = tuple(case for case in sweep.cases if case["device"] in wanted)
    if absent := wanted - {case["device"] for case in cases}:
        raise InputError(f"Sweep '{sweep.name}' has no case on {', '.join(sorted(absent))}. Add it to `device` there.")
    return replace(sweep, cases=cases, required_devices=wanted)


def select(sweep: Sweep, keyword: str = "", devices: Sequence[str] = (), flush_l2: bool = False) -> Sweep:
    """Keep the cases on `devices`, which become required, whose ids match `keyword`."""
    if devices:
        sweep = _on_devices(sweep, devices)
    cases = sweep.cases
    if flush_l2:
        flushed = (Case({**case, "flush_l2": True}, case.data) if case.on_cuda else case for case in cases)
        cases = tuple({case.id: case for case in flushed}.values())
    if keyword.strip():
        matches = keyword_matcher(keyword)
        cases = tuple(case for case in cases if matches(case.id))
        if not cases:
            raise InputError(
                f"-k '{keyword}' selects nothing from sweep '{sweep.name}'. `bagbench list` shows its ids."
            )
    return replace(sweep, cases=cases)
