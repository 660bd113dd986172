"""The lines of a stand-alone script that load a user's kernel or benchmark from the user's file."""

import ast
import sys
from pathlib import Path

from bagbench.model.case import Case
from bagbench.model.code import Code
from bagbench.model.script import Script, function_name, literal

_PACKAGES_WITHOUT_BAGBENCH = {*sys.stdlib_module_names, "numba", "numpy", "torch", "triton"}


def _may_import_bagbench(code: Code) -> bool:
    """Any import of the user's own may lead to bagbench, so only well-known packages rule it out."""
    if code.path is None:
        return True
    try:
        tree = ast.parse(Path(code.path).read_bytes())
    except (OSError, SyntaxError, ValueError):  # The build's Python may be newer than this one.
        return True
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return any(module.partition(".")[0] not in _PACKAGES_WITHOUT_BAGBENCH for module in modules)


def needs_stand_in(case: Case) -> bool:
    """Tell whether the script must stand in for bagbench, which the build that runs it need not have."""
    return "op" in case.code or any(map(_may_import_bagbench, case.code.values()))


def load_functions(case: Case) -> list[str]:
    lines = []
    for axis, code in case.code.items():
        if code.path:
            folder = str(code.path.parent)
            name, dot, attributes = code.attribute.partition(".")
            function = f"runpy.run_path({literal(str(code.path))})[{literal(name)}]{dot}{attributes}"
        else:
            folder = code.folder
            function = f"importlib.import_module({literal(code.source)}).{code.attribute}"
        lines += [f"sys.path.append({literal(folder)})", f"{function_name(axis)} = {function}"]
    return lines


def seeds(case: Case) -> list[str]:
    """Seed what a user's function may draw from, as a worker does once it has loaded the function."""
    if not case.code:
        return []
    # A kernel's script goes on to seed numpy for its ids.
    functions = ["random.seed", "np.random.seed"] if "op" in case.code else []
    return [f"{function}({case['seed']})" for function in [*functions, "torch.manual_seed"]]


def users_benchmark(case: Case) -> Script:
    """Call the user's function with the case's values."""
    values = ", ".join(f"{literal(axis)}: {literal(value)}" for axis, value in case.items())
    return Script(
        [
            f"built = {function_name('op')}({{{values}}})",
            "work = built if isinstance(built, Workload) else Workload(built)",
            "call = (lambda: (work.reset(), work.call())) if work.reset else work.call  # A reset is timed too here.",
        ]
    )
