"""Reads the values that only this suite's axes take."""

import math
from collections.abc import Callable
from typing import Any

from bagbench.errors import InputError
from bagbench.limits import MOST_TABLES
from bagbench.model.values import Reader, Value, one_of, whole_number, word_of, wrong

# placing/rules.py carries out the rules. Their names are here, so that reading a case does not load it and numpy.
GREEDY_RULES = ("dim_greedy", "size_greedy", "lookup_greedy")
PLACEMENT_RULES = ("round_robin", "random", *GREEDY_RULES, "measured")

DEFAULT_ZIPF_EXPONENT = 1.15  # FBGEMM's TBE benchmark uses this for training.
_MOST_DIMENSIONS = 24  # torch's CUDA kernels take 25, and the output has one more than the ids.


def path(raw: object) -> str:
    if not isinstance(raw, str) or not raw.strip() or "\0" in raw:
        raise wrong(raw, "a path. Write one in quotes")
    return raw


def one_for_each_table(reader: Callable[[object], Any]) -> Reader:
    """Return a reader for which a list inside the swept list is one value, with an entry for each table."""

    def read(raw: object) -> Value:
        if not isinstance(raw, list) or not raw:
            for_all_tables: Value = reader(raw)
            return for_all_tables
        if len(raw) > MOST_TABLES:
            raise InputError(f"a list of {len(raw):,} tables is too long. The limit is {MOST_TABLES:,}.")
        return tuple(map(reader, raw))

    return read


def shape(raw: object) -> Value:
    if not isinstance(raw, list) or len(raw) > _MOST_DIMENSIONS:
        raise wrong(
            raw, f"a shape of up to {_MOST_DIMENSIONS} sizes. In a file, write one in double brackets: [[8, 512]]"
        )
    open_place = raw.index(-1) if -1 in raw else None  # As in torch, one size may be left open.
    sizes = tuple(-1 if place == open_place else whole_number(1)(size) for place, size in enumerate(raw))
    whole_number(1)(abs(math.prod(sizes)))  # The number of ids has the same limit as each size.
    return sizes


def placement(raw: object) -> Value:
    """Read a rule, the path of a JSON file, or a list of each table's rank."""
    if isinstance(raw, list):
        return one_for_each_table(whole_number(0))(raw)
    if (word_of(raw) or "").endswith(".json"):
        return path(raw)
    return one_of(*PLACEMENT_RULES, "FILE.json")(raw)


def norm(raw: object) -> float:
    """The bounds keep the check's rows within what float16 holds."""
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not 1e-3 <= raw <= 1e4:
        raise wrong(raw, "a norm from 0.001 to 10,000. Write one without quotes, such as 1.0")
    return float(raw)


def boundaries(raw: object) -> Value:
    """Read a count, or a list inside the swept list."""
    if not isinstance(raw, list):
        try:
            return whole_number(0, 2**24)(raw)
        except InputError as error:
            raise InputError(f"{error} Give a count, or the values in double brackets: [[0.1, 0.5]].") from None
    are_numbers = all(isinstance(edge, int | float) and not isinstance(edge, bool) for edge in raw)
    fit_float32 = are_numbers and all(abs(edge) < 1e38 for edge in raw)
    if not raw or not fit_float32 or sorted(raw) != raw:
        raise wrong(raw, "a list of finite numbers that never decrease")
    return tuple(map(float, raw))


def distribution(raw: object) -> str:
    name, _, argument = (word_of(raw) or "").partition(":")
    if name == "reuse" and argument:
        file = str(raw).strip().partition(":")[2]  # Unlike `argument`, the path keeps its letter case.
        return f"reuse:{path(file)}"
    if name != "zipf" or not argument:
        return one_of("uniform", "zipf", "meta2021", "meta2022", "reuse:FILE")(raw)
    try:
        exponent = float(argument)
    except ValueError:
        exponent = math.nan
    if not 0 < exponent <= 10:
        raise wrong(raw, 'a Zipf distribution. Give an exponent above 0 and up to 10, as in "zipf:1.09"')
    return "zipf" if exponent == DEFAULT_ZIPF_EXPONENT else f"zipf:{exponent}"
