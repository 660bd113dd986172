"""Works out a case's cost in bytes from its values alone.

docs/formats.md gives the count of moved bytes.
"""

from collections.abc import Sequence
from dataclasses import replace

from bagbench.model.operator import Footprint
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.inputs.buckets import vector_size
from bagbench.suites.embeddings.inputs.lookup import bag_count, batch_count, layer_tables, lookup_count
from bagbench.suites.embeddings.placing.of_case import ranks_of_tables
from bagbench.suites.embeddings.tables import Spec, devices_of, row_count, tables_of

# A thorough check holds float64 arrays of this many values, or of this many columns. The first takes about 10 ms a
# table, and keeps `default` within its time.
_THOROUGH_VALUES = 2**18
_LEAST_COLUMNS = 4
_REFERENCE_COPIES = 16  # The check holds this many float64 arrays at its peak, which is in an Adagrad step.
# An update holds this many temporaries as large as the gradient, by torch's memory profiler. Adagrad has one on the
# CPU, and two in the foreach form that CUDA takes.
_UPDATE_COPIES = {"sgd": 0, "rwsadagrad": 1, "adagrad": 2, "adam": 2}
_SPARSE_ADAM_COPIES = 8  # SparseAdam gathers both moments, and keeps each step of its formula.
_STATE_COPIES = {"adagrad": 1, "adam": 2}  # The state is this many times as large as the table.
_CALLS_IN_A_PROCESS = 8  # A large case is called about this often by each process of a run.


