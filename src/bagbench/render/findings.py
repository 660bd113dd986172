"""The report of `check`: its conclusion, each fault with its command, and what is right."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bagbench.formats.findings import SearchResult, typed_values
from bagbench.judge.findings import counts_against, too_little_tried
from bagbench.model.case import Case
from bagbench.model.finding import KNOWN_FAULT_WORDS, CheckResult, Coverage, Finding, FindingKind
from bagbench.model.variant import Variant
from bagbench.render.outline import BulletList, CodeBlock, Grid, Heading, Part
from bagbench.sweeps.words import words_of
from bagbench.units import listed, plural


def _headline(result: CheckResult) -> str:
    tried = plural(result.tried, "case")
    faults = [finding for finding in result.findings if counts_against(finding, result)]
    known = [finding for finding in result.findings if finding.known_fault]
    besides = f" torch {result.torch} has {plural(len(known), 'known fault')}." if known else ""
    if faults:
        return f"Wrong: {plural(len(faults), 'fault')} in {tried}.{besides}"
    if too_little_tried(result):
        return f"No answer: too little was checked in {tried}.{besides}"
    declined = sum(coverage.declined for coverage in result.coverage.values())
    of_which = f", of which {declined:,} were declined" if declined else ""
    return f"No {'other ' if known else ''}fault in {tried}{of_which}.{besides}"


def command_for(finding: Finding, build: Variant) -> str:
    """`time` checks and audits a case before it times it. A rare fault needs the many cases of `check`."""
    values = typed_values(finding.case, Path.cwd())
    op = values.pop("op")
    if not finding.is_repeatable:
        values = {axis: value for axis, value in values.items() if axis in finding.case.code}
    words = words_of({axis: [value] for axis, value in values.items()})
    if build.build:
        words += ["--build", build.build]
    variables = ["env", *(f"{name}={value}" for name, value in build.variables.items())] if build.variables else []
    return shlex.join([*variables, "bagbench", "time" if finding.is_repeatable else "check", op, *words])


def pointer_to_check(cases: Iterable[Case]) -> str | None:
    """Return a line for the commands that time a user's kernel, or None if no case has one."""
    case = next((case for case in cases if case.code and not case.is_users_own), None)
    if case is None:
        return None
    values = typed_values(case, Path.cwd())
    command = shlex.join(["bagbench", "check", case.op, *(f"{axis}={values[axis]}" for axis in case.code)])
    return f"The kernel is checked only on these cases. To try it on many others: {command}"


def _whose(finding: Finding, result: SearchResult) -> str | None:
    if finding.known_fault:
        return f"This is a known fault of torch's, and does not count: {finding.known_fault}."
    if finding.other_side_passes is None:
        return None
    if result.has_base_build:
        return "The base build runs this case." if finding.other_side_passes else "The base build does not pass either."
    return None if finding.other_side_passes else "torch's own function does not pass this case either."


def fault_lines(finding: Finding, result: SearchResult) -> list[str]:
    """Say what is wrong, and whose fault it is."""
    reason = finding.reason.removesuffix(f". {KNOWN_FAULT_WORDS}: {finding.known_fault}")
    return list(filter(None, [reason, _whose(finding, result)]))


def _fault(finding: Finding, result: CheckResult, build: Variant) -> Iterator[Part]:
    verb = "fails" if finding.kind is FindingKind.FAILED else "is no longer supported"
    where = "where " if finding.clauses else ""
    yield BulletList(f"{finding.case.op} {verb} {where}{finding.condition}", fault_lines(finding, result))
    yield CodeBlock("To see it again", command_for(finding, build), "sh")


def _by_axis(findings: Sequence[Finding], kind: FindingKind) -> dict[str, list[str]]:
    cells = defaultdict(list)
    for finding in findings:
        if finding.kind is kind and not finding.known_fault:
            for axis, words in finding.clauses:
                others = [clause.axis for clause in finding.clauses if clause.axis != axis]
                cells[axis].append(f"{words} (with {listed(others, 'and')})" if others else words)
    return cells


def _errors(coverage: Coverage) -> Grid:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for name, (error, of_torch) in sorted(coverage.errors.items()):
        precision, _, result = name.partition(" ")
        cells[precision][result] = f"{error:.1e} ({of_torch:.1e})"
    results = sorted({result for row in cells.values() for result in row})
    rows = [[precision, *(row.get(result, "") for result in results)] for precision, row in cells.items()]
    return Grid("Largest relative error against float64 (and torch's)", ["type"], results, rows)


def _summary(op: str, coverage: Coverage, findings: Sequence[Finding]) -> Iterator[Part]:
    declined = _by_axis(findings, FindingKind.UNSUPPORTED)
    wrong = _by_axis(findings, FindingKind.FAILED)
    title = f"{op}: {plural(coverage.passed, 'case')} right, {coverage.declined:,} declined, {coverage.failed:,} wrong"
    if coverage.failed and all(finding.known_fault for finding in findings if finding.kind is FindingKind.FAILED):
        title += " through torch's known faults"
    rows = [
        [axis, right, "; ".join(declined.get(axis, [])), "; ".join(wrong.get(axis, []))]
        for axis, right in coverage.right_values.items()
        if axis in declined or axis in wrong
    ]
    others = [axis for axis in coverage.explored_axes if axis not in declined and axis not in wrong]
    yield Grid(title, ["axis", "right", "declined", "wrong"], [], rows) if rows else BulletList(title, [])
    if others:
        yield f"{'Also explored' if rows else 'Explored'}: {listed(others, 'and')}."
    for finding in findings:
        if finding.kind is FindingKind.UNSUPPORTED and not finding.clauses:
            yield f"Declined: {finding.reason}"
    if coverage.errors:
        yield _errors(coverage)


def outline(result: CheckResult, build: Variant) -> Iterator[Part]:
    yield Heading(_headline(result))
    yield f"torch {result.torch}, seed {result.seed}"
    torchs_faults = []
    for finding in sorted(result.findings, key=lambda finding: not counts_against(finding, result)):
        if finding.known_fault and finding.case.code:
            torchs_faults.append(f"Where {finding.condition}: {finding.known_fault}.")
        elif finding.kind is FindingKind.FAILED or counts_against(finding, result):
            yield from _fault(finding, result, build)
    if torchs_faults:
        yield BulletList("Known faults of torch's, which do not count", torchs_faults)
    for op, coverage in result.coverage.items():
        yield from _summary(op, coverage, [finding for finding in result.findings if finding.case.op == op])
