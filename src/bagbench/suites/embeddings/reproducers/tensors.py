"""Writes tensors with the values, shapes, strides, dtypes and devices that `timed/` gives them."""

from bagbench.suites.embeddings.counts import bag_count
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.inputs.lookup import TILE_ROWS
from bagbench.suites.embeddings.reproducers import floats
from bagbench.suites.embeddings.reproducers.ids import draw_bag_sizes, has_equal_bags
from bagbench.suites.embeddings.reproducers.source import Lines, call
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec


def tensor(values: TableValues, function: str, *arguments: object, dtype: str) -> str:
    """Call one of torch's factories. float32 and int64 go without saying, as does the CPU."""
    options = {}
    if dtype not in ("float32", "int64"):
        options["dtype"] = f"torch.{dtype}"
    if values.case["device"] != "cpu":
        options["device"] = values.axis("device")
    return call(f"torch.{function}", *arguments, **options)


def with_gradient(source: str, is_learned: bool) -> str:
    return f"{source}.requires_grad_()" if is_learned else source


def is_quantized(case: Spec) -> bool:
    return implementation(case["impl"]).is_layer


def quantized_operator(case: Spec, suffix: str) -> str:
    width = "byte" if case["impl"] == "int8" else "4bit"
    return f"torch.ops.quantized.embedding_bag_{width}_{suffix}"


def learns_table(case: Spec) -> bool:
    return not (case["inference"] or case.get("frozen") or is_quantized(case))


def _conversion(values: TableValues) -> str:
    """Write the method call that takes a tensor from the CPU and float32 to the case's device and dtype, if any."""
    targets = []
    if values.case["device"] != "cpu":
        targets.append(values.axis("device"))
    if values.case["dtype"] != "float32":
        targets.append(f"torch.{values.case['dtype']}")
    return call(".to", *targets) if targets else ""


def copy_of(values: TableValues, source: str) -> str:
    """Give some floats memory of their own, which has torch's alignment, on the case's device and in its dtype."""
    return source + (_conversion(values) or ".clone()")


def _tiled(values: TableValues, tile: str, rows: str) -> str:
    if rows.isdigit() and int(rows) <= TILE_ROWS:
        return copy_of(values, tile)
    return f"{tile}{_conversion(values)}[torch.arange({rows}) % {TILE_ROWS}]"


def _in_layout(values: TableValues, matrix: str, rows: str, layout: str) -> str:
    if layout == "contiguous":
        return matrix
    dim = values.case["dim"]
    strides = {"sliced": f"({2 * dim}, 1)", "strided": f"({2 * dim}, 2)", "transposed": f"(1, {rows})"}[layout]
    empty = tensor(values, "empty_strided", f"({rows}, {dim})", strides, dtype=values.case["dtype"])
    return f"{empty}.copy_({matrix})"


def make_table(values: TableValues) -> Lines:
    """Define `floats` and `table`. The ids and the sizes of the bags must have been drawn just before."""
    case = values.case
    lines = floats.draw_floats(values)
    tile = floats.table_tile(values)
    if "tables" in case:  # DLRM initialises its tables at this scale.
        lines.append(f"tile = {tile} * math.sqrt(1 / {values.rows()})")
        tile = "tile"
    if is_quantized(case):
        tile = call(quantized_operator(case, "prepack"), tile)
    matrix = _tiled(values, tile, values.rows())
    matrix = _in_layout(values, matrix, values.rows(), case.get("table_layout", "contiguous"))
    return [*lines, f"table = {with_gradient(matrix, learns_table(case))}"]


def grad_output(values: TableValues, negated: bool = False) -> str:
    """Write the gradient of the output, or its negative in the same layout."""
    case = values.case
    layout = case.get("grad_layout", "contiguous")
    rows = str(bag_count(case))
    view = "" if case.get("ids_shape") is None else call(".view", *case["ids_shape"], case["dim"])
    if layout == "expanded":
        number = tensor(values, "full", (1, 1), -1.0 if negated else 1.0, dtype=case["dtype"])
        return f"{number}.expand({rows}, {case['dim']}){view}"
    if negated and layout == "contiguous":
        return "-grad_output"
    matrix = _tiled(values, floats.gradient_tile(values), rows)
    return _in_layout(values, f"-{matrix}" if negated else matrix, rows, layout) + view


def batches(values: TableValues, shape: tuple[int, ...] | None = None) -> str:
    """Turn the array `ids` into a tensor for each batch."""
    view = "" if shape is None else call(".view", -1, *shape)
    return f"{tensor(values, 'tensor', 'ids', dtype=values.case['index_dtype'])}{view}.unbind()"


def make_lengths(values: TableValues) -> Lines:
    """Define `lengths`."""
    case = values.case
    if has_equal_bags(case):
        return [f"lengths = {tensor(values, 'full', (case['bags'],), values.axis('bag_size'), dtype='int32')}"]
    return [*draw_bag_sizes(values), f"lengths = {tensor(values, 'tensor', 'bag_sizes', dtype='int32')}"]


def make_offsets(values: TableValues) -> Lines:
    """Define `offsets`."""
    case = values.case
    if has_equal_bags(case):
        end = case["bags"] * case["bag_size"]
        if case["include_last_offset"]:
            end += 1
        return [f"offsets = {tensor(values, 'arange', 0, end, case['bag_size'], dtype=case['index_dtype'])}"]
    edges = "np.cumsum([0, *bag_sizes])" if case["include_last_offset"] else "np.cumsum([0, *bag_sizes[:-1]])"
    return [*draw_bag_sizes(values), f"offsets = {tensor(values, 'tensor', edges, dtype=case['index_dtype'])}"]


def make_weights(values: TableValues, is_learned: bool, shape: tuple[int, ...] | None = None) -> Lines:
    """Define `weights`, with one for each lookup."""
    view = "" if shape is None else call(".view", *shape)
    return [f"weights = {with_gradient(copy_of(values, floats.weights(values) + view), is_learned)}"]
