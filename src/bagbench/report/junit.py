"""Verdicts as JUnit XML: a test for each case."""

import re
from collections import Counter
from typing import Any
from xml.etree import ElementTree

from bagbench.report.verdict_set import VerdictSet
from bagbench.report.verdicts import interval
from bagbench.units import format_change

_ELEMENTS = {"slower": "failure", "failed": "error", "same": None, "faster": None}  # any other verdict is "skipped"


def _legal(text: object) -> str:
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", " ", str(text))


def _message(row: Any) -> str:
    change = f"{format_change(row.ratio)} {interval(row) and f'({interval(row)})'}".strip() if row.ratio > 0 else ""
    since = getattr(row, "since", "")
    return _legal("; ".join(filter(None, [f"{row.verdict} {change}".strip(), since and f"since {since}", row.note])))


def to_junit(verdicts: VerdictSet) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="bagbench", tests=str(len(verdicts.frame)))
    counts: Counter[str] = Counter()
    for row in verdicts.frame.itertuples():
        test = ElementTree.SubElement(suite, "testcase", classname=_legal(f"bagbench.{row.op}"), name=_legal(row.id))
        if kind := _ELEMENTS.get(str(row.verdict), "skipped"):
            counts[kind] += 1
            detail = ElementTree.SubElement(test, kind, message=_message(row))
            detail.text = _legal(verdicts.commands.get(str(row.id), ""))
    for attribute, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(counts[kind]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
