"""Finds the simplest rule for the values of one axis at which something shows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from bagbench.model.values import Value
from bagbench.units import listed

MODULI = (2, 4, 8, 16, 32, 64, 128, 256, 3)
_MOST_LISTED = 6


class Rule(NamedTuple):
    words: str  # The words follow "AXIS is".
    holds: Callable[[Any], bool]


def spelled(value: Value) -> str:
    """Spell a value as it is typed on the command line."""
    if value is None:
        return "none"
    if isinstance(value, tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def one_of(values: Iterable[Value]) -> Rule:
    chosen = list(values)
    words = [spelled(value) for value in chosen]
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"one of {len(words) - _MOST_LISTED + 1} more"]
    return Rule(listed(words, "or"), chosen.__contains__)


def patterns() -> Iterator[Rule]:
    yield Rule("", lambda size: True)
    for modulus in MODULI:
        uneven, even = ("odd", "even") if modulus == 2 else (f"not a multiple of {modulus}", f"a multiple of {modulus}")
        yield Rule(uneven, lambda size, modulus=modulus: size % modulus != 0)  # type: ignore[misc]
        yield Rule(even, lambda size, modulus=modulus: size % modulus == 0)  # type: ignore[misc]
    yield Rule("not a power of two", lambda size: size.bit_count() != 1)
    yield Rule("a power of two", lambda size: size.bit_count() == 1)


def _bounded(pattern: Rule, least: int | None, most: int | None) -> Rule:
    if least is not None and most is not None:
        bounds = f"from {least} to {most}"
    elif least is not None:
        bounds = f"at least {least}"
    else:
        bounds = "" if most is None else f"at most {most}"

    def holds(size: int) -> bool:
        return pattern.holds(size) and (least is None or size >= least) and (most is None or size <= most)

    return Rule(" and ".join(filter(None, [bounds, pattern.words])), holds)


def rule_for_sizes(showing: Collection[int], others: Collection[int]) -> Rule:
    """Prefer the rule with the fewest parts, of which a pattern and each bound is one."""
    if len(showing) == 1:
        return one_of(showing)
    smallest = min(showing)
    largest = max(showing)
    candidates = []
    for pattern in patterns():
        to_exclude = [size for size in others if pattern.holds(size)]
        if not all(map(pattern.holds, showing)) or any(smallest <= size <= largest for size in to_exclude):
            continue
        least = smallest if any(size < smallest for size in to_exclude) else None
        most = largest if any(size > largest for size in to_exclude) else None
        parts = [part for part in (pattern.words or None, least, most) if part is not None]
        candidates.append((len(parts), _bounded(pattern, least, most)))
    if not candidates:
        return one_of(sorted(showing))
    rule = min(candidates, key=lambda candidate: candidate[0])[1]
    return rule if rule.words else Rule(f"from {smallest} to {largest}", rule.holds)
