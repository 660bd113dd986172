"""Stores advice for programs. docs/formats.md describes the file."""

import json
from typing import Any

from bagbench.judge.savings import Advice, Saving

FORMAT = 1


def _entry(saving: Saving) -> dict[str, Any]:
    candidate = saving.candidate
    return {
        "name": candidate.table.name,
        "change": candidate.proposal.title,
        "set": candidate.values,
        "saved_seconds": saving.saved.seconds,
        "low_seconds": saving.saved.low,
        "high_seconds": saving.saved.high,
        "saved_bytes": saving.saved_bytes,
        "same_results": saving.has_same_results,
        "differs": candidate.proposal.differs,
        "line": candidate.proposal.line,
    }


def to_json(advice: Advice) -> str:
    document = {
        "format": FORMAT,
        "warnings": advice.warnings,
        "step_seconds": advice.step_seconds,
        "tried": advice.tried,
        "not_measured": advice.not_measured,
        "tables": [
            {"name": table.name, "seconds": seconds, "peak_bytes": size} for table, seconds, size in advice.costs
        ],
        "changes": list(map(_entry, advice.savings)),
    }
    return json.dumps(document, allow_nan=False) + "\n"
