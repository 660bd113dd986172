"""Writes the optimizers of `timed/optimizers.py`."""

from bagbench.model.code import names_code
from bagbench.suites.embeddings.reproducers.source import Lines, call, indented
from bagbench.suites.embeddings.tables import Spec
from bagbench.suites.embeddings.timed.rates import TIMED_RATE, WEIGHT_DECAY, epsilon_for


def plain_sgd(parameters: str) -> str:
    return call("torch.optim.SGD", parameters, lr=TIMED_RATE)


def _row_wise_update(case: Spec) -> Lines:
    epsilon = epsilon_for(case["dtype"])
    sparse = [
        "merged = table.grad.coalesce()",
        "ids, rows = merged.indices()[0], merged.values()",
        "total.index_add_(0, ids, rows.square().mean(dim=1))",
        f"table.index_add_(0, ids, rows / (total[ids].sqrt() + {epsilon})[:, None], alpha=-{TIMED_RATE})",
    ]
    dense = [
        "total.add_(table.grad.square().mean(dim=1))",
        f"table.addcdiv_(table.grad, (total.sqrt() + {epsilon})[:, None], value=-{TIMED_RATE})",
    ]
    if names_code(case["impl"]):  # A user's kernel may give either kind of gradient.
        return ["if table.grad.is_sparse:", *indented(sparse), "else:", *indented(dense)]
    return sparse if case["sparse"] else dense


def make_optimizer(case: Spec, tables: str) -> Lines:
    """Define `optimizer`, for the list of tables that the source `tables` gives."""
    name = case["optimizer"]
    options: dict[str, object] = {"fused": True} if case["fused"] else {}
    if name == "sgd":
        return [f"optimizer = {call('torch.optim.SGD', tables, lr=TIMED_RATE, **options)}"]
    if name == "rwsadagrad":
        return [
            "class RowWiseAdagrad(torch.optim.Optimizer):",
            "    @torch.no_grad()",
            "    def step(self):",
            '        for table, total in zip(self.param_groups[0]["params"], totals):',
            *indented(indented(indented(_row_wise_update(case)))),
            "",
            f"totals = [table.new_zeros(len(table)) for table in {tables}]",
            f"optimizer = RowWiseAdagrad({tables}, {{}})",
        ]
    if name == "adagrad":
        class_name = "Adagrad"
    elif name == "adamw":
        class_name = "AdamW"
        options["weight_decay"] = WEIGHT_DECAY
    elif case["sparse"]:
        class_name = "SparseAdam"
    else:
        class_name = "Adam"
    optimizer = call(f"torch.optim.{class_name}", tables, lr=TIMED_RATE, eps=epsilon_for(case["dtype"]), **options)
    return [f"optimizer = {optimizer}"]
