"""The operators share these axes. Their order is that in a case's id, and may never change."""

from collections.abc import Sequence

from bagbench.limits import MOST_TABLES
from bagbench.model.axis import COMMON_AXES, FLUSH_L2, PHASE, Axis
from bagbench.model.values import LARGEST_COUNT, Value, boolean, one_of, or_word, share, whole_number
from bagbench.suites.embeddings import values
from bagbench.suites.embeddings.implementations import IMPLEMENTATIONS

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "float64": 8, "int64": 8, "int32": 4}
PER_TABLE_AXES = ("rows", "dim", "bag_size", "mode")  # In a layer, each may be a list with an entry for each table.
DECIDED_BY_A_TRACE = (
    *("tables", "lookups", "bag_size", "lengths", "empty_bags", "input_2d", "padding_share"),
    *("distribution", "hot_share", "hot_ids", "batches"),
)
_LAYOUTS = ("contiguous", "sliced", "strided", "transposed")
_OPTIMIZERS = ("sgd", "adagrad", "rwsadagrad", "adam", "adamw")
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
    "optimizer": Axis(one_of(*_OPTIMIZERS), "sgd"),
    "fused": Axis(boolean, False),
    # Only bucket_weighted has the next five.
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

_BOTH = (False, True)
# A search explores these values. The other axes change nothing that one call on one device can get wrong.
_SPACES: dict[str, Sequence[Value]] = {
    "tables": range(1, 34),
    "rows": range(1, 2**23 + 2),
    "dim": range(1, 2**11 + 2),
    "lookups": range(1, 2**20 + 2),
    "ids_shape": (None, (1, -1), (2, 4, -1), ()),
    "bags": range(1, 2**16 + 2),
    "bag_size": range(1, 2**13 + 2),
    "mode": ("sum", "mean", "max"),
    "lengths": ("fixed", "uniform", "heavy_tailed"),
    "empty_bags": (0.0, 0.25, 0.9),
    "padding_idx": (None, 0, 3, -1),
    "padding_share": (None, 0.0, 0.5, 0.95),
    "max_norm": (None, 1.0, 0.01, 100.0),
    "per_sample_weights": ("none", "fixed", "learned"),
    "weighted_pooling": ("none", "fixed", "learned"),
    "optimizer": _OPTIMIZERS,
    "fused": _BOTH,
    "dtype": ("float32", "float16", "bfloat16", "float64"),
    "index_dtype": ("int64", "int32"),
    "table_layout": _LAYOUTS,
    "grad_layout": (*_LAYOUTS, "expanded"),
    "distribution": ("uniform", "zipf"),
    "hot_share": (0.0, 0.5, 0.99),
    "hot_ids": (1, 3),
    "batches": (2,),
    "threads": (1, 2),
    "api": ("functional", "module"),
    **dict.fromkeys(("include_last_offset", "input_2d", "scale_grad_by_freq", "grad_on_weights"), _BOTH),
    **dict.fromkeys(("sparse", "coalesce", "inference", "frozen", "deterministic", "pooled", "hash_buckets"), _BOTH),
}
# A search starts from a case that is quick to check, and large enough that no size is a special one.
_SEARCH_START = {"tables": 2, "rows": 100, "dim": 16, "lookups": 32, "bags": 8, "bag_size": 4, "batches": 2}
AXES |= {name: AXES[name].exploring(space, _SEARCH_START.get(name)) for name, space in _SPACES.items()}

_OF_EVERY_TABLE = (
    *("phase", "rows", "max_rows", "dim", "sparse", "inference", "dtype", "index_dtype", "distribution", "batches"),
    *("hot_share", "hot_ids", "seed", "threads", "flush_l2", "deterministic", "impl", "device"),
)
BAG_AXES = ("bags", "bag_size", "lengths", "empty_bags")
ONE_TABLE_AXES = ("optimizer", "fused", "coalesce", "table_layout", "grad_layout")
TORCH_FUNCTION_AXES = ("padding_idx", "padding_share", "max_norm", "scale_grad_by_freq", "api")


def table_axes(*further: str) -> dict[str, Axis]:
    """Return the axes that every table has, plus `further`, in their order in a case's id."""
    return {name: axis for name, axis in AXES.items() if name in (*_OF_EVERY_TABLE, *further)}
