"""The -k language is pytest's: parts of ids, joined by and, or, not and brackets."""

import ast
import itertools
import re
from collections.abc import Callable

from bagbench.errors import InputError, shorten
from bagbench.limits import DEEPEST_KEYWORD, MOST_KEYWORD_OPERATORS

_OPERATORS = ("and", "or", "not")
_DEPTH_CHANGES = {"(": 1, ")": -1}
_TOKEN = re.compile(r"[()]|[\w:+.\[\]\\/-]+|(?P<stray>[^ \t])")


def _holds(node: ast.expr, case_id: str) -> bool:
    is_negated = False
    while isinstance(node, ast.UnaryOp):  # A loop, since a long row of `not` would exhaust the stack.
        node = node.operand
        is_negated = not is_negated
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        holds = combine(_holds(operand, case_id) for operand in node.values)
    else:
        assert isinstance(node, ast.Constant)
        holds = str(node.value) in case_id
    return not holds if is_negated else holds


def _malformed(expression: str, cause: str) -> InputError:
    return InputError(
        f"-k '{shorten(expression, 200)}': {cause}. "
        "Join parts of case ids with and, or, not and brackets, as in -k 'backward and not cuda'."
    )


def _depths(words: list[str]) -> list[int]:
    """Return how many brackets are open after each word."""
    return list(itertools.accumulate(_DEPTH_CHANGES.get(word, 0) for word in words))


def _check_size(expression: str, words: list[str]) -> None:
    operators = [word for word in words if word in _OPERATORS]
    if max(_depths(words)) > DEEPEST_KEYWORD or len(operators) > MOST_KEYWORD_OPERATORS:
        raise InputError(
            f"-k '{shorten(expression)}' is too long. The limit is {MOST_KEYWORD_OPERATORS} of and, or and not, "
            f"in brackets {DEEPEST_KEYWORD} deep. Use --where, or a smaller sweep."
        )


def _check_grammar(expression: str, tokens: list[re.Match[str]]) -> None:
    depths = _depths([token[0] for token in tokens])
    expects_operand = True
    for token, depth in zip(tokens, depths, strict=True):
        word = token[0]
        begins_operand = word not in ("and", "or", ")")
        if token["stray"] or depth < 0 or begins_operand != expects_operand:
            raise _malformed(expression, f"unexpected '{shorten(word)}' at column {token.start() + 1}")
        expects_operand = word in (*_OPERATORS, "(")
    if expects_operand or depths[-1] > 0:
        raise _malformed(expression, f"it ends too early at column {len(expression) + 1}")


def keyword_matcher(expression: str) -> Callable[[str], bool]:
    """The grammar is Python's own once each word is quoted, so Python parses it."""
    tokens = list(_TOKEN.finditer(expression))
    if not tokens:
        return lambda case_id: False
    words = [token[0] for token in tokens]
    _check_size(expression, words)
    _check_grammar(expression, tokens)
    quoted = [word if word in (*_OPERATORS, "(", ")") else repr(word.lower()) for word in words]
    tree = ast.parse(" ".join(quoted), mode="eval")
    return lambda case_id: _holds(tree.body, case_id.lower())
