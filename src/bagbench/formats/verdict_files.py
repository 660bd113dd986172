"""Stores verdicts for programs, as JSON and CSV."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from bagbench.errors import InputError
from bagbench.files import read_text
from bagbench.judge.verdict_set import VerdictSet
from bagbench.judge.verdict_table import FLAGS, METRIC_NUMBERS, NUMBERS, TEXTS, metric_row, to_row
from bagbench.model.case import Case
from bagbench.model.metric import METRICS
from bagbench.model.verdict import Kind, MetricKind, MetricVerdict, Reason, Verdict

FORMAT = 1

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


def _entry(verdict: Verdict, case: Case) -> dict[str, Any]:
    metrics = {name: metric_row(own) for name, own in verdict.metrics.items()}
    return {"id": verdict.id, "case": case.to_dict(), **to_row(verdict), "metrics": metrics}


def to_json(verdicts: VerdictSet) -> str:
    document = {
        "format": FORMAT,
        "warnings": verdicts.warnings,
        **verdicts.header,
        "method": verdicts.method,
        "hardware": verdicts.hardware,
        "strict": verdicts.strict,
        "exit_status": verdicts.exit_status,
        "cases": [_entry(verdict, verdicts.cases[verdict.id]) for verdict in verdicts.records],
    }
    return json.dumps(document, allow_nan=False) + "\n"


def _reason(row: dict[str, Any], kind: Kind, note: str) -> Reason:
    try:
        return Reason(row.get("reason"))
    except ValueError:
        usual = _USUAL_REASONS.get(kind, Reason.MEASURED)
        if kind not in (Kind.INCONCLUSIVE, Kind.UNSUPPORTED):
            return usual
        return next((reason for start, reason in _REASONS_BY_OLD_NOTE.items() if note.startswith(start)), usual)


def _metric(row: dict[str, Any]) -> MetricVerdict:
    numbers: dict[str, Any] = {name: float(row[name]) for name in METRIC_NUMBERS if row.get(name) is not None}
    texts: dict[str, Any] = {name: str(row.get(name) or "") for name in ("accepted_by", "baseline")}
    return MetricVerdict(MetricKind(row["verdict"]), **numbers, **texts, enforced=bool(row.get("enforced")))


def from_row(row: dict[str, Any]) -> Verdict:
    """Read a verdict. Raise ValueError, KeyError or TypeError if the row is damaged."""
    kind = Kind(row["verdict"])
    note = str(row.get("note") or "")
    given: dict[str, Any] = {name: float(row[name]) for name in NUMBERS if row.get(name) is not None}
    if not 0 < given.get("ratio", 1) < math.inf:
        raise ValueError("a case has an impossible ratio")
    given |= {name: str(row.get(name) or "") for name in TEXTS} | {name: bool(row.get(name)) for name in FLAGS}
    given["metrics"] = {name: _metric(own) for name, own in row.get("metrics", {}).items() if name in METRICS}
    processes = None if row.get("processes") is None else int(row["processes"])
    return Verdict(str(row["id"]), kind, _reason(row, kind, note), processes=processes, note=note, **given)


def _from_document(document: dict[str, Any]) -> VerdictSet:
    cases = {str(row["id"]): Case.stored(row["case"], row["id"]) for row in document["cases"]}
    records = list(map(from_row, document["cases"]))
    if len(cases) < len(records):
        raise ValueError("a case is repeated")
    header: dict[str, Any] = {side: document[side] for side in ("base", "new") if side in document}
    base, new = (", ".join(map(str, filter(None, header.get(side, {}).values()))) for side in ("base", "new"))
    warnings = list(map(str, document["warnings"]))
    method = str(document.get("method", ""))
    first, second = (str(header.get(side, {}).get("name", side)) for side in ("base", "new"))
    strict = bool(document.get("strict"))
    own: dict[str, Any] = {"names": (first, second), "hardware": str(document.get("hardware", ""))}
    return VerdictSet(records, cases, warnings, base, new, method, header=header, strict=strict, **own)


def read_verdicts(path: Path) -> VerdictSet | None:
    """Read a verdict file, or return None for a file of another kind."""
    try:
        document = json.loads(read_text(path))
        if "verdict" not in document["cases"][0]:
            return None
    except (ValueError, LookupError, TypeError):
        return None
    try:
        if document["format"] <= FORMAT:
            return _from_document(document)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: is a damaged verdict file ({error}). Give the two runs instead.") from None
    raise InputError(f"{path}: has format {document['format']}, newer than this release's {FORMAT}. Upgrade bagbench.")


def _defused(cell: object) -> object:
    """Quote text that starts like a formula, since a spreadsheet would run it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def to_csv(frame: pd.DataFrame) -> str:
    text = {str(name): column.map(_defused) for name, column in frame.items() if column.dtype.kind == "O"}
    return frame.assign(**text).to_csv(index=False, lineterminator="\n")
