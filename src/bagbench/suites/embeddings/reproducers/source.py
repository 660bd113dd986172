"""Puts lines of Python together."""

import textwrap
from collections.abc import Iterable

Lines = list[str]

_WIDTH = 120  # A choice: the width of this project's own lines.


def indented(lines: Iterable[str]) -> Lines:
    return [f"    {line}" for line in lines]


def call(function: str, *arguments: object, **options: object) -> str:
    """Write a call. A string among the arguments is source already, so text needs `literal` first."""
    keywords = [f"{name}={value}" for name, value in options.items()]
    return f"{function}({', '.join([*map(str, arguments), *keywords])})"


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def list_assignment(name: str, items: Iterable[object]) -> Lines:
    """Assign a list, over several lines if it is long. No item may hold a space."""
    text = listed(items)
    if len(f"{name} = {text}") <= _WIDTH:
        return [f"{name} = {text}"]
    rows = textwrap.wrap(text[1:-1], _WIDTH - 4, break_long_words=False, break_on_hyphens=False)
    return [f"{name} = [", *indented(rows), "]"]
