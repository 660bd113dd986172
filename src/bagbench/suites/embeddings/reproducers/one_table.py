"""Writes the scripts of the operators on one table, which mirror `timed/one_table.py` and the operators' files."""

from bagbench.model.code import names_code
from bagbench.model.script import function_name, literal
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.reproducers import kernels, phases, tensors
from bagbench.suites.embeddings.reproducers.by_hand import bags_by_hand, embedding_by_hand
from bagbench.suites.embeddings.reproducers.ids import draw_ids
from bagbench.suites.embeddings.reproducers.optimizers import make_optimizer
from bagbench.suites.embeddings.reproducers.phases import Forward
from bagbench.suites.embeddings.reproducers.source import Lines, call, listed
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec, row_count
from bagbench.suites.embeddings.timed.rates import LEARNING_RATE


def _sgd_step(case: Spec, learned: list[str]) -> Lines:
    gradient = phases.coalesced(case, "gradients[0]") if case["coalesce"] else "gradients[0]"
    body = [
        "rate, ids = next(turns)",
        f"gradients = torch.autograd.grad(forward(ids), {listed(learned)}, grad_output)",
        f"updated.add_({gradient}, alpha=-rate)",
    ]
    turns = f"itertools.product([{LEARNING_RATE}, -{LEARNING_RATE}], batches)"
    return [f"updated = {learned[0]}.detach()", *phases.define_call(turns, body)]


def _optimizer_step(values: TableValues, learned: list[str]) -> Lines:
    case = values.case
    body = ["gradient, ids = next(turns)", "torch.autograd.backward(forward(ids), gradient)"]
    if case["coalesce"]:
        body.append(f"table.grad = {phases.coalesced(case, 'table.grad')}")
    body.append("optimizer.step()")
    body += [f"{name}.grad = None" for name in learned]
    return [
        *make_optimizer(case, "[table]"),
        f"negated = {tensors.grad_output(values, negated=True)}",
        *phases.define_call("itertools.product([grad_output, negated], batches)", body),
    ]


def ids_and_table(values: TableValues, bags: Lines, ids_shape: tuple[int, ...] | None = None) -> Lines:
    """Define `batches` and `table`. The lines of `bags` come between them, as in numpy's stream."""
    return [*draw_ids(values), f"batches = {tensors.batches(values, ids_shape)}", *bags, *tensors.make_table(values)]


def timed_phase(values: TableValues, forward: Forward, learned_weights: str | None = None) -> Lines:
    """Define the `call` of the case's phase."""
    case = values.case
    if case["phase"] == "forward":
        return phases.forward_call(case, forward)
    lines = [f"grad_output = {tensors.grad_output(values)}", *phases.define_forward(case, forward)]
    learned = ["table"] if tensors.learns_table(case) else []
    if learned_weights:
        learned.append(learned_weights)
    if case["phase"] == "backward":
        return lines + phases.backward_call(case, listed(learned))
    if case["optimizer"] == "sgd" and not case["fused"]:
        return lines + _sgd_step(case, learned)
    return lines + _optimizer_step(values, learned)


def _make_module(case: Spec, class_name: str, options: dict[str, str]) -> Lines:
    options = kernels.without_defaults(options)
    lines = [f"module = {call(f'torch.nn.{class_name}', row_count(case), case['dim'], **options, _weight='table')}"]
    if not tensors.learns_table(case):
        lines.append("module.requires_grad_(False)")
    elif case["phase"] != "forward":
        lines.append("table = module.weight")
    return lines


def _users_embedding_call(case: Spec) -> str:
    """A user's kernel gets the arguments that it gets when timed, since it need not take the others."""
    rare_options = kernels.rare_options(case)
    if case["padding_idx"] is None and not case["sparse"] and not rare_options:
        return call(function_name("impl"), "ids", "table")
    padding = literal(case["padding_idx"])
    return call(function_name("impl"), "ids", "table", padding, sparse=case["sparse"], **rare_options)


def embedding_script(case: Spec) -> Lines | None:
    if tensors.is_quantized(case):
        return None  # torch's quantized tables are timed only on bags.
    values = TableValues(case)
    lines = ids_and_table(values, [], case["ids_shape"])
    options = kernels.literals(case, "padding_idx", "sparse") | kernels.rare_options(case)
    if case["api"] == "module":
        lines += _make_module(case, "Embedding", options)
        forward = Forward([], "module(ids)")
    elif implementation(case["impl"]).is_by_hand:
        forward = Forward(*embedding_by_hand(case))
    elif names_code(case["impl"]):
        forward = Forward([], _users_embedding_call(case))
    else:
        forward = Forward([], call("F.embedding", "ids", "table", **kernels.without_defaults(options)))
    return lines + timed_phase(values, forward)


def embedding_bag_script(case: Spec) -> Lines:
    if tensors.is_quantized(case):
        return sparse_lengths_script(case)  # A quantized table is always pooled by lengths.
    values = TableValues(case)
    if case["input_2d"]:
        ids_shape = (case["bags"], case["bag_size"])
        offsets = "None"
        lines = ids_and_table(values, [], ids_shape)
    else:
        ids_shape = None
        offsets = "offsets"
        lines = ids_and_table(values, tensors.make_offsets(values))
    options = kernels.literals(case, "mode", "sparse", "include_last_offset", "padding_idx")
    options |= kernels.rare_options(case)

    is_weighted = case["per_sample_weights"] != "none"
    learns_weights = case["per_sample_weights"] == "learned" and not case["inference"]
    if is_weighted:
        lines += tensors.make_weights(values, learns_weights, ids_shape)

    if case["api"] == "module":
        lines += _make_module(case, "EmbeddingBag", options)
        forward = Forward([], f"module(ids, {offsets}, weights)" if is_weighted else f"module(ids, {offsets})")
    elif implementation(case["impl"]).is_by_hand:
        forward = Forward(*bags_by_hand(case, is_weighted, case["include_last_offset"]))
    else:
        if is_weighted or kernels.rare_options(case):
            options["per_sample_weights"] = "weights" if is_weighted else "None"
        forward = Forward([], kernels.bag_call(case, offsets, options))
    return lines + timed_phase(values, forward, "weights" if learns_weights else None)


def sparse_lengths_script(case: Spec) -> Lines:
    values = TableValues(case)
    lines = ids_and_table(values, tensors.make_lengths(values))
    is_weighted = "grad_on_weights" in case
    learns_weights = is_weighted and case["grad_on_weights"] and not case["inference"]
    if is_weighted:
        lines += tensors.make_weights(values, learns_weights)
    forward = Forward(*kernels.pool_by_lengths(case, is_weighted))
    return lines + timed_phase(values, forward, "weights" if learns_weights else None)
