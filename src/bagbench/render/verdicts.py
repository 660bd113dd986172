"""Reports a set of verdicts. The conclusion comes first."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bagbench.judge.patterns import common_traits
from bagbench.judge.status import looks_much_slower
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.axis import PHASES
from bagbench.model.step import ModelStep
from bagbench.model.verdict import LARGE_SLOWDOWN, Kind, Reason, Verdict
from bagbench.render import metrics, steps
from bagbench.render.headline import headline
from bagbench.render.outline import BulletList, Grid, Heading, Part, shortened, shortened_lines
from bagbench.units import format_change, format_seconds, plural

# The numbers below are choices.
_ROUNDING = 0.002  # A time that is shown with three digits is typically off by about this share.
ROWS_SHOWN = 20  # A table of this many rows fits on a screen.
_LONGEST_NOTE = 300  # Notes are cut to this many characters, so that one long error cannot flood a list.
_LONGEST_COLUMN_NAME = 24  # A longer name would make its column far wider than the figures.
_WIDEST_INTERVAL = 1000  # A ratio of the two ends. So few processes stand behind a wider one that it means nothing.
_DECIDED = (Kind.SLOWER, Kind.ACCEPTED, Kind.FASTER, Kind.SAME)  # Regressions lead, so that no cut drops them first.
# Cases that decide the exit status get a list of their own, so that no others can crowd them out.
_LOST = {Reason.NOW_UNSUPPORTED: "No longer supported", Reason.NOW_SKIPPED: "No longer measured"}


def column_names(verdicts: VerdictSet) -> tuple[str, str]:
    """Return the sides' own names as column heads, unless they are too long for that."""
    fits = all(len(name) <= _LONGEST_COLUMN_NAME for name in verdicts.names) and len(set(verdicts.names)) == 2
    return verdicts.names if fits else ("base", "new")


def conclusion(verdicts: VerdictSet) -> str:
    return headline(verdicts.records, verdicts.strict, verdicts.remarks, verdicts.effect)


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
    if verdict.base_seconds and verdict.new_seconds:
        return verdict.new_seconds / verdict.base_seconds
    return verdict.apparent_ratio or 1


def _is_corrected(verdict: Verdict) -> bool:
    """Tell whether the change parts from the two times by more than their three digits can hide."""
    return abs(math.log(_as_measured(verdict) / (verdict.apparent_ratio or 1))) > _ROUNDING


def _change_row(verdict: Verdict, with_measured: bool, with_since: bool) -> list[str]:
    row = [verdict.id]
    for seconds in (verdict.base_seconds, verdict.new_seconds):
        row.append(format_seconds(seconds) if seconds else "")
    if with_measured:
        row.append(format_change(_as_measured(verdict)))
    row += [format_change(verdict.apparent_ratio or 1), interval(verdict)]
    if with_since:
        row.append(verdict.since)
    return row


def _changes(
    title: str, verdicts: Iterable[Verdict], names: Sequence[str], most: int | None, step: ModelStep | None
) -> Iterator[Grid]:
    """Yield a table for each note, with the largest changes first."""
    for note, group in sorted(_by_note(verdicts).items()):
        has_since = any(verdict.since for verdict in group)
        is_corrected = any(map(_is_corrected, group))
        group.sort(key=lambda verdict: -abs(math.log(verdict.apparent_ratio or 1)))
        rows = [_change_row(verdict, is_corrected, has_since) for verdict in group[:most]]
        change_headers = ["as measured", "corrected"] if is_corrected else ["change"]
        headers = [*names, *change_headers, "interval"]
        if has_since:
            headers.append("since")
        if step:
            headers.append("table")
            for row in rows:
                row.append(steps.names_of(step, row[0]))
        heading = f"{title} ({len(group):,})"
        if note:
            heading += f": {note}"
        yield Grid(heading, ["case"], headers, shortened(rows, most, len(group)), has_ids=True)


def untimed_lines(verdicts: Iterable[Verdict], count_never_ran: bool = True) -> Iterator[str]:
    """List the untimed cases. Cases that ran on neither side, as for an absent GPU, can be many and are counted."""
    for note, group in _by_note(verdicts).items():
        listed = group
        if count_never_ran:
            listed = [verdict for verdict in group if verdict.reason is not Reason.NEVER_RAN]
        if unlisted := len(group) - len(listed):
            yield f"{plural(unlisted, 'case')} {note[:_LONGEST_NOTE]}"
        for verdict in listed:
            yield f"{verdict.id}: {note[:_LONGEST_NOTE]}"


def _list_title(verdict: Verdict) -> str:
    if verdict.kind is Kind.INCONCLUSIVE:
        return "Not compared"
    if verdict.kind is Kind.UNSUPPORTED and verdict.reason in _LOST:
        return _LOST[verdict.reason]
    return str(verdict.kind.value).capitalize()


def _untimed(verdicts: Sequence[Verdict], most: int | None) -> Iterator[BulletList]:
    lists = defaultdict(list)
    for verdict in sorted(verdicts, key=lambda verdict: (verdict.reason not in _LOST, list(Kind).index(verdict.kind))):
        lists[_list_title(verdict)].append(verdict)
    for title, group in lists.items():
        lines = untimed_lines(group, count_never_ran=most is not None)
        yield BulletList(f"{title} ({len(group):,})", shortened_lines(lines, most))


def outline(verdicts: VerdictSet, most: int | None = ROWS_SHOWN, with_warnings: bool = True) -> Iterator[Part]:
    compared = verdicts.compared
    few = None if most is None else most // 4  # The limit for tables that call for no action.
    names = column_names(verdicts)
    step = verdicts.step
    much_slower = []
    untimed = []
    timed = defaultdict(list)
    for verdict in verdicts.records:
        if looks_much_slower(verdict):
            much_slower.append(verdict)
        elif verdict.ratio is None:
            untimed.append(verdict)
        else:
            timed[verdict.kind].append(verdict)
    yield Heading(conclusion(verdicts))
    yield f"base: {verdicts.base}"
    yield f"new:  {verdicts.new}"
    if verdicts.hardware:
        yield f"on:   {verdicts.hardware}"
    if with_warnings and verdicts.warnings:
        yield BulletList("Warnings", verdicts.warnings)
    if verdicts.effect:
        yield steps.by_table(verdicts.effect, most)
    yield from _geometric_means(verdicts, most)
    for kind, changes in ((Kind.SLOWER, "regressions"), (Kind.FASTER, "speed-ups")):
        if timed[kind] and (traits := common_traits(compared, verdicts.cases, kind.value)):
            yield BulletList(f"What the {changes} have in common", traits)
        yield from _changes(kind.value.capitalize(), timed[kind], names, most, step)
    yield from _changes(f"Inconclusive, but {LARGE_SLOWDOWN}x or more", much_slower, names, most, step)
    yield from _changes("Accepted", timed[Kind.ACCEPTED], names, few, step)
    yield from _changes("Inconclusive", timed[Kind.INCONCLUSIVE], names, few, step)
    if most is None:
        yield from _changes("Same", timed[Kind.SAME], names, most, step)
    yield from _untimed(untimed, most)
    yield from metrics.outline(verdicts.records, names, most)
    yield ""
    yield verdicts.method
