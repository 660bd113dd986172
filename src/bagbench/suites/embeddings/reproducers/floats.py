"""Writes the drawing of the floats of `inputs/lookup.py`: the weights, the table's tile, then the gradient's tile."""

from bagbench.suites.embeddings.counts import bag_count, lookup_count
from bagbench.suites.embeddings.inputs.lookup import TILE_ROWS
from bagbench.suites.embeddings.reproducers.source import Lines
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec, row_count


def uniform_floats(count: object) -> str:
    """Mirror `draw_values`. One long draw gives the numbers that several short ones would."""
    return f"torch.tensor(np.random.randint(-2**23, 2**23, {count}) / 2**23, dtype=torch.float32)"


def _draws_gradient(case: Spec) -> bool:
    return case["phase"] != "forward" and case.get("grad_layout") != "expanded"


def _table_end(table: Spec) -> int:
    return int(lookup_count(table) + min(row_count(table), TILE_ROWS) * table["dim"])


def _gradient_end(table: Spec) -> int:
    return int(_table_end(table) + min(bag_count(table), TILE_ROWS) * table["dim"])


def draw_floats(values: TableValues) -> Lines:
    """Define `floats`. The ids and the sizes of the bags must have been drawn just before."""
    count = values.of("float_count", _gradient_end if _draws_gradient(values.case) else _table_end)
    return [f"floats = {uniform_floats(count)}"]


def weights(values: TableValues) -> str:
    return f"floats[:{values.lookups()}]"


def table_tile(values: TableValues) -> str:
    end = values.of("table_end", _table_end) if _draws_gradient(values.case) else ""
    return f"floats[{values.lookups()}:{end}].view(-1, {values.axis('dim')})"


def gradient_tile(values: TableValues) -> str:
    return f"floats[{values.of('table_end', _table_end)}:].view(-1, {values.axis('dim')})"
