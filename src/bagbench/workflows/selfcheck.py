"""Find what this machine can resolve, by comparing the build with itself, with and without planted slowdowns."""

import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace

from bagbench.engine.engine import started
from bagbench.engine.groups import Group
from bagbench.engine.hold import Hold
from bagbench.engine.plan import Plan
from bagbench.engine.protocol import KernelTime, TakeSamples
from bagbench.engine.schedule import Quota
from bagbench.engine.stopping import FixedPasses, UntilDeadline
from bagbench.judge.comparison import Comparison
from bagbench.judge.thresholds import DEFAULT_THRESHOLD, Thresholds
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.model.suite import suites
from bagbench.model.sweep import Sweep
from bagbench.model.variant import Variant
from bagbench.model.verdict import Kind
from bagbench.render.selfcheck import ClockCheck, Findings, Resolution
from bagbench.workflows.ab import paired_plan, paired_runs
from bagbench.workflows.recording import record

# The planted slowdowns are a choice. Each shape appears once for each, with the slowdown's position as its seed.
_PLANTED = (0.0, 0.0, 0.0, 0.02, 0.03, 0.05, 0.10, 0.20, 0.30, 0.50)
_FEWEST_PASSES = 4  # Each half needs two, so that the stored comparison has a noise estimate.
_QUOTA = Quota(samples=4, timed_seconds=0.02)  # The turns of `ab`, without its search for rare slow calls.


def resolution_of(base: Run, new: Run) -> Resolution:
    """Judge false alarms at the default threshold, and a planted size at no more than half of itself."""
    limits = {f"seed:{seed}-": min(size / 2, DEFAULT_THRESHOLD) for seed, size in enumerate(_PLANTED) if size}
    same_build: Counter[str] = Counter()
    kinds_by_size = defaultdict(list)
    comparison = Comparison(base, new, Thresholds(limits))
    for verdict in comparison.verdicts:
        if verdict.ratio is None:
            continue
        size = _PLANTED[comparison.cases[verdict.id]["seed"]]
        if size == 0:
            same_build[verdict.kind.value] += 1
        else:
            kinds_by_size[size].append(verdict.kind)
    caught = {size: (kinds.count(Kind.SLOWER), len(kinds)) for size, kinds in sorted(kinds_by_size.items())}
    return Resolution(same_build, caught)


def _part(run: Run, processes: range) -> Run:
    """Return some of a run's processes as a stored run of their own."""
    outcomes = {}
    for case_id, outcome in run.outcomes.items():
        replicates = [replicate for replicate in outcome.replicates if replicate.process in processes]
        outcomes[case_id] = replace(outcome, replicates=replicates)
    return replace(run, outcomes=outcomes, pairing=None)


def _check_gpu_clock(device: str, settings: Settings) -> list[ClockCheck]:
    cases = tuple(Case({**shape, "device": device}) for suite in suites() for shape in suite.long_kernel_cases)
    checks = {}

    def compare_clocks(hold: Hold, group: Group, quota: Quota) -> int:
        (subject,) = hold.live
        timed = hold.ask(subject, TakeSamples(calls=16, rewarms=[16]))
        if timed and (profiled := hold.ask(subject, KernelTime(calls=8))):
            checks[group.id] = ClockCheck(group.id, timed.samples[0]["seconds"], profiled.value)
        return 1

    sweep = Sweep("selfcheck", cases, required_devices=frozenset([device]))
    once = replace(settings, processes=1)
    with started(Plan(sweep, [Variant()], once)) as engine:
        engine.measure(FixedPasses(once), lambda progress: None, compare_clocks)
    outcomes = engine.pools[0].outcomes
    return [checks.get(case_id) or ClockCheck(case_id, problem=outcomes[case_id].reason) for case_id in outcomes]


def selfcheck(device: str, settings: Settings, budget: float) -> Findings:
    rule = UntilDeadline(time.monotonic() + budget, _FEWEST_PASSES, _QUOTA, "selfcheck")
    shapes = [shape for suite in suites() for shape in suite.selfcheck_cases]
    cases = tuple(Case({**shape, "device": device, "seed": seed}) for shape in shapes for seed in range(len(_PLANTED)))
    sides = Variant("base"), Variant("new", slowdowns={case.id: _PLANTED[case["seed"]] for case in cases})
    sweep = Sweep("selfcheck", cases, required_devices=frozenset([device]))
    with started(paired_plan(sweep, sides, settings)) as engine:
        base, new = paired_runs(engine)
        record(engine, rule, [base, new])
    clock = _check_gpu_clock(device, settings) if device != "cpu" else []
    half = engine.passes // 2
    spreads = [outcome.spread or 0.0 for outcome in base.having("measured")]
    return Findings(
        run=base,
        pairs=engine.passes,
        wander=statistics.median(spreads) if spreads else 0.0,
        paired=resolution_of(base, new),
        stored=resolution_of(_part(base, range(half)), _part(new, range(half, engine.passes))),
        clock=clock,
        failures=[f"{outcome.case.id}: {outcome.reason}" for outcome in base.having("failed") + new.having("failed")],
    )
