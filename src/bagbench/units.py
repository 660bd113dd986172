"""Formats and parses quantities as people write them."""

import math
import re
from collections.abc import Sequence

from bagbench.errors import InputError


def _decimals_for_three_digits(number: float) -> int:
    """The bounds are where a number begins to round to 100 and to 10."""
    if abs(number) >= 99.95:
        return 0
    if abs(number) >= 9.995:
        return 1
    return 2


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    """Go on to a larger unit where three digits of the smaller one would read 1,000."""
    fitting = [(size, symbol) for size, symbol in units if abs(value) >= 0.9995 * size]
    size, symbol = fitting[0] if fitting else units[-1]
    scaled = value / size
    return f"{scaled:,.{_decimals_for_three_digits(scaled)}f}{symbol}"


def format_seconds(seconds: float) -> str:
    return _scaled(seconds, [(1, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")])


def format_bytes(size: float) -> str:
    if size < 999.5:
        return f"{size:.0f} B"
    return _scaled(size, [(1e15, " PB"), (1e12, " TB"), (1e9, " GB"), (1e6, " MB"), (1e3, " kB")])


def format_rate(per_second: float) -> str:
    return _scaled(per_second, [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")])


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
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
    if not 1e-5 <= ratio < 1e6:
        return f"{ratio:.0e}x"
    decimals = 1 - math.floor(math.log10(ratio)) if ratio < 1 else _decimals_for_three_digits(ratio)
    return f"{ratio:,.{decimals}f}x"


def _refuse_ambiguous_percentage(raw: str) -> None:
    """In 1,500% or 1.000%, the separator could mark decimals or thousands."""
    grouped = re.fullmatch(r"\+?([1-9][0-9]{0,2})(,[0-9]{3}|\.000)\s*%", raw.strip())
    if not grouped:
        return
    leading = grouped[1]
    mark = grouped[2][0]
    trailing = grouped[2][1:]
    as_decimal = float(f"{leading}.{trailing}")
    raise InputError(
        f"'{raw}' is ambiguous, because '{mark}' can be a decimal point or separate thousands. "
        f"Write {as_decimal:g}% or {leading}{trailing}%."
    )


def read_share(raw: float | str) -> float:
    """Read a share written as 5% or 0.05. A bare 5 could mean either 5% or 500%, and is refused."""
    _refuse_ambiguous_percentage(str(raw))
    text = str(raw).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = math.nan
    if text.endswith("%") and 0 < number / 100 < math.inf:
        return number / 100
    if not text.endswith("%") and 0 < number < 1:
        return number
    raise InputError(f"'{raw}' is not a threshold. Give a percentage above zero, such as 5%, or a share, such as 0.05.")


def read_least_ratio(raw: float | str) -> float:
    """Read a threshold written as a factor, such as 2x, or as a share, and return it as a ratio above 1."""
    text = str(raw).strip().lower()
    if not text.endswith(("x", "\N{MULTIPLICATION SIGN}")):
        return 1 + read_share(raw)
    factor = re.fullmatch(r"[0-9]{1,6}([.,][0-9]{1,2})?", text[:-1].strip())
    ratio = float(factor[0].replace(",", ".")) if factor else 0.0
    if ratio <= 1:
        raise InputError(
            f"'{raw}' is not a threshold. Give a factor above 1, such as 2x or 1.5x, or a share, such as 20%."
        )
    return ratio


def read_bytes(text: str) -> float:
    """Read a size written as 500 B, 1.5 MB or 7GiB."""
    size = re.fullmatch(r"(?P<number>\d+(?:\.\d+)?) *(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b", text.strip().lower())
    if not size or not float(size["number"]):
        raise InputError(f"'{text}' is not a size. Give one above zero and without commas, such as 64 kB or 1.5 MiB.")
    base = 1024 if size["binary"] else 1000
    power = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}[size["prefix"]]
    return float(size["number"]) * float(base**power)
