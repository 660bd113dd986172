"""Reports a set of verdicts. The conclusion comes first."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bagbench.judge.patterns import common_traits
from bagbench.judge.status import looks_much_slower
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.axis import PHASES
from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, Reason, Verdict
from bagbench.render import metrics
from bagbench.render.headline import headline
from bagbench.render.outline import BulletList, Grid, Heading, Part, shortened
from bagbench.units import format_change, format_seconds, plural

_ROUNDING = 0.002  # A time that is shown with three digits is typically off by about this share.
ROWS_SHOWN = 20  # This balances detail against a table that fits on a screen.
_LONGEST_NOTE = 300  # Notes are cut to this many characters, so that one long error cannot flood a list.
_LONGEST_COLUMN_NAME = 24  # A longer name would make its column far wider than the figures.
# Cases that decide the exit status get a list of their own, so that no others can crowd them out.
_WIDEST_INTERVAL = 1000  # So few processes stand behind a wider one that its ends mean nothing.
_DECIDED = (Kind.SLOWER, Kind.ACCEPTED, Kind.FASTER, Kind.SAME)  # Regressions lead, so that no cut drops them first.
_LOST = {Reason.NOW_UNSUPPORTED: "No longer supported", Reason.NOW_SKIPPED: "No longer measured"}


def column_names(verdicts: VerdictSet) -> tuple[str, str]:
    """Return the sides' own names as column heads, unless they are too long for that."""
    fits = all(len(name) <= _LONGEST_COLUMN_NAME for name in verdicts.names) and len(set(verdicts.names)) == 2
    return verdicts.names if fits else ("base", "new")


def conclusion(verdicts: VerdictSet) -> str:
    return headline(verdicts.records, verdicts.strict, verdicts.remarks)


def _geometric_means(verdicts: VerdictSet, most: int | None) -> Iterator[Grid]:
    """Average only the cases that share a verdict, so that no mean can contradict one.

    An inconclusive case's ratio may be mere noise, and so enters no mean.
    """
    ratios: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind in _DECIDED:
        for verdict in verdicts.records:
            if verdict.kind is kind and verdict.ratio is not None:
                case = verdicts.cases[verdict.id]
                ratios[case.op, kind.value][str(case.get("phase", "all"))].append(verdict.ratio)
    if not ratios:
        return
    seen = dict.fromkeys(phase for by_phase in ratios.values() for phase in by_phase)
    phases = [phase for phase in dict.fromkeys([*PHASES, *seen]) if phase in seen]
    rows = [[*labels, *(_mean_cell(by_phase[phase]) for phase in phases)] for labels, by_phase in ratios.items()]
    yield Grid("Geometric mean of the change (cases)", ["operator", "verdict"], phases, shortened(rows, most))


def _mean_cell(ratios: Sequence[float]) -> str:
    if not ratios:
        return ""
    return f"{format_change(statistics.geometric_mean(ratios))} ({len(ratios):,})"


def interval(verdict: Verdict) -> str:
    if verdict.low is None or verdict.high is None:
        return ""
    if verdict.high > _WIDEST_INTERVAL * verdict.low:
        return "unbounded"
    return f"{format_change(verdict.low)} to {format_change(verdict.high)}"


