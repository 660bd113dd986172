"""Writes the script of a whole layer, which mirrors `timed/many_tables.py` and `timed/layers/`."""

from bagbench.model.script import literal
from bagbench.suites.embeddings.reproducers import phases, tensors
from bagbench.suites.embeddings.reproducers.ids import draw_ids
from bagbench.suites.embeddings.reproducers.kernels import pool_by_lengths
from bagbench.suites.embeddings.reproducers.optimizers import make_optimizer, plain_sgd
from bagbench.suites.embeddings.reproducers.phases import Forward
from bagbench.suites.embeddings.reproducers.source import Lines, indented, list_assignment
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec


def _learns_weights(case: Spec) -> bool:
    return case["weighted_pooling"] == "learned" and not case["inference"] and not tensors.is_quantized(case)


def _make_inputs(case: Spec) -> Lines:
    """Write a loop over the tables. Each round appends one entry to each of the script's lists."""
    values = TableValues(case)
    body = [*draw_ids(values), *tensors.make_lengths(values), *tensors.make_table(values)]
    entry_by_list = {"tables": "table", "all_ids": tensors.batches(values), "all_lengths": "lengths"}
    if case["weighted_pooling"] != "none":
        ones = tensors.tensor(values, "ones", values.rows(), dtype=case["dtype"])
        entry_by_list["row_weights"] = tensors.with_gradient(ones, _learns_weights(case))
    if case["phase"] != "forward":
        entry_by_list["grad_outputs"] = tensors.grad_output(values)
    body += [f"{name}.append({entry})" for name, entry in entry_by_list.items()]
    lines = [f"{name} = []" for name in entry_by_list]
    lines += values.loop(body)
    lines.append("batches = list(zip(*all_ids))")
    if isinstance(case["mode"], tuple):
        lines += list_assignment("modes", map(literal, case["mode"]))
    return lines


def _forward(case: Spec) -> Forward:
    is_weighted = case["weighted_pooling"] != "none"
    lines = []
    list_by_variable = {"table": "tables", "ids": "batch", "lengths": "all_lengths"}
    if is_weighted:
        lines.append("all_weights = [weights.index_select(0, ids) for weights, ids in zip(row_weights, batch)]")
        list_by_variable["weights"] = "all_weights"
    if isinstance(case["mode"], tuple):
        list_by_variable["mode"] = "modes"
    pooling, output = pool_by_lengths(case, is_weighted)
    lines += [
        "outputs = []",
        f"for {', '.join(list_by_variable)} in zip({', '.join(list_by_variable.values())}):",
        *indented([*pooling, f"outputs.append({output})"]),
    ]
    return Forward(lines, "outputs", parameter="batch")


def _step(case: Spec) -> Lines:
    lines = []
    body = ["gradients, batch = next(turns)", "torch.autograd.backward(forward(batch), gradients)"]
    if _learns_weights(case):
        lines.append(f"weights_optimizer = {plain_sgd('row_weights')}")
        body += ["weights_optimizer.step()", "weights_optimizer.zero_grad()"]
    if tensors.learns_table(case):
        lines += make_optimizer(case, "tables")
        body += ["optimizer.step()", "optimizer.zero_grad()"]
    # Steps in opposite directions keep the tables from growing.
    lines.append("negated = [-gradient for gradient in grad_outputs]")
    return lines + phases.define_call("itertools.product([grad_outputs, negated], batches)", body)


def layer_script(case: Spec) -> Lines:
    lines = _make_inputs(case)
    if case["phase"] == "forward":
        return lines + phases.forward_call(case, _forward(case))
    lines += phases.define_forward(case, _forward(case))
    if case["phase"] == "step":
        return lines + _step(case)
    learned = ["tables"] if tensors.learns_table(case) else []
    if _learns_weights(case):
        learned.append("row_weights")
    return lines + phases.backward_call(case, " + ".join(learned), parameter="batch", grad_output="grad_outputs")
