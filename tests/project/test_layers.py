"""Data flows one way through the packages, and each process imports only what it may."""

import ast
import subprocess
import sys
from pathlib import Path

import bagbench
from bagbench.model.axis import COMMON_AXES
from bagbench.model.suite import built_in, known_axes
from bagbench.suites.embeddings.implementations import IMPLEMENTATIONS

BUILDING = """
import bagbench.engine.worker.handlers, bagbench.engine.worker.serve
from bagbench.engine.worker.building import Case, build
for op in ("embedding", "dlrm", "bucket_weighted"):
    build(Case({"op": op, "rows": 10})).check()
"""


def loaded_by(code, after=""):
    """Return the top-level modules that a new process loads for `code`, beyond those that it loaded for `after`."""
    modules = "{name.partition('.')[0] for name in sys.modules}"
    script = "\n".join(["import sys", after, f"before = {modules}", code, f"print(*{modules} - before)"])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


ONE_CASE_OF_EACH_OPERATOR = """
from bagbench.model.case import Case
from bagbench.model.suite import built_in
for op in built_in():
    case = Case({"op": op})
    assert case.id and case.benchmark.why_invalid(case) is None
"""


def test_making_a_case_loads_neither_numpy_nor_the_heavy_parts_of_a_suite():
    script = f"import sys\n{ONE_CASE_OF_EACH_OPERATOR}\nprint(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy_parts = ("inputs", "reproducers", "placing", "traces", "timed", "checking")
    heavy = {"numpy", "torch", *(f"bagbench.suites.embeddings.{part}" for part in heavy_parts)}
    assert loaded & heavy == set()


def test_a_worker_needs_only_torch_and_numpy():
    extra = loaded_by(BUILDING, after="import torch, numpy.random")
    assert extra - set(sys.stdlib_module_names) == {"bagbench"}


def test_the_parent_never_imports_torch():
    assert "torch" not in loaded_by("import bagbench.cli, bagbench.plugin, bagbench.workflows.ab")


def test_only_a_suite_names_its_operators_implementations_and_axes():
    # These also stand in the core with other meanings, as in the rows of a report or the bytes of a file.
    plain_words = {"rows", "tables", "lookups", "mode", "int8"}
    names = {*built_in(), *IMPLEMENTATIONS, *known_axes()} - {*COMMON_AXES, "phase", "flush_l2"} - plain_words
    root = Path(bagbench.__file__).parent
    files = [file for file in root.glob("*/**/*.py") if "suites" not in file.relative_to(root).parts]
    # The formats of operator_benchmark and the HUD have their own "eager" and "dtype".
    files = [file for file in files if file.name not in ("operator_json.py", "operator_cases.py", "exports.py")]
    uses = {
        (file.name, node.value)
        for file in files
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert (len(files) > 100, uses) == (True, {("process_state.py", "deterministic")})  # That is cuDNN's setting.
