"""The rules of style in docs/code.md that a program can check."""

import ast
import io
import re
import tokenize
from collections import defaultdict

import pytest
from support.helpers import ROOT

SOURCE = sorted((ROOT / "src").rglob("*.py"))
SCRIPTS = sorted((ROOT / "scripts").glob("*.py"))
TESTS = sorted(path for path in (ROOT / "tests").rglob("*.py") if "data" not in path.relative_to(ROOT).parts)
EMPTY_NAMES = {"own", "found"}
NO_SUBJECT = re.compile(r"(It|Its|This|These|They|Their|Those)\b")
BOOLEAN_NAME = re.compile(r"_?(is|has|are|was|needs)_\w+|bool|any|all|isinstance|startswith|endswith")


def empty_names(source):
    for node in ast.walk(ast.parse(source)):
        name = getattr(node, "id", None) or getattr(node, "arg", None) or getattr(node, "attr", "")
        if name.lstrip("_") in EMPTY_NAMES:
            yield node.lineno


def looks_boolean(node):
    if isinstance(node, ast.Call):
        node = node.func
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare) or bool(BOOLEAN_NAME.fullmatch(name))


def booleans_as_numbers(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Add | ast.Sub):
            if looks_boolean(node.left) or looks_boolean(node.right):
                yield node.lineno
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple | ast.List):
            yield node.lineno


def packed_assignments(source):
    for node in ast.walk(ast.parse(source)):
        if (
            isinstance(node, ast.Assign)
            and isinstance(node.targets[0], ast.Tuple)
            and isinstance(node.value, ast.Tuple)
        ):
            is_swap = set(map(ast.unparse, node.targets[0].elts)) == set(map(ast.unparse, node.value.elts))
            if not is_swap:
                yield node.lineno


def comments_without_subject(source):
    last_comment_line = None
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type != tokenize.COMMENT:
            continue
        line = token.start[0]
        stands_alone = token.line.lstrip().startswith("#")
        continues_a_comment = stands_alone and last_comment_line == line - 1
        if NO_SUBJECT.match(token.string.lstrip("# ")) and not continues_a_comment:
            yield line
        last_comment_line = line if stands_alone else None
    for node in ast.walk(ast.parse(source)):
        can_have_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if can_have_docstring and NO_SUBJECT.match(ast.get_docstring(node) or ""):
            yield node.body[0].lineno


RULES = {
    empty_names: ([*SOURCE, *SCRIPTS, *TESTS], "own = 1"),
    booleans_as_numbers: ([*SOURCE, *SCRIPTS], "ending = 's' * (count > 1)"),
    packed_assignments: ([*SOURCE, *SCRIPTS], "rows, name = 1, 'x'"),
    comments_without_subject: ([*SOURCE, *SCRIPTS], "size = 1  # It is in bytes."),
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_no_line_breaks_the_rule(rule):
    files, bad_example = RULES[rule]
    assert list(rule(bad_example)) == [1]
    places = [f"{file.relative_to(ROOT)}:{line}" for file in files for line in rule(file.read_text(encoding="utf-8"))]
    assert places == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for file in SOURCE:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(file.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
