"""Shows where two builds differ, for the terminal, for a PyTorch bug report, and as JSON."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bagbench.engine.instructions import Counts
from bagbench.formats import verdict_files
from bagbench.judge.environments import differing_facts, facts
from bagbench.judge.status import ExitStatus, highest
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.environment import Environment
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind, Verdict
from bagbench.render import metrics
from bagbench.render.outline import BulletList, CodeBlock, Grid, Heading, Part
from bagbench.render.profile_tables import LONGEST_NAME, ROWS_SHOWN, count_rows, count_table, finding, time_table
from bagbench.render.verdicts import column_names, conclusion, untimed_lines
from bagbench.stats.attribution import Attribution, attribute
from bagbench.stats.profiles import Contribution, PartKind
from bagbench.units import format_bytes, format_seconds

_LEAST_CHANGE = 0.005  # A choice: a smaller change can come from the luck of a build's layout in memory.
_JSON_LISTS = {
    "contributions": (PartKind.OPERATOR, PartKind.KERNEL, PartKind.OUTSIDE),
    "functions": (PartKind.FUNCTION,),
    "native": (PartKind.NATIVE,),
}
_ALWAYS_SHOWN = ("torch", "compiler", "CPU capability", "OpenMP", "CUDA", "Python", "hardware", "system")


class ScriptFile(NamedTuple):
    path: Path
    text: str


@dataclass(frozen=True)
class Account:
    """The profile of one case. Each pair is (base, new)."""

    contributions: list[Contribution]
    functions: list[Contribution]
    plain_seconds: float
    profiler_seconds: tuple[float, float]
    allocated_bytes: tuple[float, float]
    traces: tuple[Path, Path]
    scripts: dict[str, ScriptFile]  # The key is "both", or else "base" and "new" for the sides that have one.
    rank: int | None = None  # The rank that was profiled, if the case has several.


@dataclass(frozen=True)
class Explanation:
    verdicts: VerdictSet
    accounts: dict[str, Account]
    problems: dict[str, Outcome]  # The cases that were timed, but could not be profiled.
    environments: tuple[Environment, Environment]
    counts: dict[str, tuple[Counts, Counts] | str] = field(default_factory=dict)  # A string says why there are none.

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.verdicts.warnings)
        for case_id, outcome in self.problems.items():
            warnings.append(f"{case_id} could not be profiled: {outcome.reason}")
        for case_id, counts in self.counts.items():
            if isinstance(counts, str):
                warnings.append(f"{case_id} has no instruction counts: {counts}")
        return warnings

    @property
    def exit_status(self) -> int:
        """A case that fails under the profiler has failed, and any other that was not profiled leaves no answer."""
        statuses = [ExitStatus(self.verdicts.exit_status)]
        for outcome in self.problems.values():
            statuses.append(ExitStatus.REGRESSION if outcome.status == "failed" else ExitStatus.NO_ANSWER)
        return int(highest(statuses))


def _attribution(verdict: Verdict, account: Account) -> Attribution | None:
    """There is something to explain only if the whole interval lies on one side of no change, and not close to it."""
    assert verdict.ratio and verdict.base_seconds
    if (verdict.low or 0) < 1 + _LEAST_CHANGE and (verdict.high or math.inf) > 1 - _LEAST_CHANGE:
        return None
    kernel_seconds = sum(part.base_seconds for part in account.contributions if part.kind is PartKind.KERNEL)
    on_device = kernel_seconds > verdict.base_seconds / 2  # Otherwise the verdict is on the host's wall time.
    change = (verdict.ratio - 1) * (verdict.base_seconds if on_device else account.plain_seconds)
    profiler_gap = abs(account.profiler_seconds[1] - account.profiler_seconds[0])
    return attribute([*account.contributions, *account.functions], change, profiler_gap, on_device)


def _remarks(account: Account) -> Iterator[str]:
    parts = account.contributions
    if added := [part.name[:LONGEST_NAME] for part in parts if part.base_calls == 0]:
        yield f"Only on the new side: {', '.join(added)}."
    if removed := [part.name[:LONGEST_NAME] for part in parts if part.new_calls == 0]:
        yield f"Only on the base side: {', '.join(removed)}."
    base_bytes, new_bytes = account.allocated_bytes
    yield f"Allocated per call: {format_bytes(base_bytes)} on the base side, {format_bytes(new_bytes)} on the new."
    before, after = map(format_seconds, account.profiler_seconds)
    yield f"The profiler adds {before} to a call on the base side, and {after} on the new. That is in this table."
    if any(part.kind is PartKind.KERNEL for part in parts):
        yield "Kernels run while the host works, so their times and the operators' do not add up."


def _builds(explanation: Explanation) -> Grid:
    base, new = map(facts, explanation.environments)
    rows = {name: [name, base.get(name, "none"), new.get(name, "none")] for name in _ALWAYS_SHOWN}
    rows |= {fact[0]: list(fact) for fact in differing_facts(*explanation.environments)}
    shown = [[name, before, "the same" if before == after else after] for name, before, after in rows.values()]
    return Grid("The two builds", ["what", "base", "new"], [], shown)


def _case(verdict: Verdict, explanation: Explanation, for_tracker: bool) -> Iterator[Part]:
    account = explanation.accounts[verdict.id]
    names = column_names(explanation.verdicts)
    yield from ("", Heading(verdict.id))
    if len(explanation.accounts) > 1:  # A lone case's finding is the report's first line.
        yield finding(verdict, _attribution(verdict, account))
    if verdict.note:
        yield f"Note: {verdict.note}."
    if account.rank is not None:
        yield f"The tables are of rank {account.rank}. The traces, allocations and instructions are of rank 0."
    yield time_table("Self time per call by function, less the profiler's cost", account.functions, names)
    yield time_table("Self time per call by operator, under torch's profiler", account.contributions, names)
    yield from ("", *_remarks(account))
    if isinstance(counts := explanation.counts.get(verdict.id), tuple):
        yield from count_table(*counts, names, explanation.environments[1].cpu_capability)
    if not for_tracker:
        yield from (f"  {path}" for path in account.traces)
        yield from (f"  {script.path}" for script in account.scripts.values())
    else:
        titles = {"both": "with each build", "base": f"for {names[0]}", "new": f"for {names[1]}"}
        for side, script in account.scripts.items():
            yield CodeBlock(f"To reproduce, run this {titles[side]}", script.text, "python")


def outline(explanation: Explanation, for_tracker: bool) -> Iterator[Part]:
    """Yield the report. With `for_tracker`, it holds the scripts themselves, and no paths."""
    verdicts = explanation.verdicts
    base, new = (environment.torch for environment in explanation.environments)
    sides = f"torch {base} to {new}" if verdicts.names == ("base", "new") else " to ".join(verdicts.names)
    profiled = [verdict for verdict in verdicts.records if verdict.id in explanation.accounts]
    profiled.sort(key=lambda verdict: (verdict.kind is not Kind.SLOWER, -abs(math.log(verdict.ratio or 1))))
    if profiled:
        worst = profiled[0]
        sentence = finding(worst, _attribution(worst, explanation.accounts[worst.id]))
        yield sentence if len(profiled) == 1 else f"{sentence.removesuffix('.')} (in {worst.id})."
    yield Heading(f"{sides}. {conclusion(verdicts)}")
    if for_tracker and explanation.warnings:
        yield BulletList("Warnings", explanation.warnings)
    yield _builds(explanation)
    for verdict in profiled:
        yield from _case(verdict, explanation, for_tracker)
    unprofiled = [
        *(f"{case_id}: {outcome.reason}" for case_id, outcome in explanation.problems.items()),
        *untimed_lines(verdict for verdict in verdicts.records if verdict.ratio is None),
    ]
    if unprofiled:
        yield BulletList("Not profiled", unprofiled)
    yield from metrics.outline(verdicts.records, column_names(verdicts), ROWS_SHOWN)
    yield ""
    yield "The verdict was timed without a profiler. ? marks a change that is within the noise."
    yield "The C++ under a call holds its operators. Outside any operator are Python, dispatch and autograd."


def _by_side(pair: tuple[object, object]) -> dict[str, object]:
    base, new = pair
    return {"base": base, "new": new}


def _account_keys(verdict: Verdict, account: Account) -> dict[str, Any]:
    attribution = _attribution(verdict, account)
    causes = attribution.causes if attribution else []
    scripts = {side: script.path for side, script in account.scripts.items()}
    return {
        "causes": [{"name": part.name, "share": share} for part, share in causes],
        "rank": account.rank,
        "unexplained": attribution.unexplained if attribution else None,
        "profiler_seconds": _by_side(account.profiler_seconds),
        "allocated_bytes": _by_side(account.allocated_bytes),
        "traces": _by_side(account.traces),
        "scripts": scripts,
        "script": scripts.get("both") or scripts.get("new"),
    }


def to_json(explanation: Explanation) -> str:
    """Write a verdict file, with the profile added to each case."""
    verdicts = {verdict.id: verdict for verdict in explanation.verdicts.records}
    document = json.loads(verdict_files.to_json(explanation.verdicts))
    for entry in document["cases"]:
        account = explanation.accounts.get(entry["id"])
        parts = [*account.contributions, *account.functions] if account else []
        for key, kinds in _JSON_LISTS.items():
            entry[key] = [{**asdict(part), "is_clear": part.is_clear} for part in parts if part.kind in kinds]
        if isinstance(counts := explanation.counts.get(entry["id"]), tuple):
            entry["instructions"] = [count._asdict() for count in count_rows(*counts)]
        if account:
            entry |= _account_keys(verdicts[entry["id"]], account)
    document["warnings"] = explanation.warnings
    document["exit_status"] = explanation.exit_status
    document["differences"] = {
        name: {"base": base, "new": new} for name, base, new in differing_facts(*explanation.environments)
    }
    return json.dumps(document, default=str) + "\n"
