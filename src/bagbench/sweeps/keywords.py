"""The -k language is pytest's: parts of ids, joined by and, or, not and brackets."""

import ast
import itertools
import re
from collections.abc import Callable

from bagbench.errors import InputError, shorten
from bagbench.limits import DEEPEST_KEYWORD, MOST_KEYWORD_OPERATORS

_OPERATORS = ("and", "or", "not")
_TOKEN = re.compile(r"[()]|[\w:+.\[\]\\/-]+|(?P<stray>[^ \t])")


def _holds(node: ast.expr, case_id: str) -> bool:
    is_negated = False
    while isinstance(node, ast.UnaryOp):
        node = node.operand
        is_negated = not is_negated
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_holds(value, case_id) for value in node.values) != is_negated
    assert isinstance(node, ast.Constant)
    return (str(node.value) in case_id) != is_negated


def _malformed(expression: str, cause: str) -> InputError:
    return InputError(
        f"-k '{shorten(expression, 200)}': {cause}. "
        "Join parts of case ids with and, or, not and brackets, as in -k 'backward and not cuda'."
    )


def keyword_matcher(expression: str) -> Callable[[str], bool]:
    """The grammar is Python's own once each word is quoted, so Python parses it."""
    tokens = list(_TOKEN.finditer(expression))
    words = [token[0] for token in tokens]
    depth = max(itertools.accumulate((word == "(") - (word == ")") for word in words), default=0)
    if depth > DEEPEST_KEYWORD or sum(word in _OPERATORS for word in words) > MOST_KEYWORD_OPERATORS:
        raise InputError(
            f"-k '{shorten(expression)}' is too long. The limit is {MOST_KEYWORD_OPERATORS} of and, or and not, "
            f"in brackets {DEEPEST_KEYWORD} deep. Use --where, or a smaller sweep."
        )
    wants_operand = True
    depth = 0
    for token in tokens:
        word = token[0]
        depth = depth + (token[0] == "(") - (token[0] == ")")
        if token["stray"] or depth < 0 or wants_operand == (word in ("and", "or", ")")):
            raise _malformed(expression, f"unexpected '{shorten(word)}' at column {token.start() + 1}")
        wants_operand = word in (*_OPERATORS, "(")
    if not tokens:
        return lambda case_id: False
    if wants_operand or depth:
        raise _malformed(expression, f"it ends too early at column {len(expression) + 1}")
    tree = ast.parse(
        " ".join(word if word in (*_OPERATORS, "(", ")") else repr(word.lower()) for word in words), mode="eval"
    )
    return lambda case_id: _holds(tree.body, case_id.lower())
