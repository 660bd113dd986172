"""Holds what `report` and `gate` say in words and tables. The page adds charts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from bagbench.judge.bandwidth import Bandwidth, bandwidth_of
from bagbench.judge.environments import differing_facts
from bagbench.judge.history import History
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.run import Run
from bagbench.model.settings import Settings
from bagbench.render import verdicts as verdict_report
from bagbench.render.machine import changes_of_reference
from bagbench.render.outline import BulletList, CodeBlock, Grid, Heading, Part, shortened
from bagbench.render.verdict_sets import describe_side
from bagbench.render.verdicts import ROWS_SHOWN
from bagbench.units import format_change, format_seconds, plural

_MOST_BUILDS_IN_TEXT = 12  # Each build takes a column, and more would make the table too wide to read.
_USUAL_SETTINGS = {name: getattr(Settings, name) for name in ("allocator", "pin", "min_time")}


@dataclass(frozen=True)
class View:
    """A view holds one series, and the verdicts on its last run if there is anything to judge it by."""

    history: History
    verdicts: VerdictSet | None
    is_pair: bool = False  # A pair is two runs that were compared directly, whatever their machines.
    read_last: Callable[[], Run | None] = lambda: None  # It gives the last run with its samples, if that is at hand.

    @property
    def name(self) -> str:
        snapshots = self.history.series.snapshots
        shot = max(reversed(snapshots), key=lambda shot: bool(shot.environment.gpus))
        settings = {name: shot.run.settings.get(name, usual) for name, usual in _USUAL_SETTINGS.items()}
        unusual = {name: value for name, value in settings.items() if value != _USUAL_SETTINGS[name]}
        unusual |= {"paired": True} if shot.run.pairing else {}
        listed = [f"{name}: {value}" for name, value in {**unusual, **shot.environment.variables}.items()]
        return ", ".join([shot.environment.hardware or "unknown hardware", *listed, plural(len(snapshots), "run")])

    @cached_property
    def bandwidths(self) -> dict[str, Bandwidth]:
        series = self.history.series
        last = self.history.last
        found = {}
        for case_id in last.measured:
            outcome = last.outcomes[case_id]
            seconds = series.medians[-1, series.column[case_id]]
            if bandwidth := bandwidth_of(outcome.case, float(seconds), outcome.bytes, last.run.environment_of(outcome)):
                found[case_id] = bandwidth
        return found


@dataclass(frozen=True)
class Overview:
    verdicts: VerdictSet | None
    views: list[View]  # The view that the verdicts are about comes first.
    warnings: list[str] = field(default_factory=list)  # These come in addition to the verdicts' own.

    @property
    def all_warnings(self) -> list[str]:
        return [*self.warnings, *(self.verdicts.warnings if self.verdicts else [])]


def _one_run(view: View) -> Iterator[Part]:
    last = view.history.last
    statuses = Counter(outcome.status for outcome in last.outcomes.values())
    tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    yield Heading(f"{'Failure' if 'failed' in statuses else 'One run, with nothing to compare it to'}: {tally}")
    yield describe_side(last.run) + ", partial" * last.run.partial
    if failed := [f"{i}: {outcome.reason}" for i, outcome in last.outcomes.items() if outcome.status == "failed"]:
        yield BulletList("Failed", failed[:ROWS_SHOWN])


def lead(overview: Overview, most: int, with_warnings: bool = True) -> Iterator[Part]:
    """Yield the conclusion, which opens the report."""
    verdicts = overview.verdicts
    parts = list(
        verdict_report.outline(verdicts, most, with_warnings=False) if verdicts else _one_run(overview.views[0])
    )
    header = 3 + bool(verdicts.hardware) if verdicts else 2
    yield from parts[:header]
    if with_warnings and overview.all_warnings:
        yield BulletList("Warnings", [text for (text,) in shortened([[text] for text in overview.all_warnings], most)])
    yield from parts[header:]
    if len(overview.views) > 1:
        lines = [
            [f"{view.name}: {verdict_report.conclusion(view.verdicts) if view.verdicts else 'nothing to compare'}"]
            for view in overview.views
        ]
        yield BulletList("Unlike machines and settings, kept apart", [line for (line,) in shortened(lines, most)])


def change_points(view: View, most: int) -> Iterator[Part]:
    """Yield a table of the change points, the latest first."""
    order = {shot: number for number, shot in enumerate(view.history.series.snapshots)}
    groups = defaultdict(list)
    for case_id, shot, change in [] if view.is_pair else view.history.changes():
        rise, fall = ("creeping up", "creeping down") if change.is_creep else ("slower", "faster")
        kind = rise if change.size > 0 else fall
        groups[shot, kind].append((abs(change.size), change.size, case_id))
    rows = [
        [max(found)[2], shot.label, kind, f"{len(found):,}", format_change(np.exp(max(found)[1]))]
        for (shot, kind), found in sorted(groups.items(), key=lambda item: -order[item[0][0]])
    ]
    if rows:
        figures = ["began in", "kind", "cases", "largest"]
        yield Grid("Change points", ["the case that changed most"], figures, shortened(rows, most), has_ids=True)


def environment_changes(view: View, most: int) -> Iterator[Part]:
    yield from [] if view.is_pair else changes_of_reference(view.history.series, most)
    snapshots = view.history.series.snapshots
    expected = () if len(snapshots) == 2 else ("torch", "torch commit")
    rows = [
        [after.label, *fact]
        for before, after in reversed(list(pairwise(snapshots)))
        for fact in differing_facts(before.environment, after.environment)
        if fact[0] not in expected
    ]
    if rows and len(snapshots) == 2:
        yield Grid("What differed between the environments", ["what", "base", "new"], [], [row[1:] for row in rows])
    elif rows:
        labels = ["in", "what", "before", "after"]
        yield Grid("What differed between the environments", labels, [], shortened(rows, most))


def bounds(view: View) -> Iterator[Part]:
    shares = defaultdict(list)
    for bandwidth in view.bandwidths.values():
        shares[bandwidth.bound].append(bandwidth.share)
    rows = [[bound, f"{len(found):,}", f"{np.median(found):.0%}"] for bound, found in sorted(shares.items())]
    if rows:
        copies = ", ".join(
            f"{copy.gb_per_second:g} GB/s on {copy.device}" + f" with {copy.threads} threads" * (copy.threads > 1)
            for copy in view.history.last.environment.copy_bandwidth
            if copy.gb_per_second
        )
        yield Grid(f"Against the copy bandwidth of {copies}", ["bound by"], ["cases", "median share of it"], rows)


def commands(verdicts: VerdictSet | None, most: int | None) -> Iterator[Part]:
    if verdicts and verdicts.commands:
        shown = list(verdicts.commands.values())[:most]
        count = f" ({len(shown)} of {len(verdicts.commands):,})" * (len(shown) < len(verdicts.commands))
        yield CodeBlock(f"To reproduce each regression{count}", "\n".join(shown), "sh")


def _by_version(view: View) -> Iterator[Part]:
    series = view.history.series
    if len(series.builds) > _MOST_BUILDS_IN_TEXT:
        return
    times = series.by_build(series.medians).T
    rows = [
        [case_id, *("" if np.isnan(time) else format_seconds(time) for time in row)]
        for case_id, row in zip(series.column, times, strict=True)
        if not np.isnan(row).all()
    ]
    if rows and (len(series.builds) > 1 or len(series.snapshots) == 1):
        yield Grid("Time per call by version, as measured", ["case"], list(series.builds), rows, has_ids=True)


def outline(overview: Overview, with_warnings: bool = True) -> Iterator[Part]:
    yield from lead(overview, ROWS_SHOWN, with_warnings)
    for view in overview.views[:1]:
        yield from change_points(view, ROWS_SHOWN)
        yield from environment_changes(view, ROWS_SHOWN)
        yield from bounds(view)
    yield from commands(overview.verdicts, ROWS_SHOWN)
    for view in overview.views[:1]:
        yield from _by_version(view)
