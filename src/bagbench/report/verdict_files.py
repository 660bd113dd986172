"""Verdicts for programs: JSON and CSV."""

import json

import pandas as pd

from bagbench.analysis.comparison import FIGURES, Comparison

FORMAT = 1


def to_json(comparison: Comparison) -> str:
    figures = comparison.frame[["id", *FIGURES]]
    records = figures.astype(object).where(figures.notna(), None).to_dict("records")
    sides = {"base": comparison.base, "new": comparison.new}
    document = {
        "format": FORMAT,
        "warnings": comparison.warnings,
        "paired": comparison.paired,
        **{name: {"path": str(run.path), "torch": run.environment.get("torch")} for name, run in sides.items()},
        "cases": [{"id": record["id"], "case": dict(comparison.case(record["id"])), **record} for record in records],
    }
    return json.dumps(document, allow_nan=False) + "\n"


def _defused(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def to_csv(frame: pd.DataFrame) -> str:
    text = {str(name): column.map(_defused) for name, column in frame.items() if column.dtype.kind == "O"}
    return frame.assign(**text).to_csv(index=False, lineterminator="\n")
