"""Works out a case's cost in bytes from its values alone.

docs/formats.md gives the count of moved bytes.
"""

from collections.abc import Sequence
from dataclasses import replace

from bagbench.model.operator import Footprint
from bagbench.suites.embeddings.axes import ITEM_BYTES
from bagbench.suites.embeddings.counts import bag_count, batch_count, layer_tables, lookup_count, row_bytes, vector_size
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.tables import Spec, devices_of, row_count, tables_of

# A thorough check holds float64 arrays of this many values, or of this many columns. Both are choices. The first takes
# about 10 ms a table, and keeps `default` within its time.
_THOROUGH_VALUES = 2**18
_LEAST_COLUMNS = 4
_REFERENCE_COPIES = 16  # The check holds this many float64 arrays at its peak, which is in an Adagrad step.
# An update holds this many temporaries as large as the gradient, by torch's memory profiler. Adagrad has one on the
# CPU, and two in the foreach form that CUDA takes.
_UPDATE_COPIES = {"sgd": 0, "rwsadagrad": 1, "adagrad": 2, "adam": 2, "adamw": 2}
_SPARSE_ADAM_COPIES = 8  # SparseAdam gathers both moments, and keeps each step of its formula.
_STATE_COPIES = {"adagrad": 1, "adam": 2, "adamw": 2}  # The state is this many times as large as the table.
_CALLS_IN_A_PROCESS = 8  # A large case is called about this often by each process of a run.
_ID_BYTES = ITEM_BYTES["int64"]
# The next three are choices.
_HOST_BYTES_PER_ID = 32  # Drawing ids takes a few temporary arrays.
_BY_HAND_COPIES = 4  # A rival gathers every row before it adds any, and holds this many copies of them.
_VECTOR_BYTES_PER_ROW = 12  # Pooling weights, their gradient, and row-wise Adagrad's state.
_QUANTIZED_BYTES_PER_ROW = 8  # A scale and a bias.