def _by_note(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    groups = defaultdict(list)
    for verdict in verdicts:
        groups[" ".join(verdict.note.split())].append(verdict)
    return groups


def _as_measured(verdict: Verdict) -> float:
    times = verdict.base_seconds, verdict.new_seconds
    return times[1] / times[0] if times[0] and times[1] else verdict.apparent_ratio or 1


def _is_corrected(verdict: Verdict) -> bool:
    """Tell whether the change parts from the two times by more than their three digits can hide."""
    return abs(math.log(_as_measured(verdict) / (verdict.apparent_ratio or 1))) > _ROUNDING


def _changes(title: str, verdicts: Iterable[Verdict], names: Sequence[str], most: int | None) -> Iterator[Grid]:
    """Yield a table for each note, with the largest changes first."""
    for note, group in sorted(_by_note(verdicts).items()):
        has_since = any(verdict.since for verdict in group)
        is_corrected = any(map(_is_corrected, group))
        rows = [
            [
                verdict.id,
                *(format_seconds(time) if time else "" for time in (verdict.base_seconds, verdict.new_seconds)),
                *[format_change(_as_measured(verdict))] * is_corrected,
                format_change(verdict.apparent_ratio or 1),
                interval(verdict),
                *[verdict.since] * has_since,
            ]
            for verdict in sorted(group, key=lambda verdict: -abs(math.log(verdict.apparent_ratio or 1)))[:most]
        ]
        figures = [
            *names,
            *(["as measured", "corrected"] if is_corrected else ["change"]),
            "interval",
            *["since"] * has_since,
        ]
        heading = f"{title} ({len(group):,}){note and f': {note}'}"
        yield Grid(heading, ["case"], figures, shortened(rows, most, len(group)), has_ids=True)


def untimed_lines(verdicts: Iterable[Verdict], count_never_ran: bool = True) -> Iterator[str]:
    """List the untimed cases.

    Those that ran on neither side, as for an absent GPU, can be many and are only counted.
    """
    for note, group in _by_note(verdicts).items():
        counted = [verdict for verdict in group if count_never_ran and verdict.reason is Reason.NEVER_RAN]
        if counted:
            yield f"{plural(len(counted), 'case')} {note[:_LONGEST_NOTE]}"
        for verdict in group:
            if not (count_never_ran and verdict.reason is Reason.NEVER_RAN):
                yield f"{verdict.id}: {note[:_LONGEST_NOTE]}"


def _untimed(verdicts: Sequence[Verdict], most: int | None) -> Iterator[BulletList]:
    lists = defaultdict(list)
    for verdict in sorted(verdicts, key=lambda verdict: (verdict.reason not in _LOST, list(Kind).index(verdict.kind))):
        title = "Not compared" if verdict.kind is Kind.INCONCLUSIVE else verdict.kind.value.capitalize()
        lists[_LOST.get(verdict.reason, title) if verdict.kind is Kind.UNSUPPORTED else title].append(verdict)
    for title, group in lists.items():
        lines = [[line] for line in untimed_lines(group, count_never_ran=most is not None)]
        yield BulletList(f"{title} ({len(group):,})", [line for (line,) in shortened(lines, most)])


def outline(verdicts: VerdictSet, most: int | None = ROWS_SHOWN, with_warnings: bool = True) -> Iterator[Part]:
    compared = verdicts.compared
    few = most and most // 4
    names = column_names(verdicts)
    large = []
    untimed = []
    timed = defaultdict(list)
    for verdict in verdicts.records:
        if looks_much_slower(verdict):
            large.append(verdict)
        elif verdict.ratio is None:
            untimed.append(verdict)
        else:
            timed[verdict.kind].append(verdict)
    yield Heading(conclusion(verdicts))
    yield f"base: {verdicts.base}"
    yield f"new:  {verdicts.new}"
    yield from [f"on:   {verdicts.hardware}"] * bool(verdicts.hardware)
    if with_warnings and verdicts.warnings:
        yield BulletList("Warnings", verdicts.warnings)
    yield from _geometric_means(verdicts, most)
    for kind, changes in ((Kind.SLOWER, "regressions"), (Kind.FASTER, "speed-ups")):
        if timed[kind] and (traits := common_traits(compared, verdicts.cases, kind.value)):
            yield BulletList(f"What the {changes} have in common", traits)
        yield from _changes(kind.value.capitalize(), timed[kind], names, most)
    yield from _changes(f"Inconclusive, but {LARGE_SLOWDOWN}x or more", large, names, most)
    yield from _changes("Accepted", timed[Kind.ACCEPTED], names, few)
    yield from _changes("Inconclusive", timed[Kind.INCONCLUSIVE], names, few)
    if most is None:
        yield from _changes("Same", timed[Kind.SAME], names, most)
    yield from _untimed(untimed, most)
    yield from metrics.outline(verdicts.records, names, most)
    yield ""
    yield verdicts.method
