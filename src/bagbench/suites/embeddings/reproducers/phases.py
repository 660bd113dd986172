"""Writes the function `call`, which makes the next of a case's timed calls, as `timed/lookups.py` orders them."""

from dataclasses import dataclass

from bagbench.model.code import names_code
from bagbench.suites.embeddings.reproducers.source import Lines, indented
from bagbench.suites.embeddings.tables import Spec


@dataclass(frozen=True)
class Forward:
    """The source of a forward pass."""

    statements: Lines
    output: str  # An expression, which follows the statements.
    parameter: str = "ids"  # The name of one item of `batches`. A case without batches has none.


def settings(case: Spec) -> Lines:
    lines = []
    if case["deterministic"]:
        lines.append("torch.use_deterministic_algorithms(True)")
    if case["impl"] == "compile" and case["phase"] != "forward":
        lines += [
            'config = importlib.import_module("torch._functorch.config")',
            'if hasattr(config, "donated_buffer"):',
            "    config.donated_buffer = False  # Donated buffers would allow only one backward pass on a graph.",
        ]
    return lines


def define_forward(case: Spec, forward: Forward) -> Lines:
    lines = [""]
    if case["impl"] == "compile":
        lines.append("@torch.compile(fullgraph=True, dynamic=False)")
    body = [*forward.statements, f"return {forward.output}"]
    return [*lines, f"def forward({forward.parameter}):", *indented(body), ""]


def coalesced(case: Spec, gradient: str) -> str:
    if names_code(case["impl"]):  # A user's kernel may give a dense gradient.
        return f"{gradient}.coalesce() if {gradient}.is_sparse else {gradient}"
    return f"{gradient}.coalesce()"


def define_call(turns: str, body: Lines) -> Lines:
    """Define `call`, whose body takes `next(turns)`."""
    return [f"turns = itertools.cycle({turns})", "def call():", *indented(body)]


def forward_call(case: Spec, forward: Forward) -> Lines:
    if case["impl"] == "compile":  # Taking the next batch must stay outside the graph.
        return define_forward(case, forward) + define_call("batches", ["return forward(next(turns))"])
    body = [f"{forward.parameter} = next(turns)", *forward.statements, f"return {forward.output}"]
    return ["", *define_call("batches", body)]


def backward_call(case: Spec, learned: str, parameter: str = "ids", grad_output: str = "grad_output") -> Lines:
    outputs = f"[forward({parameter}) for {parameter} in batches]"
    gradients = f"torch.autograd.grad(next(turns), {learned}, {grad_output}, retain_graph=True)"
    if case.get("coalesce"):
        return define_call(outputs, [f"gradients = {gradients}", f"return {coalesced(case, 'gradients[0]')}"])
    return define_call(outputs, [f"return {gradients}"])
