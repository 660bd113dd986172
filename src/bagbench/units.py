"""Formats and parses quantities as people write them."""

import math
import re
from collections.abc import Sequence

from bagbench.errors import InputError


def _scaled(value: float, steps: Sequence[tuple[float, str]]) -> str:
    size, unit = next((step for step in steps if abs(value) >= 0.9995 * step[0]), steps[-1])
    scaled = value / size
    decimals = 0 if abs(scaled) >= 99.95 else 1 if abs(scaled) >= 9.995 else 2
    return f"{scaled:,.{decimals}f}{unit}"


def format_seconds(seconds: float) -> str:
    return _scaled(seconds, [(1, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")])


def format_bytes(size: float) -> str:
    if size < 999.5:
        return f"{size:.0f} B"
    return _scaled(size, [(1e15, " PB"), (1e12, " TB"), (1e9, " GB"), (1e6, " MB"), (1e3, " kB")])


def format_rate(per_second: float) -> str:
    return _scaled(per_second, [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")])


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def listed(words: Sequence[str], conjunction: str) -> str:
    """Join words as a sentence does, as in "a, b or c"."""
    *others, last = words or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_share(share: float) -> str:
    return f"{100 * share:.4g}%"


def format_change(ratio: float) -> str:
    """Format a modest change as +12.3%, and a large one as 2.4x."""
    if ratio < 2:
        return f"{ratio - 1:+.1%}".replace("-0.0%", "+0.0%")
    return f"{ratio:,.1f}x" if ratio < 1e4 else ">9,999x"


def format_ratio(ratio: float) -> str:
    """Format a ratio with two or three digits that matter, as in 0.034x, 1.05x and 120x."""
    decimals = 0 if ratio >= 99.95 else 1 if ratio >= 9.995 else max(2, 1 - math.floor(math.log10(ratio)))
    return f"{ratio:,.{decimals}f}x" if 1e-5 <= ratio < 1e6 else f"{ratio:.0e}x"


def read_share(raw: float | str) -> float:
    """Read a share written as 5% or 0.05. A bare 5 could mean either 5% or 500%, and is refused."""
    text = str(raw).strip()
    is_percent = text.endswith("%")
    if grouped := re.fullmatch(r"\+?([1-9][0-9]{0,2})(,[0-9]{3}|\.000)\s*%", text):
        decimal = float(f"{grouped[1]}.{grouped[2][1:]}")
        raise InputError(
            f"'{raw}' is ambiguous, because '{grouped[2][0]}' can be a decimal point or separate thousands. "
            f"Write {decimal:g}% or {grouped[1]}{grouped[2][1:]}%."
        )
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if is_percent else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < (math.inf if is_percent else 1):
        raise InputError(
            f"'{raw}' is not a threshold. Give a percentage above zero, such as 5%, or a share, such as 0.05."
        )
    return value


def read_bytes(text: str) -> float:
    """Read a size written as 500 B, 1.5 MB or 7GiB."""
    size = re.fullmatch(r"(?P<number>\d+(?:\.\d+)?) *(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b", text.strip().lower())
    if not size or not float(size["number"]):
        raise InputError(f"'{text}' is not a size. Give one above zero and without commas, such as 64 kB or 1.5 MiB.")
    base = 1024 if size["binary"] else 1000
    power = " kmgt".index(size["prefix"] or " ")
    return float(size["number"]) * float(base**power)
