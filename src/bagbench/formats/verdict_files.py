"""Stores verdicts for programs, as JSON and CSV."""

import contextlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec import Struct

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.formats.other_kinds import first_record
from bagbench.formats.schema import JsonObject, Positive, Versioned, conform
from bagbench.json_text import parse_json
from bagbench.judge.step_effect import Added
from bagbench.judge.thresholds import DEFAULT_STEP_THRESHOLD
from bagbench.judge.verdict_set import VerdictSet
from bagbench.judge.verdict_table import metric_row, to_row
from bagbench.model.case import Case
from bagbench.model.metric import METRICS
from bagbench.model.step import ModelStep
from bagbench.model.verdict import Kind, MetricKind, Reason, Verdict

FORMAT = 1

_REMEDY = "Give the two runs instead."
# Files without the key `reason` tell it only by these notes. No release writes such files now, so they cannot change.
_REASONS_BY_OLD_NOTE = {
    "ran in the base run, now unsupported": Reason.NOW_UNSUPPORTED,
    "ran in the base run, now skipped": Reason.NOW_SKIPPED,
    "a run ended before its turn": Reason.NOT_REACHED,
    "its inputs differ": Reason.INPUTS_DIFFER,
    "one process a side": Reason.ONE_PROCESS,
    "the change is close to the threshold": Reason.NEAR_THRESHOLD,
    "too noisy; a larger --budget": Reason.TOO_FEW_PAIRS,
    "slower lately": Reason.RECOVERING,
}
_USUAL_REASONS = {
    Kind.FAILED: Reason.FAILS,
    Kind.INCONCLUSIVE: Reason.NOISY,
    Kind.ADDED: Reason.ONLY_IN_NEW,
    Kind.REMOVED: Reason.ONLY_IN_BASE,
    Kind.UNSUPPORTED: Reason.NEVER_RAN,
}


class _MetricRow(Struct):
    """The other keys of a metric are the fields of `MetricVerdict`."""

    verdict: MetricKind


class _VerdictRow(Struct):
    """The other keys of a row are the fields of `Verdict`."""

    verdict: Kind
    reason: Any = None  # Early files have none, and a later release may have more reasons.
    note: str | None = None
    ratio: Positive | None = None
    metrics: JsonObject = {}  # A later release may have more metrics.


class _VerdictFile(Struct):
    cases: list[JsonObject]
    warnings: list[str]
    base: JsonObject | None = None
    new: JsonObject | None = None
    method: str = ""
    hardware: str = ""
    strict: bool = False
    model: ModelStep | None = None
    step_threshold: Positive = DEFAULT_STEP_THRESHOLD


def _entry(verdict: Verdict, case: Case, step: ModelStep | None) -> dict[str, Any]:
    metrics = {name: metric_row(metric) for name, metric in verdict.metrics.items()}
    names = {"table_names": step.names.get(verdict.id, [])} if step else {}
    return {"id": verdict.id, "case": case.to_dict(), **names, **to_row(verdict), "metrics": metrics}


def _change(base_seconds: float, added: Added) -> dict[str, float | None]:
    low, high = (bound if math.isfinite(bound) else None for bound in (added.low, added.high))
    return {"base_seconds": base_seconds, "change_seconds": added.seconds, "low_seconds": low, "high_seconds": high}


def _about_model(verdicts: VerdictSet) -> dict[str, Any]:
    """Only `model` and `step_threshold` are read back, since the rest follows from them."""
    if not verdicts.step:
        return {}
    entries: dict[str, Any] = {}
    if effect := verdicts.effect:
        if verdicts.step.seconds:
            entries["step"] = _change(verdicts.step.seconds, effect.added)
        entries["tables"] = [{"name": table.name, **_change(seconds, added)} for table, seconds, added in effect.tables]
    return entries | {"step_threshold": verdicts.step_threshold, "model": asdict(verdicts.step)}


def to_json(verdicts: VerdictSet) -> str:
    document = {
        "format": FORMAT,
        "warnings": verdicts.warnings,
        **verdicts.header,
        "method": verdicts.method,
        "hardware": verdicts.hardware,
        "strict": verdicts.strict,
        "exit_status": verdicts.exit_status,
        **_about_model(verdicts),
        "cases": [_entry(verdict, verdicts.cases[verdict.id], verdicts.step) for verdict in verdicts.records],
    }
    return json.dumps(document, allow_nan=False) + "\n"


def _reason(row: _VerdictRow) -> Reason:
    with contextlib.suppress(ValueError):
        return Reason(row.reason)
    if row.note and row.verdict in (Kind.INCONCLUSIVE, Kind.UNSUPPORTED):
        for start, reason in _REASONS_BY_OLD_NOTE.items():
            if row.note.startswith(start):
                return reason
    return _USUAL_REASONS.get(row.verdict, Reason.MEASURED)


def _without_nulls(row: JsonObject) -> JsonObject:
    """A null stands for the field's default."""
    return {key: value for key, value in row.items() if value is not None}


def _metric_fields(row: JsonObject, subject: str) -> JsonObject:
    kind = conform(row, _MetricRow, subject).verdict
    return _without_nulls(row) | {"kind": kind}


def from_row(row: JsonObject) -> Verdict:
    """Read a verdict. Raise ValueError if the row is damaged."""
    case_id = str(row.get("id", "a case"))
    stored = conform(row, _VerdictRow, case_id)
    metrics = {
        name: _metric_fields(metric, f"the {name} of {case_id}")
        for name, metric in stored.metrics.items()
        if name in METRICS
    }
    fields = _without_nulls(row) | {"kind": stored.verdict, "reason": _reason(stored), "metrics": metrics}
    return conform(fields, Verdict, case_id)


def _described(side: JsonObject) -> str:
    return ", ".join(str(fact) for fact in side.values() if fact)


def _from_document(document: JsonObject) -> VerdictSet:
    stored = conform(document, _VerdictFile)
    records = list(map(from_row, stored.cases))
    cases = {row["id"]: Case.stored(row["case"], row["id"]) for row in stored.cases}
    if len(cases) < len(records):
        raise ValueError("a case is repeated")
    base = stored.base or {}
    new = stored.new or {}
    return VerdictSet(
        records,
        cases,
        stored.warnings,
        base=_described(base),
        new=_described(new),
        method=stored.method,
        header=_without_nulls({"base": stored.base, "new": stored.new}),
        strict=stored.strict,
        names=(str(base.get("name", "base")), str(new.get("name", "new"))),
        hardware=stored.hardware,
        step=stored.model,
        step_threshold=stored.step_threshold,
    )


def read_verdicts(path: Path) -> VerdictSet | None:
    """Read a verdict file, or return None for a file of another kind."""
    try:
        document = parse_json(path, read_text(path), _REMEDY)
    except InputError:
        return None
    if not isinstance(document, dict) or "verdict" not in first_record(document.get("cases")):
        return None
    try:
        stored_format = conform(document, Versioned).format
        if stored_format <= FORMAT:
            return _from_document(document)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: is a damaged verdict file ({error}). {_REMEDY}") from None
    raise InputError(f"{path}: has format {stored_format}, newer than this release's {FORMAT}. Upgrade bagbench.")


def _defused(cell: object) -> object:
    """Quote text that starts like a formula, since a spreadsheet would run it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def to_csv(frame: pd.DataFrame) -> str:
    text_columns = {str(name): column.map(_defused) for name, column in frame.items() if column.dtype.kind == "O"}
    return frame.assign(**text_columns).to_csv(index=False, lineterminator="\n")
