"""Writes verdicts as JUnit XML, with a test for each case."""

import re
from collections import Counter
from xml.etree import ElementTree

from bagbench.judge.notes import joined
from bagbench.judge.status import ExitStatus, StepStatuses, status_of, status_of_metric, status_of_time
from bagbench.judge.verdict_set import VerdictSet
from bagbench.model.verdict import Kind, MetricKind, Verdict
from bagbench.render.verdicts import interval
from bagbench.units import format_change


def _legal(text: object) -> str:
    """Blank out the characters that XML 1.0 forbids."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", " ", str(text))


def _message(verdict: Verdict) -> str:
    lead = verdict.kind.value
    if verdict.ratio:
        lead += f" {format_change(verdict.ratio)}"
        if bounds := interval(verdict):
            lead += f" ({bounds})"
    since = f"since {verdict.since}" if verdict.since else ""
    changed_metrics = [
        f"{name} {metric.kind.value}" for name, metric in verdict.metrics.items() if metric.kind is not MetricKind.SAME
    ]
    return _legal(joined(lead, since, verdict.note, *changed_metrics))


def _element(verdict: Verdict, strict: bool, by_step: StepStatuses) -> str | None:
    """Return the element's name, or None for a pass. Whatever fails the command is red in a CI test view too."""
    if status_of(verdict, strict, by_step) is not ExitStatus.OK:
        is_worse = any(status_of_metric(metric) is ExitStatus.REGRESSION for metric in verdict.metrics.values())
        is_costly = verdict.kind is Kind.SLOWER and status_of_time(verdict, strict, by_step) is ExitStatus.REGRESSION
        return "failure" if is_costly or is_worse else "error"
    return None if verdict.kind in (Kind.SAME, Kind.FASTER) else "skipped"


def to_junit(verdicts: VerdictSet) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="bagbench", tests=str(len(verdicts.records)))
    counts: Counter[str] = Counter()
    for verdict in verdicts.records:
        classname = _legal(f"bagbench.{verdicts.cases[verdict.id].op}")
        test = ElementTree.SubElement(suite, "testcase", classname=classname, name=_legal(verdict.id))
        if kind := _element(verdict, verdicts.strict, verdicts.step_statuses):
            counts[kind] += 1
            detail = ElementTree.SubElement(test, kind, message=_message(verdict))
            detail.text = _legal(verdicts.commands.get(verdict.id, ""))
    for attribute, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(counts[kind]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
