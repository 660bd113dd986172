"""The scripts take too long to run here, but a name that moves in the source must not break them unnoticed."""

import ast
import pkgutil
import re

from support.helpers import ROOT

SCRIPTS = ROOT / "scripts"
DOTTED_NAME = re.compile(r"bagbench(\.\w+){2,}")


def names_used(script):
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bagbench"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and DOTTED_NAME.fullmatch(str(node.value)):
            yield node.value


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except AttributeError:
        return False
    return True


def test_every_name_that_a_script_imports_or_patches_exists():
    used = [(script.name, name) for script in sorted(SCRIPTS.glob("*.py")) for name in names_used(script)]
    assert used
    assert [(script, name) for script, name in used if not exists(name)] == []
