"""Turns verdicts into rows, for files, reports and the Python API."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bagbench.judge.axis_columns import axis_columns
from bagbench.model.case import Case
from bagbench.model.verdict import MetricVerdict, Verdict

NUMBERS = ("ratio", "low", "high", "threshold", "base_seconds", "new_seconds")
TEXTS = ("since", "baseline", "accepted_by")
FLAGS = ("intermittent", "on_wall_time", "by_reference", "foreign")
METRIC_NUMBERS = ("ratio", "base", "new", "low", "high", "threshold")
METRIC_FIELDS = (*METRIC_NUMBERS, "enforced", "accepted_by", "baseline")
# Released columns come first, since a script may read them by position.
_COLUMNS = ["id", "verdict", *NUMBERS, "processes", "note", "reason", *TEXTS, *FLAGS]
_PLAIN = [name for name in _COLUMNS if name not in ("verdict", "reason")]


def to_row(verdict: Verdict) -> dict[str, Any]:
    row = dict.fromkeys(_COLUMNS) | {name: getattr(verdict, name) for name in _PLAIN}
    return row | {"verdict": verdict.kind.value, "reason": verdict.reason.value}


def metric_row(verdict: MetricVerdict) -> dict[str, Any]:
    return {"verdict": verdict.kind.value, **{name: getattr(verdict, name) for name in METRIC_FIELDS}}


def _metric_columns(verdict: Verdict) -> dict[str, Any]:
    columns = {}
    for name, metric in verdict.metrics.items():
        row = metric_row(metric)
        for key in ("verdict", "ratio", "base", "new"):
            columns[f"{name}_{key}"] = row[key]
    return columns


def to_frame(verdicts: Sequence[Verdict], cases: Mapping[str, Case]) -> pd.DataFrame:
    """Return a row for each verdict, with a column for each axis of its case after the id."""
    figures = pd.DataFrame(map(to_row, verdicts), columns=_COLUMNS)
    figures = figures.astype(dict.fromkeys(NUMBERS, float) | {"processes": "Int64"})
    figures = pd.concat([figures, pd.DataFrame(map(_metric_columns, verdicts))], axis=1)
    axes = axis_columns((cases[verdict.id].to_dict() for verdict in verdicts), set(figures.columns))
    return pd.concat([figures[["id"]], axes, figures.drop(columns="id")], axis=1)
