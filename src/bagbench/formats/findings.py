"""Writes the findings of a search as JSON, as a DataFrame and as a sweep."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bagbench.model.case import Case
from bagbench.model.finding import CheckResult, Finding, FindingKind
from bagbench.model.hunt import HuntResult

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
_COLUMNS = [
    *("kind", "id", "case", "axes", "condition", "ratio", "low", "high", "against"),
    *("way_round", "also_in", "reason", "known_fault"),
]

SearchResult = CheckResult | HuntResult


def _row(finding: Finding) -> dict[str, Any]:
    confirmed = finding.confirmed
    is_cliff = finding.kind is FindingKind.CLIFF
    return {
        "kind": finding.kind.value,
        "id": finding.case.id,
        "case": finding.case.to_dict(),
        "axes": finding.axes,
        "condition": finding.condition,
        "ratio": confirmed.ratio if confirmed else None,
        "low": confirmed.low if confirmed else None,
        "high": confirmed.high if confirmed else None,
        "against": finding.against.to_dict() if is_cliff and finding.against else None,
        "way_round": finding.way_round,
        "also_in": finding.other_operators,
        "reason": finding.reason,
        "known_fault": finding.known_fault,
    }


def _about_the_search(result: SearchResult) -> dict[str, Any]:
    facts: dict[str, Any] = {"tried": result.tried, "seed": result.seed, "warnings": list(result.warnings)}
    if isinstance(result, HuntResult):
        facts["seconds"] = round(result.seconds, 1)
        facts["seconds_beyond_cache"] = round(result.seconds_beyond_cache, 1)
        facts["suspects"] = list(map(_row, result.suspects))
        facts["dispatch"] = list(map(asdict, result.dispatches))
    return facts


def to_json(result: SearchResult) -> str:
    document = {"format": FORMAT, **_about_the_search(result), "findings": list(map(_row, result.findings))}
    return json.dumps(document, indent=2) + "\n"


def to_frame(result: SearchResult) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(map(_row, result.findings)), columns=_COLUMNS)
    frame.attrs.update(_about_the_search(result))
    return frame


def typed_values(case: Case, folder: Path) -> dict[str, Any]:
    """Return the values that make the case again from `folder`: those in its id, with the paths of a user's files."""
    values = {"op": case.op, **{axis: case[axis] for axis in case.labels}}
    for axis, code in case.code.items():
        source = os.path.relpath(code.path, folder) if code.path else code.source
        values[axis] = f"{source}:{code.attribute}"
    return values


def _block(case: Case, remark: str, folder: Path) -> list[str]:
    """JSON spells these values as TOML does."""
    lines = ["", f"# {' '.join(remark.split())}", "[[sweep]]"]
    for axis, value in typed_values(case, folder).items():
        swept = [value] if isinstance(value, tuple) else value
        lines.append(f"{axis} = {json.dumps(swept, ensure_ascii=False)}")
    return lines


def to_sweep(result: SearchResult, folder: Path) -> str:
    """Write a block for each finding and suspect, and for what a cliff is set against, for a file in `folder`."""
    command = "hunt" if isinstance(result, HuntResult) else "check"
    lines = [f"# bagbench {command} tried {result.tried:,} cases with the seed {result.seed}, and found these."]
    for finding in result.findings:
        lines += _block(finding.case, f"{finding.kind.value}: {finding.condition}", folder)
        if finding.kind is FindingKind.CLIFF and finding.against:
            lines += _block(finding.against, "The case above should be as fast as this one.", folder)
    for suspect in result.suspects if isinstance(result, HuntResult) else ():
        lines += _block(suspect.case, f"suspect, not confirmed: {suspect.condition}", folder)
    return "\n".join(lines) + "\n"