def thorough_width(dim: int, lookups: int, bags: int) -> int:
    return min(dim, max(_LEAST_COLUMNS, _THOROUGH_VALUES // max(lookups, bags)))


def _updates_only_looked_up_rows(table: Spec) -> bool:
    return bool(table["sparse"]) or implementation(table["impl"]).fuses_update


def _touched_rows(table: Spec) -> int:
    """Count the rows that an update reads and writes."""
    return lookup_count(table) if _updates_only_looked_up_rows(table) else row_count(table)


def _gradient_rows(table: Spec) -> int:
    return lookup_count(table) if table["sparse"] else row_count(table)


def _only_wraps_gradient(table: Spec) -> bool:
    """Without bags or padding, a sparse backward pass hands the output's gradient on as it is."""
    return bool("bags" not in table and table["sparse"] and table.get("padding_idx") is None)


def _forward_bytes(table: Spec, row: int, output: int) -> int:
    passes = 2 if table.get("max_norm") else 1  # `max_norm` reads the rows once more.
    return output + passes * lookup_count(table) * row


def _backward_bytes(table: Spec, row: int, output: int) -> int:
    lookups = lookup_count(table)
    if table.get("frozen"):
        total = output
    elif not _updates_only_looked_up_rows(table):
        # A dense gradient is zeroed, and then each row that is added to is read and written.
        added_rows = bag_count(table) if table.get("mode") == "max" else lookups
        total = output + (row_count(table) + 2 * added_rows) * row
    elif _only_wraps_gradient(table):
        total = 0
    else:
        total = output + lookups * row
    if table.get("coalesce"):
        total += 2 * lookups * row
    return total


def _update_bytes(table: Spec, row: int, item: int) -> int:
    """An update reads the gradient, and reads and writes both the row and the optimizer's state."""
    if table.get("frozen"):
        return 0
    state_by_optimizer = {"sgd": 0, "adagrad": row, "rwsadagrad": item, "adam": 2 * row, "adamw": 2 * row}
    state = state_by_optimizer[table.get("optimizer", "sgd")]
    return _touched_rows(table) * (3 * row + 2 * state)


def bytes_moved(table: Spec, row: int, item: int, is_weighted: bool, learns_weights: bool) -> int:
    """Return the bytes that one call reads and writes for one table.

    `row` is the size of a stored row, and `item` that of an output value.
    """
    lookups = lookup_count(table)
    bags = bag_count(table)
    index_bytes = ITEM_BYTES[table["index_dtype"]]
    inputs = lookups * index_bytes
    if "bags" in table and not table.get("input_2d"):
        inputs += bags * index_bytes  # The offsets.
    if is_weighted:
        inputs += lookups * item
    output = bags * table["dim"] * item

    forward = inputs + _forward_bytes(table, row, output)
    backward = inputs + _backward_bytes(table, row, output)
    update = _update_bytes(table, row, item)
    if learns_weights:
        backward += lookups * (row + item)
        if table.get("weighted_pooling") == "learned":
            pooling_weights = row_count(table) * item
            backward += pooling_weights
            update += 3 * pooling_weights
    by_phase = {"forward": forward, "backward": backward, "step": forward + backward + update}
    return int(by_phase[table["phase"]])


def bucket_bytes_moved(case: Spec, bytes_of_values: int) -> int:
    lookups = lookup_count(case)
    item = ITEM_BYTES[case["dtype"]]
    if case["phase"] == "forward":
        return bytes_of_values + 2 * lookups * item
    return lookups * (ITEM_BYTES["int32"] + 3 * item) + vector_size(case) * item


def _graph_bytes(table: Spec) -> int:
    """Estimate what one forward pass leaves for backward: its output, its ids and its offsets."""
    bags = bag_count(table)
    total = bags * row_bytes(table) + _ID_BYTES * (lookup_count(table) + bags)
    if table.get("mode") == "max":
        total += bags * table["dim"] * _ID_BYTES  # Each output value keeps the id that gave it.
    return total


def _lookup_footprint(table: Spec) -> Footprint:
    """Estimate the table, its inputs, its gradient and its check."""
    lookups = lookup_count(table)
    bags = bag_count(table)
    batches = batch_count(table)
    row = row_bytes(table)
    phase = table["phase"]
    graph = _graph_bytes(table)
    checked_rows = 2 * lookups if phase == "forward" else 4 * lookups
    checked_values = max(lookups, bags) * thorough_width(table["dim"], lookups, bags)

    resident = (row_count(table) + checked_rows) * row + _ID_BYTES * batches * lookups + graph
    per_call = graph
    largest_rows = bags
    if phase == "backward":  # The forward passes are made once, and each batch keeps its graph.
        resident += batches * graph
        largest_rows = 0
    if phase != "forward" and not _only_wraps_gradient(table) and not table.get("frozen"):
        per_call += (_gradient_rows(table) + lookups) * row
        largest_rows = max(largest_rows, _gradient_rows(table))
    return Footprint(
        resident=resident,
        per_call=per_call,
        host=_HOST_BYTES_PER_ID * batches * lookups + _REFERENCE_COPIES * ITEM_BYTES["float64"] * checked_values,
        largest_block=largest_rows * row,
        rows_read=lookups * row,
    )


def _copied_rows(table: Spec) -> int:
    """Count the rows that one call copies because of a layout, a rival or `coalesce`."""
    rows = 0
    if table.get("table_layout", "contiguous") != "contiguous":
        rows += row_count(table)  # torch may make a contiguous copy of the table.
    if implementation(table["impl"]).is_by_hand:
        rows += _BY_HAND_COPIES * lookup_count(table)
    if table.get("coalesce"):
        rows += lookup_count(table)
    return rows


def _table_footprint(table: Spec) -> Footprint:
    """Add to the lookup's footprint what the optimizer, the layout and the implementation change."""
    lookup = _lookup_footprint(table)
    rows = row_count(table)
    row = row_bytes(table)
    optimizer = table.get("optimizer", "sgd") if table["phase"] == "step" else "sgd"

    resident = lookup.resident + _STATE_COPIES.get(optimizer, 0) * rows * row
    if table.get("table_layout") in ("sliced", "strided"):
        resident += rows * row  # The table is a view of one that is twice as wide.
    if table.get("weighted_pooling", "none") != "none" or table.get("optimizer") == "rwsadagrad":
        resident += rows * _VECTOR_BYTES_PER_ROW
    saved_by_quantizing = int((1 - implementation(table["impl"]).table_share) * rows * row)
    if saved_by_quantizing > 0:
        resident += rows * _QUANTIZED_BYTES_PER_ROW - saved_by_quantizing

    update_copies = _SPARSE_ADAM_COPIES if optimizer == "adam" and table["sparse"] else _UPDATE_COPIES[optimizer]
    if table.get("fused"):
        update_copies = 0
    copied = _copied_rows(table) * row
    return replace(
        lookup,
        resident=resident,
        per_call=lookup.per_call + update_copies * _touched_rows(table) * row + copied,
        largest_block=max(lookup.largest_block, copied),
    )


def footprint(case: Spec) -> Footprint:
    """Return the footprint as if every device were as busy as the busiest."""
    tables = layer_tables(case)
    devices: Sequence[object] = [table["device"] for table in tables]
    if case.get("ranks", 1) > 1 and case["device"] != "cpu":
        from bagbench.suites.embeddings.placing.of_case import ranks_of_tables

        devices = ranks_of_tables(case)
    by_device: dict[object, list[Footprint]] = {}
    for table, device in zip(tables, devices, strict=True):
        by_device.setdefault(device, []).append(_table_footprint(table))
    busiest = max(map(Footprint.together, by_device.values()), key=lambda part: part.resident + part.per_call)
    return Footprint.together([busiest] * len(devices_of(case)))


def cost(case: Spec) -> int:
    """Estimate the cost as a whole number, so that no rounding can differ between the machines that split a sweep."""
    total = 0
    for table in tables_of(case):
        lookups = table.get("lookups") or table["bags"] * table["bag_size"]
        rows_per_call = lookups
        if table["phase"] != "forward":
            gradient_rows = lookups if table["sparse"] else lookups + row_count(table)
            rows_per_call += 2 * gradient_rows
        total += (row_count(table) + _CALLS_IN_A_PROCESS * rows_per_call) * row_bytes(table)
    return int(total)
