"""The operators share these axes. Their order is that of the ids, and may never change."""

from bagbench.limits import MOST_TABLES
from bagbench.model.axis import COMMON_AXES, FLUSH_L2, PHASE, Axis
from bagbench.model.values import LARGEST_COUNT, boolean, one_of, or_word, share, whole_number
from bagbench.suites.embeddings import values
from bagbench.suites.embeddings.implementations import IMPLEMENTATIONS

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "float64": 8, "int64": 8, "int32": 4}
PER_TABLE_AXES = ("rows", "dim", "bag_size", "mode")  # In a layer, each may be a list with an entry for each table.
DECIDED_BY_A_TRACE = (
    *("tables", "lookups", "bag_size", "lengths", "empty_bags", "input_2d", "padding_share"),
    *("distribution", "hot_share", "hot_ids", "batches"),
)
_LAYOUTS = ("contiguous", "sliced", "strided", "transposed")
MOST_DEVICES = 1024

count = whole_number(1)


def _size(default: int) -> Axis:
    return Axis(count, default, always_in_id=True, is_size=True)


AXES = {
    "phase": PHASE,
    "tables": Axis(whole_number(1, MOST_TABLES), 8, always_in_id=True, is_size=True, is_list_length=True),
    "rows": _size(100_000),
    "max_rows": Axis(or_word("none", count), None, splits_families=True),
    "dim": _size(64),
    "lookups": _size(4096),
    "ids_shape": Axis(or_word("flat", values.shape), None),
    "bags": _size(512),
    "bag_size": _size(20),
    "mode": Axis(one_of("sum", "mean", "max"), "sum", always_in_id=True),
    "lengths": Axis(one_of("fixed", "uniform", "heavy_tailed"), "fixed"),
    "empty_bags": Axis(share, 0.0),
    "include_last_offset": Axis(boolean, False),
    "input_2d": Axis(boolean, False),
    "padding_idx": Axis(or_word("none", whole_number(-LARGEST_COUNT)), None),
    "padding_share": Axis(or_word("auto", share), None),
    "max_norm": Axis(or_word("none", values.norm), None),
    "scale_grad_by_freq": Axis(boolean, False),
    "per_sample_weights": Axis(one_of("none", "fixed", "learned"), "none"),
    "grad_on_weights": Axis(boolean, False),
    "weighted_pooling": Axis(one_of("none", "fixed", "learned"), "none"),
    "optimizer": Axis(one_of("sgd", "adagrad", "rwsadagrad", "adam"), "sgd"),
    "boundaries": Axis(values.boundaries, 0),
    "max_score": Axis(whole_number(0, 2**22), 0),
    "categorical_limit": Axis(whole_number(1, 2**31 - 1), 1000),
    "hash_buckets": Axis(boolean, True),
    "pooled": Axis(boolean, False),
    "sparse": Axis(boolean, False, words={True: "sparse", False: "dense"}),
    "coalesce": Axis(boolean, False),
    "inference": Axis(boolean, False),
    "frozen": Axis(boolean, False),
    "dtype": Axis(one_of("float32", "float16", "bfloat16", "float64"), "float32", needs_no_name=True),
    "index_dtype": Axis(one_of("int64", "int32"), "int64"),
    "table_layout": Axis(one_of(*_LAYOUTS), "contiguous"),
    "grad_layout": Axis(one_of(*_LAYOUTS, "expanded"), "contiguous"),
    "distribution": Axis(values.distribution, "uniform", splits_families=True, may_name_a_file=True),
    "hot_share": Axis(share, 0.0, splits_families=True),
    "hot_ids": Axis(count, 1),
    "batches": Axis(or_word("auto", whole_number(1, 65_536)), None),
    "seed": COMMON_AXES["seed"],
    "threads": COMMON_AXES["threads"],
    "flush_l2": FLUSH_L2,
    "deterministic": Axis(boolean, False),
    "api": Axis(one_of("functional", "module"), "functional"),
    "impl": Axis(one_of(*IMPLEMENTATIONS), "eager", takes_code=True),
    "devices": Axis(whole_number(1, MOST_DEVICES), 1),
    "ranks": Axis(whole_number(1, MOST_DEVICES), 1, splits_families=True),
    "placement": Axis(values.placement, "round_robin"),
    "device": COMMON_AXES["device"],
}

_OF_EVERY_TABLE = (
    *("phase", "rows", "max_rows", "dim", "sparse", "inference", "dtype", "index_dtype", "distribution", "batches"),
    *("hot_share", "hot_ids", "seed", "threads", "flush_l2", "deterministic", "impl", "device"),
)
BAG_AXES = ("bags", "bag_size", "lengths", "empty_bags")
ONE_TABLE_AXES = ("optimizer", "coalesce", "table_layout", "grad_layout")
TORCH_FUNCTION_AXES = ("padding_idx", "padding_share", "max_norm", "scale_grad_by_freq", "api")


def table_axes(*own: str) -> dict[str, Axis]:
    """Return the axes that every table has, plus `own`, in the order of ids."""
    return {name: axis for name, axis in AXES.items() if name in (*_OF_EVERY_TABLE, *own)}
