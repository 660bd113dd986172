"""The reports of `hunt`: one screen for the terminal, a draft for PyTorch's tracker, and a page with curves."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bagbench.formats.findings import typed_values
from bagbench.judge.findings import counts_against, exit_status
from bagbench.judge.status import ExitStatus
from bagbench.model.case import Case
from bagbench.model.finding import Finding, FindingKind
from bagbench.model.hunt import Dispatch, HuntResult, Question
from bagbench.model.hunting_guide import differing_axes
from bagbench.model.settings import Settings
from bagbench.model.variant import Variant
from bagbench.render.findings import command_for, fault_lines
from bagbench.render.outline import BulletList, CodeBlock, Heading, Part
from bagbench.render.ratio_chart import RatioChart
from bagbench.render.script import reproducer
from bagbench.search.conditions import spelled
from bagbench.search.wins import TIE
from bagbench.sweeps.words import words_of
from bagbench.units import format_ratio, format_seconds, format_share, listed, plural

_MOST_IN_FULL = 12  # A choice. The terminal gives any further findings one line each.


def _is_background(finding: Finding, result: HuntResult) -> bool:
    """Tell whether a finding is only listed: a fault that does not count, or a case that is declined."""
    is_fault = finding.kind in (FindingKind.FAILED, FindingKind.UNSUPPORTED)
    return is_fault and not counts_against(finding, result)


def _main_findings(result: HuntResult) -> list[Finding]:
    return [finding for finding in result.findings if not _is_background(finding, result)]


def _threshold(result: HuntResult) -> str:
    return f"{result.threshold:g}x" if result.threshold >= 2 else format_share(result.threshold - 1)


def _tally(result: HuntResult) -> str:
    counts = Counter(finding.kind for finding in _main_findings(result))
    if not counts:
        return "nothing confirmed"
    if counts.keys() == {FindingKind.CLIFF}:
        return plural(counts.total(), "cliff")
    kinds = ", ".join(f"{count} {kind.value}" for kind, count in counts.items())
    return f"{plural(counts.total(), 'finding')} ({kinds})"


def _label(result: HuntResult) -> str | None:
    """Return None for a hunt that ended without any finding."""
    status = exit_status(result)
    kinds = {finding.kind for finding in _main_findings(result)}
    if status is ExitStatus.NO_ANSWER or (result.was_interrupted and not kinds):
        return "No answer"
    if not kinds:
        return None
    if status is ExitStatus.REGRESSION and FindingKind.SLOWER not in kinds:
        return "Failure"
    if result.question is not Question.BUILDS:
        return "Found"
    return "Regression" if status is ExitStatus.REGRESSION else "No regression found"


def _headline(result: HuntResult) -> str:
    tried = plural(result.tried, "case")
    if label := _label(result):
        return f"{label}: {_tally(result)} in {tried}."
    sought = "cliff" if result.question is Question.CLIFFS else "change"
    return f"No {sought} of {_threshold(result)} or more found in {tried}."


def _side_name(result: HuntResult, place: int) -> str:
    side = result.sides[place]
    other = result.sides[1 - place]
    variables = [f"{name}={value}" for name, value in side.variables.items() if other.variables.get(name) != value]
    return side.label or " ".join([f"torch {result.environments[place].torch}", *variables, *side.overrides])


def _opening(result: HuntResult) -> Iterator[Part]:
    yield Heading(_headline(result))
    sides = _side_name(result, 1)
    if result.question is not Question.CLIFFS:
        sides += f" against {_side_name(result, 0)}"
    yield f"{sides}, on {result.environments[1].hardware}. Seed {result.seed}, threshold {_threshold(result)}."


def _words(case: Case, axes: list[str] | None = None) -> list[str]:
    """Spell the case's id as words, or else the given axes."""
    typed = typed_values(case, Path.cwd())
    if axes is None:
        axes = [axis for axis in typed if axis != "op" and (axis != "device" or case.on_cuda)]
    return words_of({axis: [typed.get(axis, case[axis])] for axis in axes if axis in case})