def thorough_width(dim: int, lookups: int, bags: int) -> int:
    return min(dim, max(_LEAST_COLUMNS, _THOROUGH_VALUES // max(lookups, bags)))


def _row_bytes(table: Spec) -> int:
    return int(table["dim"] * ITEM_BYTES[table["dtype"]])


def _touched_rows(table: Spec) -> int:
    """Count the rows of the table's gradient, which are also those that an update reads and writes."""
    return lookup_count(table) if table["sparse"] or implementation(table["impl"]).fuses_update else row_count(table)


def _only_wraps_gradient(table: Spec) -> bool:
    """Without bags or padding, a sparse backward pass hands the output's gradient on as it is."""
    return bool("bags" not in table and table["sparse"] and table.get("padding_idx") is None)


def bytes_moved(table: Spec, row: int, item: int, is_weighted: bool, learns_weights: bool) -> int:
    """Return the bytes that one call reads and writes for one table.

    `row` is the size of a stored row, and `item` that of an output value.
    """
    lookups = lookup_count(table)
    bags = bag_count(table)
    touched = _touched_rows(table)
    has_offsets = "bags" in table and not table.get("input_2d")
    both = (lookups + has_offsets * bags) * ITEM_BYTES[table["index_dtype"]] + is_weighted * lookups * item
    output = bags * table["dim"] * item
    forward = both + output + lookups * row
    if table["sparse"] or implementation(table["impl"]).fuses_update:
        backward = both + (0 if _only_wraps_gradient(table) else output + lookups * row)
    else:
        backward = both + output + (touched + 2 * (bags if table.get("mode") == "max" else lookups)) * row
    state = {"sgd": 0, "adagrad": row, "rwsadagrad": item, "adam": 2 * row}[table.get("optimizer", "sgd")]
    update = touched * (3 * row + 2 * state)
    if table.get("frozen"):
        backward = both + output
        update = 0
    if table.get("coalesce"):
        backward += 2 * lookups * row
    if table.get("max_norm"):
        forward += lookups * row
    if learns_weights:
        per_row = row_count(table) * item * (table.get("weighted_pooling") == "learned")
        backward = backward + lookups * (row + item) + per_row
        update = update + 3 * per_row
    return int({"forward": forward, "backward": backward, "step": forward + backward + update}[table["phase"]])


def bucket_bytes_moved(case: Spec, bytes_of_values: int) -> int:
    count = lookup_count(case)
    item = ITEM_BYTES[case["dtype"]]
    if case["phase"] == "forward":
        return bytes_of_values + 2 * count * item
    return count * (4 + 3 * item) + vector_size(case) * item


def _table_footprint(table: Spec) -> Footprint:
    lookups = lookup_count(table)
    bags = bag_count(table)
    batches = batch_count(table)
    row = _row_bytes(table)
    phase = table["phase"]
    graph = bags * (row + 8 * table["dim"] * (table.get("mode") == "max")) + 8 * (lookups + bags)
    output_rows = 0 if phase == "backward" else bags
    has_gradient = phase != "forward" and not _only_wraps_gradient(table) and not table.get("frozen")
    gradient_rows = (lookups if table["sparse"] else row_count(table)) * has_gradient
    checked_rows = lookups * (2 if phase == "forward" else 4)
    checked_values = max(lookups, bags) * thorough_width(table["dim"], lookups, bags)
    graphs = 1 + batches * (phase == "backward")
    return Footprint(
        resident=(row_count(table) + checked_rows) * row + 8 * batches * lookups + graph * graphs,
        per_call=graph + (gradient_rows + lookups) * row * has_gradient,
        host=32 * batches * lookups + _REFERENCE_COPIES * 8 * checked_values,
        largest_block=row * max(output_rows, gradient_rows),
        rows_read=row * lookups,
    )


def _with_optimizer(table: Spec) -> Footprint:
    own = _table_footprint(table)
    rows = row_count(table)
    row = _row_bytes(table)
    optimizer = table.get("optimizer", "sgd") if table["phase"] == "step" else "sgd"
    state = rows * row * (_STATE_COPIES.get(optimizer, 0) + (table.get("table_layout") in ("sliced", "strided")))
    copies = _SPARSE_ADAM_COPIES if optimizer == "adam" and table["sparse"] else _UPDATE_COPIES[optimizer]
    # torch may make a contiguous copy of the table, and a rival gathers every row before it adds any.
    copied = rows * (table.get("table_layout", "contiguous") != "contiguous")
    copied += lookup_count(table) * (4 * implementation(table["impl"]).is_by_hand + table.get("coalesce", False))
    saved = int((1 - implementation(table["impl"]).table_share) * rows * row)
    has_vectors = table.get("weighted_pooling", "none") != "none" or table.get("optimizer") == "rwsadagrad"
    return replace(
        own,
        resident=own.resident + state - saved + rows * (12 * has_vectors + 8 * (saved > 0)),
        per_call=own.per_call + (copies * _touched_rows(table) + copied) * row,
        largest_block=max(own.largest_block, copied * row),
    )


def footprint(case: Spec) -> Footprint:
    """Return the footprint as if every device were as busy as the busiest."""
    tables = layer_tables(case)
    has_gpu_ranks = case.get("ranks", 1) > 1 and case["device"] != "cpu"
    devices: Sequence[object] = ranks_of_tables(case) if has_gpu_ranks else [table["device"] for table in tables]
    by_device: dict[object, list[Footprint]] = {}
    for table, device in zip(tables, devices, strict=True):
        by_device.setdefault(device, []).append(_with_optimizer(table))
    busiest = max(map(Footprint.together, by_device.values()), key=lambda part: part.resident + part.per_call)
    return Footprint.together([busiest] * len(devices_of(case)))


def cost(case: Spec) -> int:
    """Estimate the cost as a whole number, so that no rounding can differ between the machines that split a sweep."""
    total = 0
    for table in tables_of(case):
        lookups = table.get("lookups") or table["bags"] * table["bag_size"]
        gradient = 0 if table["phase"] == "forward" else lookups if table["sparse"] else lookups + row_count(table)
        total += (row_count(table) + _CALLS_IN_A_PROCESS * (lookups + 2 * gradient)) * _row_bytes(table)
    return int(total)


def working_set(case: Spec) -> int:
    total = 0
    for table in tables_of(case):
        lookups = lookup_count(table)
        rows = row_count(table)
        read = 0 if table["phase"] == "backward" else min(rows, batch_count(table) * lookups)
        gradient = 0 if table["phase"] == "forward" else lookups if table["sparse"] else rows
        total += (read + gradient + bag_count(table)) * _row_bytes(table)
    return total
