"""Lays cases out as the columns of a table."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from bagbench.model.suite import known_axes


def axis_columns(cases: Iterable[Mapping[str, Any]], taken: Collection[str]) -> pd.DataFrame:
    """Return the axes in the order of ids. Counts stay integers, and flags booleans, where an operator lacks the axis.

    A user's axis gets the prefix `axis_` if its name is among those that the table has `taken` for other columns.
    """
    frame = pd.DataFrame(list(cases))
    built_in_axes = [name for name in ("op", *known_axes()) if name in frame.columns]
    columns = {}
    for name in dict.fromkeys([*built_in_axes, *frame.columns]):
        heading = f"axis_{name}" if name in taken else name
        columns[heading] = frame[name].convert_dtypes() if frame[name].hasnans else frame[name]
    return pd.DataFrame(columns)
