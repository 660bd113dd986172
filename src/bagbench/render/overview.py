"""Holds what `report` and `gate` say in words and tables. The page adds charts."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bagbench.judge.environments import differing_facts
from bagbench.judge.history import History
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.render import verdicts as verdict_report
from bagbench.render.limit_tables import about_limits, every_multiple
from bagbench.render.machine import changes_of_reference
from bagbench.render.outline import BulletList, CodeBlock, Grid, Heading, Part, shortened
from bagbench.render.steps import shares
from bagbench.render.summary import summary, varied_axes
from bagbench.render.verdict_sets import describe_side
from bagbench.render.verdicts import ROWS_SHOWN
from bagbench.stats.baselines import ChangePoint
from bagbench.units import format_change, format_seconds, plural

_MOST_BUILDS_IN_TEXT = 12  # A choice: each build takes a column, and more would be too wide to read.
_USUAL_SETTINGS = {name: getattr(Settings, name) for name in ("allocator", "pin", "min_time")}


@dataclass(frozen=True)
class View:
    """A view holds one series, and the verdicts on its last run if there is anything to judge it by."""

    history: History
    verdicts: VerdictSet | None
    is_pair: bool = False  # A pair is two runs that were compared directly, whatever their machines.
    read_last: Callable[[], Run | None] = lambda: None  # A history keeps no samples, so they are read again.

    @property
    def name(self) -> str:
        snapshots = self.history.series.snapshots
        # A run that asked for the GPUs describes the machine better than one that did not.
        with_gpus = [snapshot for snapshot in snapshots if snapshot.environment.gpus]
        run = (with_gpus or snapshots)[-1].run
        unusual = {
            name: run.settings[name]
            for name, usual in _USUAL_SETTINGS.items()
            if run.settings.get(name, usual) != usual
        }
        if run.pairing:
            unusual["paired"] = True
        conditions = [f"{name}: {value}" for name, value in {**unusual, **run.environment.variables}.items()]
        return ", ".join([run.environment.hardware or "unknown hardware", *conditions, plural(len(snapshots), "run")])

    @cached_property
    def last_run(self) -> Run | None:
        """The last run with its samples, if it is at hand. A merged run keeps only this machine's cases."""
        run = self.read_last()
        if run is None:
            return None
        on_this_machine = self.history.last.outcomes
        outcomes = {case_id: outcome for case_id, outcome in run.outcomes.items() if case_id in on_this_machine}
        return replace(run, outcomes=outcomes)


@dataclass(frozen=True)
class Overview:
    verdicts: VerdictSet | None
    views: list[View]  # The view that the verdicts are about comes first.
    warnings: list[str] = field(default_factory=list)  # The verdicts have further warnings.

    @property
    def all_warnings(self) -> list[str]:
        if self.verdicts:
            return [*self.warnings, *self.verdicts.warnings]
        return list(self.warnings)


def _short_list(title: str, items: Sequence[str], most: int) -> BulletList:
    rows = shortened([[item] for item in items], most)
    return BulletList(title, [row[0] for row in rows])


def _one_run(view: View, most: int) -> Iterator[Part]:
    last = view.history.last
    statuses = Counter(outcome.status for outcome in last.outcomes.values())
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    label = "Failure in one run" if "failed" in statuses else "One run"
    yield Heading(f"{label} on {last.environment.hardware or 'unknown hardware'}: {tally}")
    yield f"{describe_side(last.run)}, partial" if last.run.partial else describe_side(last.run)

    failures = []
    reasons: Counter[str] = Counter()
    for case_id, outcome in last.outcomes.items():
        if outcome.status == "failed":
            failures.append(f"{case_id}: {outcome.reason}")
        elif outcome.status != "measured":
            reasons[f"{outcome.status}: {outcome.reason}"] += 1
    if failures:
        yield _short_list("Failed", failures, most)
    if reasons:
        lines = [f"{plural(count, 'case')} {reason}" for reason, count in reasons.most_common()]
        yield _short_list("Not measured", lines, most)
    if view.last_run:
        yield from shares(view.last_run, most)
        yield from about_limits(view.last_run.having("measured"))
    if view.last_run and (varied := varied_axes(view.last_run)):
        yield from summary(view.last_run, varied, view.history.thresholds, is_brief=True)


def state_of_machine(view: View, first_view: View) -> str:
    """Give a series' conclusion with its last build, since it says nothing of the builds that it has not run."""
    conclusion = verdict_report.conclusion(view.verdicts) if view.verdicts else "Nothing to compare"
    sentence = f"{conclusion.rstrip('.')}. Its last run is of {view.history.last.label}"
    judged_build = first_view.history.last.build
    if all(snapshot.build != judged_build for snapshot in view.history.series.snapshots):
        return f"{sentence}, and it has not run {judged_build}."
    return f"{sentence}."


