"""Shows where two builds differ, for the terminal, for a PyTorch bug report, and as JSON."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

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
from bagbench.render.profile_tables import ROWS_SHOWN, count_rows, count_table, finding, time_table
from bagbench.render.verdicts import column_names, conclusion, untimed_lines
from bagbench.stats.attribution import Attribution, attribute
from bagbench.stats.profiles import Contribution, PartKind
from bagbench.units import format_bytes, format_seconds

_LEAST_CHANGE = 0.005  # A smaller change can come from the luck of a build's layout in memory.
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
    """An account holds the profile of one case. Each pair is (base, new)."""

    contributions: list[Contribution]
    functions: list[Contribution]
    plain_seconds: float
    profiler_seconds: tuple[float, float]
    allocated_bytes: tuple[float, float]
    traces: tuple[Path, Path]
    scripts: dict[str, ScriptFile]  # The key is "both", or else "base" and "new" for the sides that have one.
    rank: int | None = None  # Of several ranks, this one was profiled.


@dataclass(frozen=True)
class Explanation:
    verdicts: VerdictSet
    accounts: dict[str, Account]
    problems: dict[str, Outcome]  # These cases were timed, but could not be profiled.
    environments: tuple[Environment, Environment]
    counts: dict[str, tuple[Counts, Counts] | str] = field(default_factory=dict)  # A string says why there are none.

    @property
    def warnings(self) -> list[str]:
        unprofiled = (f"{i} could not be profiled: {outcome.reason}" for i, outcome in self.problems.items())
        uncounted = (f"{i} has no instruction counts: {why}" for i, why in self.counts.items() if isinstance(why, str))
        return [*self.verdicts.warnings, *unprofiled, *uncounted]

    @property
    def exit_status(self) -> int:
        """Return the status. A case that fails under the profiler has failed, and one not profiled leaves no answer."""
        failed = (outcome.status == "failed" for outcome in self.problems.values())
        own = (ExitStatus.REGRESSION if has_failed else ExitStatus.NO_ANSWER for has_failed in failed)
        return int(highest([ExitStatus(self.verdicts.exit_status), *own]))


def _attribution(verdict: Verdict, account: Account) -> Attribution | None:
    """There is something to explain only if the whole interval lies on one side of no change, and not close to it."""
    assert verdict.ratio and verdict.base_seconds
    if (verdict.low or 0) < 1 + _LEAST_CHANGE and (verdict.high or math.inf) > 1 - _LEAST_CHANGE:
        return None
    kernel_seconds = sum(part.base_seconds for part in account.contributions if part.kind is PartKind.KERNEL)
    on_device = kernel_seconds > verdict.base_seconds / 2  # Otherwise the verdict is on the host's wall time.
    change = (verdict.ratio - 1) * (verdict.base_seconds if on_device else account.plain_seconds)
    gap = abs(account.profiler_seconds[1] - account.profiler_seconds[0])
    return attribute([*account.contributions, *account.functions], change, gap, on_device)


def _remarks(account: Account) -> Iterator[str]:
    parts = account.contributions
    for words, names in (
        ("Only on the new side", [part.name[:100] for part in parts if part.base_calls == 0]),
        ("Only on the base side", [part.name[:100] for part in parts if part.new_calls == 0]),
    ):
        if names:
            yield f"{words}: {', '.join(names)}."
    yield "Allocated per call: {} on the base side, {} on the new.".format(*map(format_bytes, account.allocated_bytes))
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
        yield from (f"  {path}" for path in (*account.traces, *(own.path for own in account.scripts.values())))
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
        first = finding(profiled[0], _attribution(profiled[0], explanation.accounts[profiled[0].id]))
        yield first if len(profiled) == 1 else f"{first.removesuffix('.')} (in {profiled[0].id})."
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


def to_json(explanation: Explanation) -> str:
    verdicts = {verdict.id: verdict for verdict in explanation.verdicts.records}
    document = json.loads(verdict_files.to_json(explanation.verdicts))
    for entry in document["cases"]:
        account = explanation.accounts.get(entry["id"])
        parts = [*account.contributions, *account.functions] if account else []
        for key, kinds in _JSON_LISTS.items():
            entry[key] = [{**asdict(part), "is_clear": part.is_clear} for part in parts if part.kind in kinds]
        if isinstance(counts := explanation.counts.get(entry["id"]), tuple):
            entry["instructions"] = [
                dict(zip(("name", "base", "new"), row, strict=True)) for row in count_rows(*counts)
            ]
        if account:
            found = _attribution(verdicts[entry["id"]], account)
            entry["causes"] = [{"name": part.name, "share": share} for part, share in found.causes] if found else []
            entry["rank"] = account.rank
            entry["unexplained"] = found and found.unexplained
            for name in ("profiler_seconds", "allocated_bytes", "traces"):
                entry[name] = dict(zip(("base", "new"), getattr(account, name), strict=True))
            entry["scripts"] = paths = {side: script.path for side, script in account.scripts.items()}
            entry["script"] = paths.get("both") or paths.get("new")
    differences = {name: {"base": old, "new": now} for name, old, now in differing_facts(*explanation.environments)}
    own = {"warnings": explanation.warnings, "exit_status": explanation.exit_status, "differences": differences}
    return json.dumps(document | own, default=str) + "\n"