def _side_flags(side: Variant, case: Case, differing: list[str]) -> list[str]:
    flags = [f"--{side.name}", side.build] if side.build else []
    for name, value in side.variables.items():
        flags += [f"--{side.name}-env", f"{name}={value}"]
    for word in _words(case, differing):
        flags += [f"--{side.name}-set", word]
    return flags


def _arguments(finding: Finding, result: HuntResult) -> str:
    """Return what `ab` and `explain` both take to measure the finding's two cases."""
    case = finding.case
    against = finding.against
    assert against
    differing = differing_axes(case, against)
    shared = [word for word in _words(case) if word.partition("=")[0] not in differing]
    base, new = result.sides
    if differing or base.variables or new.variables:
        flags = [*_side_flags(base, against, differing), *_side_flags(new, case, differing)]
    else:  # Only the builds set the sides apart, so both must be named.
        flags = [word for side in result.sides for word in (f"--{side.name}", side.build or side.python)]
    return shlex.join([str(typed_values(case, Path.cwd())["op"]), *shared, *flags])


def _size(finding: Finding) -> str:
    if finding.confirmed is None:
        return "was not measured again"
    ratio, low, high, base_seconds, new_seconds = finding.confirmed
    times = f"{format_seconds(new_seconds)} against {format_seconds(base_seconds)}"
    if finding.kind is FindingKind.FASTER:
        return f"is {format_ratio(1 / ratio)} as fast ({format_ratio(1 / high)} to {format_ratio(1 / low)}), {times}"
    return f"takes {format_ratio(ratio)} as long ({format_ratio(low)} to {format_ratio(high)}), {times}"


def _title(finding: Finding) -> str:
    verbs = {
        FindingKind.FAILED: "fails",
        FindingKind.UNSUPPORTED: "is unsupported",
        FindingKind.CLIFF: "has a cliff",
    }
    verb = verbs.get(finding.kind, f"is {finding.kind.value}")
    if finding.kind is FindingKind.UNSUPPORTED and finding.case.code:
        verb = "is declined"
    where = "where " if finding.clauses else ""
    return f"{finding.case.op} {verb} {where}{finding.condition}"


def _facts(finding: Finding, result: HuntResult) -> list[str]:
    if finding.against is None:
        lines = fault_lines(finding, result)
    elif finding.kind is FindingKind.CLIFF:
        other = " ".join(_words(finding.against, differing_axes(finding.case, finding.against)))
        lines = [f"The simplest case {_size(finding)} with {other}."]
    else:
        lines = [f"The simplest case {_size(finding)}. {finding.reason}".rstrip()]
    if finding.way_round and finding.confirmed:
        lines.append(f"For the same results, {finding.way_round}. That gains {format_ratio(finding.confirmed.ratio)}.")
    if finding.other_operators:
        lines.append(f"Screening also showed it in {listed(finding.other_operators, 'and')}.")
    return lines


def _commands(finding: Finding, result: HuntResult) -> list[str]:
    if finding.against is None:
        return [command_for(finding, result.sides[1])]
    return [f"bagbench {command} {_arguments(finding, result)}" for command in ("ab", "explain")]


def _dispatch(dispatch: Dispatch) -> Iterator[Part]:
    yield CodeBlock(
        f"Among the cases of {dispatch.op} that it takes, the new side wins if", dispatch.expression, "python"
    )
    if not dispatch.judged:
        yield "No case was left to judge this condition on."
        return
    yield (
        f"That was right on {dispatch.right:,} of {plural(dispatch.judged, 'new case')} "
        f"({dispatch.right / dispatch.judged:.0%}), of which the new side won {dispatch.wins:,}. "
        f"Another {dispatch.ties:,} were within {format_share(TIE)} of a tie."
    )


def _listed_only(result: HuntResult) -> Iterator[Part]:
    lines = []
    for finding in result.findings:
        if not _is_background(finding, result):
            continue
        if finding.known_fault:
            lines.append(f"A known fault of torch's: {finding.known_fault}.")
        elif finding.kind is FindingKind.UNSUPPORTED and finding.case.code:
            lines.append(f"{_title(finding)}.")
        else:
            in_both = ", in both builds" if result.has_base_build else ""
            lines.append(f"{_title(finding)}{in_both}: {finding.reason}")
    if lines:
        yield BulletList("These do not count", lines)


