"""The journal holds a search's finished comparisons. It is removed at the end, so only an unfinished search resumes."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from bagbench.files import write_text
from bagbench.formats.verdict_files import from_row
from bagbench.judge.bisection import Gap, Result, Step
from bagbench.judge.verdict_table import to_row
from bagbench.model.case import Case
from bagbench.render.progress import warn
from bagbench.units import plural

_FORMAT = 2


def _from_format_1(case_id: str, step: Step, stored: list[Any]) -> Result:
    """Read a result of format 1.

    Its note is `status: reason` for the first build without a time. Only the verdict tells of the second.
    """
    kind, ratio, low, high, note, builds_without_time = stored
    status, _, reason = note.partition(": ")
    gaps = [Gap(build, status, reason) for build in builds_without_time]
    if len(gaps) == 2 and (kind == "failed") != (status == "failed"):
        gaps[1] = Gap(step.new, "failed" if kind == "failed" else "unsupported", "its reason was not kept")
    row = {"id": case_id, "verdict": kind, "ratio": ratio, "low": low, "high": high, "note": note}
    return Result(from_row(row), tuple(gaps))


def _from_format_2(case_id: str, step: Step, stored: dict[str, Any]) -> Result:
    return Result(from_row(stored), tuple(Gap(*gap) for gap in stored["gaps"]))


def _to_stored(result: Result) -> dict[str, Any]:
    return {**to_row(result.verdict), "gaps": result.gaps}


_READERS = {1: _from_format_1, 2: _from_format_2}


class Journal:
    def __init__(self, path: Path, restart: bool) -> None:
        self.path = path
        self.steps: dict[Step, dict[str, Result]] = defaultdict(dict)
        self.comparisons = 0
        if path.exists() and not restart:
            try:
                self._read()
            except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
                self.steps = defaultdict(dict)
                self.comparisons = 0
                warn([f"{path} cannot be read, so the search starts again."])

    def _read(self) -> None:
        document = json.loads(self.path.read_bytes())
        read: Any = _READERS[document["format"]]
        for entry in document["steps"]:
            step = Step(*entry["step"])
            self.steps[step] = {case_id: read(case_id, step, stored) for case_id, stored in entry["cases"].items()}
        self.comparisons = int(document["comparisons"])
        print(f"Resuming after {plural(self.comparisons, 'comparison')}; --restart begins anew.", file=sys.stderr)

    def add(self, step: Step, results: dict[str, Result]) -> None:
        self.steps[step] |= results
        self.comparisons += 1
        steps = [
            {"step": done, "cases": {case_id: _to_stored(result) for case_id, result in cases.items()}}
            for done, cases in self.steps.items()
        ]
        write_text(self.path, json.dumps({"format": _FORMAT, "comparisons": self.comparisons, "steps": steps}))

    def of(self, case: Case) -> dict[Step, Result]:
        return {step: cases[case.id] for step, cases in self.steps.items() if case.id in cases}
