"""Writes the findings of a search as JSON, as a DataFrame and as a sweep."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagbench.model.case import Case
from bagbench.model.finding import CheckResult, Finding

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
_COLUMNS = ["kind", "id", "case", "axes", "condition", "ratio", "low", "high", "reason", "known_fault"]


def _row(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind.value,
        "id": finding.case.id,
        "case": finding.case.to_dict(),
        "axes": [clause.axis for clause in finding.clauses],
        "condition": finding.condition,
        "ratio": None,
        "low": None,
        "high": None,
        "reason": finding.reason,
        "known_fault": finding.known_fault,
    }


def to_json(result: CheckResult) -> str:
    document = {
        "format": FORMAT,
        "tried": result.tried,
        "seed": result.seed,
        "warnings": list(result.warnings),
        "findings": [_row(finding) for finding in result.findings],
    }
    return json.dumps(document, indent=2) + "\n"


def to_frame(result: CheckResult) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame([_row(finding) for finding in result.findings], columns=_COLUMNS)
    frame.attrs.update(tried=result.tried, seed=result.seed, warnings=list(result.warnings))
    return frame


def typed_values(case: Case, folder: Path) -> dict[str, Any]:
    """Return the values that make the case again from `folder`: those in its id, with the paths of a user's files."""
    values = {"op": case.op, **{axis: case[axis] for axis in case.labels}}
    for axis, code in case.code.items():
        source = os.path.relpath(code.path, folder) if code.path else code.source
        values[axis] = f"{source}:{code.attribute}"
    return values


def to_sweep(result: CheckResult, folder: Path) -> str:
    """Write a block for each finding, for a file in `folder`. JSON spells these values as TOML does."""
    lines = [f"# bagbench check tried {result.tried:,} cases with the seed {result.seed}, and found these."]
    for finding in result.findings:
        lines += ["", f"# {finding.kind.value}: {' '.join(finding.condition.split())}", "[[sweep]]"]
        for axis, value in typed_values(finding.case, folder).items():
            swept = [value] if isinstance(value, tuple) else value
            lines.append(f"{axis} = {json.dumps(swept, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"