def _suspects(result: HuntResult) -> Iterator[Part]:
    lines = []
    for suspect in result.suspects:
        lines += [f"{_title(suspect)}? It {_size(suspect)}.", f"  {_commands(suspect, result)[0]}"]
    if lines:
        yield BulletList("Suspects that were neither confirmed nor cleared", lines)


def _reach(result: HuntResult) -> Iterator[Part]:
    lines = []
    for op, reach in result.reach.items():
        sentences = [f"{op}: {plural(reach.timed, 'drawn case')} timed"]
        if reach.is_exhausted:
            sentences[0] += ", after which the draws found no new one"
        if reach.largest_sizes:
            sentences[0] += ", up to " + ", ".join(f"{axis} {size:,}" for axis, size in reach.largest_sizes.items())
        if reach.timed and reach.missed_values:
            missed = [f"{axis}={','.join(map(spelled, values))}" for axis, values in reach.missed_values.items()]
            sentences.append(f"Not timed: {' '.join(missed)}")
        lines.append(". ".join(sentences) + ".")
    share = result.seconds_beyond_cache / result.seconds
    lines.append(f"Tables beyond the cache had {share:.0%} of the time. Another --seed draws other cases.")
    yield BulletList(f"How far the hunt came in {format_seconds(result.seconds)}", lines)


def _closing(result: HuntResult) -> Iterator[Part]:
    yield from _suspects(result)
    yield from _listed_only(result)
    yield from _reach(result)


def _lead(result: HuntResult) -> Iterator[Part]:
    yield from _opening(result)
    for dispatch in result.dispatches:
        yield from _dispatch(dispatch)


def outline(result: HuntResult) -> Iterator[Part]:
    yield from _lead(result)
    findings = _main_findings(result)
    for finding in findings[:_MOST_IN_FULL]:
        yield BulletList(_title(finding), [*_facts(finding, result), *_commands(finding, result)])
    if further := findings[_MOST_IN_FULL:]:
        lines = [f"{_title(finding)}. {_facts(finding, result)[0]}" for finding in further]
        yield BulletList("Further findings, whose commands are in --markdown and --html", lines)
    yield from _closing(result)


def _description(finding: Finding, result: HuntResult) -> BulletList:
    return BulletList(_title(finding), [*_facts(finding, result), f"The simplest case: {finding.case.id}"])


def _command_block(finding: Finding, result: HuntResult) -> CodeBlock:
    return CodeBlock("To see it again", "\n".join(_commands(finding, result)), "sh")


def _scripts(finding: Finding) -> Iterator[Part]:
    cases = {"The same without bagbench": finding.case}
    if finding.against and finding.against.id != finding.case.id:
        cases["The case that it is set against"] = finding.against
    for title, case in cases.items():
        if script := reproducer(case, Settings.allocator):
            purpose = " (the script makes the call, and does not check it)" if finding.against is None else ""
            yield CodeBlock(title + purpose, script, "python")


def tracker_draft(result: HuntResult) -> Iterator[Part]:
    yield from _lead(result)
    findings = _main_findings(result)
    if findings:
        yield "This is a draft. PyTorch takes only reports that a person has reviewed, so run each script first."
    for finding in findings:
        yield _description(finding, result)
        yield _command_block(finding, result)
        yield from _scripts(finding)
    yield from _closing(result)
    if result.warnings:
        yield BulletList("Warnings", result.warnings)


def page_parts(result: HuntResult) -> Iterator[Part | RatioChart]:
    yield from _lead(result)
    for finding in _main_findings(result):
        yield _description(finding, result)
        yield from (RatioChart.of(curve) for curve in finding.curves if len(curve.ratios) > 1)
        yield _command_block(finding, result)
    yield from _closing(result)
    if result.warnings:
        yield BulletList("Warnings", result.warnings)
