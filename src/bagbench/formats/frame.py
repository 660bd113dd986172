"""Turns stored runs into a tidy DataFrame."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from bagbench.formats.foreign import Reported
from bagbench.formats.reader import PathLike, read_runs
from bagbench.judge.axis_columns import axis_columns
from bagbench.judge.references import counterpart
from bagbench.model.run import Run
from bagbench.model.samples import Outcome

_FIGURES = ["median", "min", "spread", "lookups_per_second", "gb_per_second", "rounds", "processes"]
_RUN_COLUMNS = ["run", "path", "datetime", "torch", "host", "cpu", "gpu", "partial"]


def _reported_figures(outcome: Reported) -> dict[str, Any]:
    figures = {
        "median": outcome.median,
        "min": outcome.fastest,
        "rounds": outcome.rounds,
        "processes": outcome.processes,
    }
    return {name: value for name, value in figures.items() if value is not None}


def _measured_figures(outcome: Outcome) -> dict[str, Any]:
    samples = outcome.samples
    counts = {"rounds": len(samples), "processes": len(outcome.replicates)}
    figures = {"median": outcome.median, "min": min(samples), **outcome.figures(), **counts}
    if limit := figures.pop("limit_seconds", None):
        figures |= {"limit": limit, "limit_multiple": outcome.median / limit}
    elif outcome.why_no_limit:
        figures |= {"limit": math.nan, "limit_multiple": math.nan, "why_no_limit": outcome.why_no_limit}
    return figures


def _reference_figures(reference: Run, outcome: Outcome) -> dict[str, Any]:
    on_reference = counterpart(reference, outcome)
    median = on_reference.median if on_reference else None
    return {"reference": reference.environment.torch, "reference_median": median}


def _row(run: Run, outcome: Outcome) -> dict[str, Any]:
    environment = run.environment_of(outcome)
    row: dict[str, Any] = {
        "run": run.id,
        "path": str(run.path),
        "datetime": run.started,
        "torch": environment.torch,
        "host": environment.host,
        "cpu": environment.cpu,
        "gpu": ", ".join(environment.gpu_names) or None,
        "partial": run.partial,
        "id": outcome.case.id,
        "status": outcome.status,
        "reason": outcome.reason or None,
        "digest": outcome.digest,
    }
    if outcome.status != "measured":
        return row
    if isinstance(outcome, Reported):
        return row | _reported_figures(outcome)
    if run.references:
        row |= _reference_figures(run.references[-1], outcome)
    return row | _measured_figures(outcome)


def load_results(paths: PathLike | Iterable[PathLike]) -> pd.DataFrame:
    """Return a row for each run and case, and a column for each axis. Times are in seconds per call.

    `paths` is a file, a folder of runs, or several of either. Cases that were not measured have a `status` that says
    so, a `reason`, and no figures.
    """
    return to_frame(read_runs(paths))


def _axis_values(run: Run) -> Iterator[dict[str, Any]]:
    """If an operator has since gained an axis that others in the run had, its cells stay as empty as they were."""
    cases = [outcome.case for outcome in run.outcomes.values()]
    stored_axes = {axis for case in cases for axis in case.given}
    for case in cases:
        yield {axis: value for axis, value in case.to_dict().items() if axis in case.given or axis not in stored_axes}


def to_frame(runs: Iterable[Run]) -> pd.DataFrame:
    runs = list(runs)
    facts = pd.DataFrame([_row(run, outcome) for run in runs for outcome in run.outcomes.values()])
    leading = [*_RUN_COLUMNS, "id"]
    trailing = list(dict.fromkeys(["status", *_FIGURES, "reason", "digest", *facts.columns.difference(leading)]))
    facts = facts.reindex(columns=leading + trailing)
    facts["datetime"] = pd.to_datetime(facts["datetime"], utc=True, format="ISO8601", errors="coerce")
    axes = axis_columns((values for run in runs for values in _axis_values(run)), leading + trailing)
    return pd.concat([facts[leading], axes, facts[trailing]], axis=1)
