"""Writes the lookup of `ids` in `table`, with torch's function or with whatever the case puts in its place."""

from bagbench.model.code import names_code
from bagbench.model.script import function_name, literal
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.reproducers.by_hand import bags_by_hand
from bagbench.suites.embeddings.reproducers.source import Lines, call
from bagbench.suites.embeddings.reproducers.tensors import is_quantized, quantized_operator
from bagbench.suites.embeddings.tables import Spec


def without_defaults(options: dict[str, str]) -> dict[str, str]:
    """Drop the options that torch would assume anyway. The mode always stays, since its default surprises."""
    return {name: value for name, value in options.items() if value not in ("None", "False")}


def literals(case: Spec, *axes: str) -> dict[str, str]:
    return {axis: literal(case[axis]) for axis in axes}


def rare_options(case: Spec) -> dict[str, str]:
    return without_defaults(literals(case, "max_norm", "scale_grad_by_freq"))


def bag_call(case: Spec, offsets: str, options: dict[str, str]) -> str:
    """A user's kernel gets every option that it gets when timed, since its defaults may not be torch's."""
    if names_code(case["impl"]):
        return call(function_name("impl"), "ids", "table", offsets, **options)
    return call("F.embedding_bag", "ids", "table", offsets, **without_defaults(options))


def pool_by_lengths(case: Spec, is_weighted: bool) -> tuple[Lines, str]:
    """Mirror `functional._pool`. Return some statements, and the expression of the output."""
    lines = [f"offsets = F.pad(lengths.cumsum(0, dtype=torch.{case['index_dtype']}), (1, 0))"]
    if implementation(case["impl"]).is_by_hand:
        pooling, output = bags_by_hand(case, is_weighted, has_last_offset=True)
        return lines + pooling, output
    options = {"per_sample_weights": "weights" if is_weighted else "None", "include_last_offset": "True"}
    if is_quantized(case):
        function = quantized_operator(case, "rowwise_offsets")
        return lines, call(function, "table", "ids", "offsets", **without_defaults(options))
    mode = case.get("mode", "sum")
    mode_source = "mode" if isinstance(mode, tuple) else literal(mode)  # A layer's loop names each table's mode.
    return lines, bag_call(case, "offsets", {"mode": mode_source, **literals(case, "sparse"), **options})
