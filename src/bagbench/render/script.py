"""Writes a case as a short script that needs only torch, numpy and the user's own files."""

import ast
import sys

from bagbench.engine.host import ALLOCATOR_VARIABLES
from bagbench.model.case import Case
from bagbench.model.script import literal
from bagbench.render.script_user_code import load_functions, needs_stand_in, seeds, users_benchmark
from bagbench.render.templating import templates

_IMPORTS = {"np": "import numpy as np", "torch": "import torch", "F": "import torch.nn.functional as F"}


def _imports(source: str) -> list[str]:
    """Import the modules whose attributes the source uses."""
    owners = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    names = {owner.id for owner in owners if isinstance(owner, ast.Name)}
    standard = [f"import {name}" for name in sorted(names & sys.stdlib_module_names)]
    return standard + [statement for name, statement in _IMPORTS.items() if name in names]


def reproducer(case: Case, allocator: str) -> str | None:
    """Return the script, or None for a case that needs more than torch and one process."""
    script = users_benchmark(case) if "op" in case.code else case.benchmark.script(case)
    if script is None:
        return None
    template = templates().get_template("script.py.jinja")
    body = template.render(
        threads=case["threads"],
        needs_stand_in=needs_stand_in(case),
        lines=[*load_functions(case), *seeds(case), *script.lines],
        gpus=[literal(device) for device in case.devices] if case.on_cuda else [],
    )
    variables = [f"{name}={value}" for name, value in ALLOCATOR_VARIABLES[allocator].items()]
    header = [
        # The id holds a user's text. In a comment, an axis named `encoding` would declare the file's encoding.
        literal(case.id),
        f"# Run as: {' '.join([*variables, 'python', 'this_script.py'])}",
        *(f"# {remark}" for remark in script.remarks),
    ]
    return "\n".join([*header, *_imports(body), "", body])
