"""Writes BucketWeighted's script, which mirrors `inputs/buckets.py` and `timed/buckets.py`."""

from bagbench.suites.embeddings.counts import vector_size
from bagbench.suites.embeddings.reproducers import phases, tensors
from bagbench.suites.embeddings.reproducers.floats import uniform_floats
from bagbench.suites.embeddings.reproducers.kernels import pool_by_lengths
from bagbench.suites.embeddings.reproducers.one_table import ids_and_table, timed_phase
from bagbench.suites.embeddings.reproducers.phases import Forward
from bagbench.suites.embeddings.reproducers.source import Lines, list_assignment
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec


def _make_inputs(values: TableValues) -> Lines:
    """Define `scores`, `vector`, and `boundaries` if the case has any."""
    case = values.case
    size = vector_size(case)
    lines = [f"np.random.seed([{case['seed']}, 1])", f"keys = np.random.randint(0, {size}, {values.lookups()})"]
    scores = "keys"
    if case["boundaries"]:
        if isinstance(case["boundaries"], tuple):
            lines += list_assignment("limits", case["boundaries"])
        else:
            lines.append(f"limits = np.arange(1.0, {size})")
        lines += [
            f"boundaries = {tensors.tensor(values, 'tensor', 'np.array(limits, np.float32)', dtype='float32')}",
            "fences = np.concatenate([[limits[0] - 1], limits, [limits[-1] + 1]])",
        ]
        scores = "(fences[keys] + np.random.random(len(keys)) * np.diff(fences)[keys]).astype(np.float32)"
    elif case["max_score"]:
        scores = "(keys + 0.25).astype(np.float32)"
    vector = tensors.copy_of(values, uniform_floats(size))
    return [
        *lines,
        f"scores = {tensors.tensor(values, 'tensor', scores, dtype='float32')}",
        f"vector = {tensors.with_gradient(vector, not case['inference'])}",
    ]


def _selected_weights(case: Spec) -> tuple[Lines, str]:
    """Return some statements, and the expression of the weights."""
    if case["boundaries"]:
        lines = ["buckets = torch.bucketize(scores, boundaries, out_int32=True).masked_fill(scores.isnan(), 0)"]
    else:
        lines = ["buckets = scores.to(torch.int32)"]
    if not case["hash_buckets"]:
        return lines, "vector[buckets]"
    lines += [
        "hashed = torch.full_like(buckets, 0)",
        "for shift in (0, 8, 16, 24):",
        "    hashed = hashed * 65537 + (buckets >> shift).to(torch.int8)",
    ]
    return lines, f"vector[hashed.remainder({vector_size(case)})]"


def bucket_script(case: Spec) -> Lines:
    values = TableValues(case)
    selecting, weights = _selected_weights(case)
    if case["pooled"]:
        pooling, output = pool_by_lengths(case, is_weighted=True)
        forward = Forward([*selecting, f"weights = {weights}", *pooling], output)
        lines = ids_and_table(values, tensors.make_lengths(values)) + _make_inputs(values)
        return lines + timed_phase(values, forward, learned_weights="vector")
    lines = _make_inputs(values) + phases.define_forward(case, Forward(selecting, weights, parameter=""))
    if case["phase"] == "forward":
        return [*lines, "call = forward"]
    return [
        *lines,
        "output = forward()",
        f"grad_output = {tensors.copy_of(values, uniform_floats(values.lookups()))}",
        "def call():",
        "    return torch.autograd.grad(output, [vector], grad_output, retain_graph=True)",
    ]
