"""Turns stored runs into a tidy DataFrame."""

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
        told = {"min": outcome.fastest, "rounds": outcome.rounds, "processes": outcome.processes}
        return {**row, "median": outcome.median, **{name: value for name, value in told.items() if value is not None}}
    samples = outcome.samples
    counts = {"rounds": len(samples), "processes": len(outcome.replicates)}
    for reference in run.references[-1:]:
        found = counterpart(reference, outcome)
        row |= {"reference": reference.environment.torch, "reference_median": found.median if found else None}
    return {**row, "median": outcome.median, "min": min(samples), **outcome.figures(), **counts}


def load_results(paths: PathLike | Iterable[PathLike]) -> pd.DataFrame:
    """Return a row for each run and case, and a column for each axis. Times are in seconds per call.

    `paths` is a file, a folder of runs, or several of either. Cases that were not measured have a `status` that says
    so, a `reason`, and no figures.
    """
    return to_frame(read_runs(paths))


def _axes(run: Run) -> Iterator[dict[str, Any]]:
    """If an operator has since gained an axis that others in the run had, its cells stay as empty as they were."""
    stored = frozenset().union(*(outcome.case.given for outcome in run.outcomes.values()))
    for case in (outcome.case for outcome in run.outcomes.values()):
        yield {name: value for name, value in case.to_dict().items() if name in case.given or name not in stored}


def to_frame(runs: Iterable[Run]) -> pd.DataFrame:
    runs = list(runs)
    pairs = [(run, outcome) for run in runs for outcome in run.outcomes.values()]
    facts = pd.DataFrame([_row(run, outcome) for run, outcome in pairs])
    leading = [*_RUN_COLUMNS, "id"]
    trailing = list(dict.fromkeys(["status", *_FIGURES, "reason", "digest", *facts.columns.difference(leading)]))
    facts = facts.reindex(columns=leading + trailing)
    facts["datetime"] = pd.to_datetime(facts["datetime"], utc=True, format="ISO8601", errors="coerce")
    axes = axis_columns((axes for run in runs for axes in _axes(run)), leading + trailing)
    return pd.concat([facts[leading], axes, facts[trailing]], axis=1)
