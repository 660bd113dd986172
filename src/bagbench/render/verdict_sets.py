"""Describes what a comparison or a history set against what, and by which method."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bagbench.judge.comparison import Comparison
from bagbench.judge.history import History
from bagbench.judge.references import name_references
from bagbench.judge.thresholds import Thresholds
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.step import ModelStep
from bagbench.model.verdict import Kind, Verdict
from bagbench.render import machine, steps
from bagbench.render.reproduce import ab_command
from bagbench.units import format_share, plural


def _corrected(cases: Mapping[str, Case]) -> str:
    on_cuda = [case.on_cuda for case in cases.values()]
    if on_cuda and all(on_cuda):
        return "CUDA changes are not corrected for the machine's speed; times are as measured."
    changes = "changes on the CPU" if any(on_cuda) else "changes"
    return f"{changes} are corrected for the machine's speed in each run; times are as measured."


def describe_side(run: Run) -> str:
    torch = run.environment.torch
    version = f"torch {torch}" if torch else ""
    parts = dict.fromkeys([run.label, version, run.path])  # The label is often the version.
    return ", ".join(str(part) for part in parts if part)


def _hardware(*runs: Run) -> str:
    return " against ".join(dict.fromkeys(filter(None, (run.environment.hardware for run in runs))))


def _threshold_words(thresholds: Thresholds, least: float = 0) -> str:
    general = max(thresholds.general, least)
    groups = (f"{format_share(share)} for '{text}'" for text, share in thresholds.groups.items() if share > least)
    return ", ".join([format_share(general), *groups])


def _limits(thresholds: Thresholds, verdicts: Sequence[Verdict], cases: Mapping[str, Case]) -> str:
    """Describe the thresholds and the clocks by which a run of ours was judged."""
    compared = [verdict for verdict in verdicts if verdict.ratio is not None]
    sentences = [f"Threshold {_threshold_words(thresholds)}."]
    if any(cases[verdict.id].on_cuda for verdict in compared):
        exception = ""
        if on_wall := sum(verdict.on_wall_time for verdict in compared):
            exception = f", except {on_wall:,} on wall time, which device time cannot judge"
        sentences.append(f"CUDA cases are judged on device time{exception}.")
    if foreign := sum(verdict.foreign for verdict in compared):
        sentences.append(
            f"For {plural(foreign, 'test')} that pytest-benchmark timed by itself, nothing is corrected, and the "
            f"threshold is {_threshold_words(thresholds, thresholds.foreign)}."
        )
    return " ".join(sentences)


def _by_reference(verdicts: Sequence[Verdict], run: Run) -> str:
    """Tell which cases were judged by their ratios to a reference, if any were."""
    compared = [verdict for verdict in verdicts if verdict.ratio is not None and not verdict.foreign]
    if not (count := sum(verdict.by_reference for verdict in compared)):
        return ""
    words = (
        f"changes come from the ratios to the reference, {name_references(run)}, which took turns with the build in "
        f"each run; times are as measured."
    )
    if others := len(compared) - count:
        words += f" For {plural(others, 'case')} without one, the times themselves are compared."
    return words


def _method(comparison: Comparison) -> str:
    thresholds = comparison.thresholds
    if comparison.foreign:
        limit = _threshold_words(thresholds, thresholds.foreign)
        return f"Medians from another tool, without intervals. Threshold {limit}."
    limits = _limits(thresholds, comparison.verdicts, comparison.cases)
    if comparison.paired:
        return f"Paired: each change comes from alternating turns, and new is base with that change. {limits}"
    if words := _by_reference(comparison.verdicts, comparison.new):
        return f"By reference: {words} {limits}"
    if comparison.shares_a_yardstick:
        return f"Unpaired: {_corrected(comparison.cases)} {limits}"
    return f"Unpaired, with no yardstick in common, so the intervals allow for much drift. {limits}"


def _history_method(history: History) -> str:
    thresholds = history.thresholds
    if history.last.run.method is None:
        return (
            "History of another tool's medians, as measured: nothing allows for the machine's speed. "
            f"Threshold {_threshold_words(thresholds, thresholds.foreign)}."
        )
    words = _by_reference(history.verdicts, history.last.run) or _corrected(history.cases)
    return f"History: {words} {_limits(thresholds, history.verdicts, history.cases)}"


def ids_to_reproduce(verdicts: Iterable[Verdict]) -> list[str]:
    """Return the regressions that `ab` can measure again, the largest first."""
    slower = (verdict for verdict in verdicts if verdict.kind is Kind.SLOWER and not verdict.foreign)
    return [verdict.id for verdict in sorted(slower, key=lambda verdict: -(verdict.ratio or 0))]


def _lone_shard(run: Run) -> list[str]:
    """A job may judge each shard by itself, but its conclusion must not pass for that of the whole sweep."""
    return [f"That is shard {run.shard.index}/{run.shard.count} alone"] if run.shard and run.shard.count > 1 else []


def _side_entry(run: Run) -> dict[str, str | None]:
    name = {"name": run.label} if run.label else {}
    return {**name, "path": str(run.path), "id": run.id, "torch": run.environment.torch}


def with_step(verdicts: VerdictSet, step: ModelStep | None, thresholds: Thresholds) -> VerdictSet:
    of_model = replace(verdicts, step=step, step_threshold=thresholds.step)
    if not of_model.effect:
        return of_model
    return replace(of_model, warnings=[*verdicts.warnings, *steps.warnings_of(of_model.effect)])


def of_comparison(comparison: Comparison) -> VerdictSet:
    base = comparison.base
    new = comparison.new
    cases = comparison.cases
    verdicts = VerdictSet(
        comparison.verdicts,
        cases,
        [*machine.warnings_of_comparison(comparison), *comparison.warnings],
        describe_side(base),
        describe_side(new),
        _method(comparison),
        commands={
            case_id: ab_command(cases[case_id], base.environment, new.environment, new, base)
            for case_id in ids_to_reproduce(comparison.verdicts)
        },
        header={"paired": comparison.paired, "base": _side_entry(base), "new": _side_entry(new)},
        names=(base.label or "base", new.label or "new"),
        hardware=_hardware(base, new),
        remarks=[*_lone_shard(new), *machine.in_comparison(comparison)],
    )
    return with_step(verdicts, new.step or base.step, comparison.thresholds)


def of_history(history: History) -> VerdictSet:
    last = history.last
    earlier = history.series.snapshots[:-1]

    def command(case_id: str) -> str:
        trend = history.trends[case_id]
        if trend.cause.is_creep:  # No one run brought the change, so the baseline is set against the last run.
            before = history.snapshot_at(case_id, trend.baseline[-1])
            after = history.snapshot_at(case_id, -1)
        else:
            before = history.snapshot_at(case_id, trend.cause.start - 1)
            after = history.snapshot_at(case_id, trend.cause.start)
        return ab_command(history.cases[case_id], before.environment, after.environment, last.run)

    span = f", from {earlier[0].label}" if earlier else ""
    verdicts = VerdictSet(
        history.verdicts,
        history.cases,
        [*machine.warnings_of_history(history), *history.warnings()],
        f"each case's baseline in {plural(len(earlier), 'earlier run')}{span}",
        describe_side(last.run),
        _history_method(history),
        commands={case_id: command(case_id) for case_id in ids_to_reproduce(history.verdicts)},
        hardware=_hardware(last.run),
        remarks=[*_lone_shard(last.run), *machine.in_history(history)],
    )
    return with_step(verdicts, last.run.step, history.thresholds)
