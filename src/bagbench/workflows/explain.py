"""Time two variants side by side, then profile them in processes of their own."""

import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from bagbench.engine.engine import started
from bagbench.engine.groups import Group, Subject
from bagbench.engine.hold import Hold
from bagbench.engine.plan import Plan
from bagbench.engine.protocol import Profile, WriteTrace
from bagbench.engine.schedule import Quota, turn_orders
from bagbench.engine.stopping import FixedPasses
from bagbench.files import write_text
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.settings import Settings
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.render.explanation import Account, Explanation, ScriptFile
from bagbench.render.progress import ProgressBar
from bagbench.render.script import reproducer
from bagbench.render.verdict_sets import of_comparison
from bagbench.stats.profiles import (
    Turns,
    contributions,
    function_contributions,
    of_one_rank,
    plain_seconds,
    profiler_costs,
)
from bagbench.workflows.ab import measure_pair
from bagbench.workflows.counting import count_instructions

# The sizes are all choices. More pairs or turns would narrow the intervals, and take longer.
_PAIRS = 4
_TURNS = 8
_PROFILED_SECONDS = 0.002  # A turn aims at this long, so that short calls are averaged and long ones run once.
_MOST_CALLS = 10  # torch's profiler records every event of every call.
_MOST_FUNCTION_CALLS = 100  # Python's profiler keeps only sums, so it can average more calls.
_TRACED_CALLS = 3  # A few calls show the pattern and keep the trace small.


def _stem(case: Case) -> str:
    """Turn the id into a name that every file system takes."""
    readable = re.sub(r"[^A-Za-z0-9_-]", "", case.id)[:150]
    digest = hashlib.sha256(case.id.encode()).hexdigest()[:6]
    return f"{readable}-{digest}"


class _Profiler:
    """The engine calls this profiler in place of the timed turns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pairs: dict[str, list[Turns]] = defaultdict(list)
        self.allocated: dict[Subject, float] = {}

    def _trace_path(self, subject: Subject) -> Path:
        return self.folder / f"{_stem(subject.case)}.{subject.pool.variant.name}.trace.json"

    def __call__(self, hold: Hold, group: Group, quota: Quota) -> int:
        subjects = hold.live
        slowest = max(subject.call_seconds for subject in subjects)
        calls = max(round(_PROFILED_SECONDS / slowest), 1)
        request = Profile(min(calls, _MOST_CALLS), min(calls, _MOST_FUNCTION_CALLS))
        base, new = group.subjects
        turns: list[tuple[dict[str, Any], dict[str, Any]]] = []
        for order in turn_orders(subjects, 1 + _TURNS):
            replies = {subject: reply for subject in order if (reply := hold.ask(subject, request))}
            if len(replies) < len(group.subjects):
                return len(turns)
            turns.append((replies[base].values, replies[new].values))
        self.pairs[group.id].append(turns[1:])  # The first turn starts the profiler itself.
        for subject in subjects:
            if subject not in self.allocated:
                self._write_trace(hold, subject)
        return len(turns)

    def _write_trace(self, hold: Hold, subject: Subject) -> None:
        path = self._trace_path(subject).absolute()
        if reply := hold.ask(subject, WriteTrace(_TRACED_CALLS, str(path))):
            self.allocated[subject] = reply.value

    def _write_scripts(self, group: Group, allocator: str) -> dict[str, ScriptFile]:
        base, new = group.subjects
        texts = {"base": reproducer(base.case, allocator), "new": reproducer(new.case, allocator)}
        if texts["base"] == texts["new"]:
            texts = {"both": texts["new"]}
        scripts = {}
        for side, text in texts.items():
            if text:
                ending = ".py" if side == "both" else f".{side}.py"
                scripts[side] = ScriptFile(self.folder / f"{_stem(new.case)}{ending}", text)
                write_text(scripts[side].path, text)
        return scripts

    def account(self, group: Group, allocator: str) -> Account:
        base, new = group.subjects
        rank, pairs = of_one_rank(self.pairs[group.id])
        return Account(
            contributions(pairs),
            function_contributions(pairs),
            plain_seconds(pairs),
            profiler_costs(pairs),
            (self.allocated[base], self.allocated[new]),
            (self._trace_path(base), self._trace_path(new)),
            self._write_scripts(group, allocator),
            rank,
        )


def explain(
    sweep: Sweep,
    sides: tuple[Variant, Variant],
    settings: Settings,
    thresholds: Thresholds,
    budget: float | None,
    folder: Path,
    counts_instructions: bool = False,
) -> Explanation:
    comparison = measure_pair(sweep, sides, settings, thresholds, budget, folder)
    timed = set(comparison.compared["id"])
    cases = tuple(case for case in sweep.cases if case.id in timed)
    accounts = {}
    problems = {}
    counts = {}
    if cases:
        profiler = _Profiler(folder)
        plan = Plan(replace(sweep, cases=cases), sides, replace(settings, processes=_PAIRS))
        with started(plan) as engine, ProgressBar() as bar:
            engine.measure(FixedPasses(plan.settings, "profiling"), bar.show, profiler)
        for group in engine.groups.values():
            if ended := [subject.outcome for subject in group.subjects if not subject.is_live]:
                problems[group.id] = ended[0]
            else:
                accounts[group.id] = profiler.account(group, engine.plan.settings.allocator)
        if counts_instructions:
            explained = [engine.groups[case_id] for case_id in accounts]
            counts = count_instructions(explained, engine.plan.settings.allocator)
    environments = comparison.base.environment, comparison.new.environment
    return Explanation(of_comparison(comparison), accounts, problems, environments, counts)