def lead(overview: Overview, most: int, with_warnings: bool = True) -> Iterator[Part]:
    """Yield the conclusion, which opens the report. Warnings follow the lines that say what was measured."""
    if verdicts := overview.verdicts:
        parts = list(verdict_report.outline(verdicts, most, with_warnings=False))
        opening_lines = 4 if verdicts.hardware else 3
    else:
        parts = list(_one_run(overview.views[0], most))
        opening_lines = 2
    yield from parts[:opening_lines]
    if with_warnings and overview.all_warnings:
        yield _short_list("Warnings", overview.all_warnings, most)
    yield from parts[opening_lines:]
    if len(overview.views) > 1:
        lines = [f"{view.name}: {state_of_machine(view, overview.views[0])}" for view in overview.views]
        yield _short_list("Unlike machines and settings, kept apart", lines, most)


def _direction(change: ChangePoint) -> str:
    if change.is_creep:
        return "creeping up" if change.size > 0 else "creeping down"
    return "slower" if change.size > 0 else "faster"


def _change_points(view: View, most: int) -> Iterator[Part]:
    """Yield a table with a row for each run and direction, the latest first."""
    if view.is_pair:
        return
    snapshots = view.history.series.snapshots
    sizes_by_start: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for case_id, snapshot, change in view.history.changes():
        sizes_by_start[snapshots.index(snapshot), _direction(change)][case_id] = change.size
    rows = []
    for start, direction in sorted(sizes_by_start, key=lambda key: -key[0]):
        sizes = sizes_by_start[start, direction]
        case_id, largest = max(sizes.items(), key=lambda item: abs(item[1]))
        rows.append([case_id, snapshots[start].label, direction, f"{len(sizes):,}", format_change(math.exp(largest))])
    if rows:
        figures = ["began in", "kind", "cases", "largest"]
        yield Grid("Change points", ["the case that changed most"], figures, shortened(rows, most), has_ids=True)


def environment_changes(view: View, most: int) -> Iterator[Part]:
    if not view.is_pair:
        yield from changes_of_reference(view.history.series, most)
    title = "What differed between the environments"
    snapshots = view.history.series.snapshots
    if len(snapshots) == 2:
        if facts := list(differing_facts(snapshots[0].environment, snapshots[1].environment)):
            yield Grid(title, ["what", "base", "new"], [], facts)
        return
    rows = [
        [after.label, name, old, new]
        for before, after in reversed(list(pairwise(snapshots)))
        for name, old, new in differing_facts(before.environment, after.environment)
        if name not in ("torch", "torch commit")  # Every run of a history is expected to have a new build.
    ]
    if rows:
        yield Grid(title, ["in", "what", "before", "after"], [], shortened(rows, most))


def _commands(verdicts: VerdictSet, most: int) -> Iterator[Part]:
    commands = list(verdicts.commands.values())
    title = "To reproduce each regression"
    if len(commands) > most:
        title += f" ({most} of {len(commands):,})"
    if commands:
        yield CodeBlock(title, "\n".join(commands[:most]), "sh")


def _by_version(view: View) -> Iterator[Part]:
    series = view.history.series
    repeats_one_build = len(series.builds) == 1 and len(series.snapshots) > 1
    if repeats_one_build or len(series.builds) > _MOST_BUILDS_IN_TEXT:
        return
    rows = [
        [case_id, *("" if np.isnan(time) else format_seconds(time) for time in times)]
        for case_id, times in zip(series.column, series.by_build(series.medians).T, strict=True)
        if not np.isnan(times).all()
    ]
    if rows:
        yield Grid("Time per call by version, as measured", ["case"], list(series.builds), rows, has_ids=True)


def _cases(view: View) -> Iterator[Part]:
    """The table of one run's limits holds its times too, unless a case lacks a limit."""
    is_one_run = len(view.history.series.snapshots) == 1
    measured = view.last_run.having("measured") if is_one_run and view.last_run else []
    yield from every_multiple(measured)
    if not (measured and all(outcome.limit for outcome in measured)):
        yield from _by_version(view)


def outline(overview: Overview, with_warnings: bool = True) -> Iterator[Part]:
    yield from lead(overview, ROWS_SHOWN, with_warnings)
    view = overview.views[0] if overview.views else None
    if view:
        yield from _change_points(view, ROWS_SHOWN)
        yield from environment_changes(view, ROWS_SHOWN)
    if overview.verdicts:
        yield from _commands(overview.verdicts, ROWS_SHOWN)
    if view:
        yield from _cases(view)
