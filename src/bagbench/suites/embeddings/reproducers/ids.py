"""Writes the drawing of the ids and bag lengths of `inputs/`, from the same stream of numpy's and in the same order."""

from bagbench.suites.embeddings.counts import filled_bags, lookup_count
from bagbench.suites.embeddings.inputs.ids import RANKS_PER_STEP, scatter_stride
from bagbench.suites.embeddings.inputs.lookup import PADDING_PERIOD, zipf_exponent
from bagbench.suites.embeddings.inputs.production import HOT_COUNT, filled_bins, profile_of
from bagbench.suites.embeddings.reproducers.source import Lines
from bagbench.suites.embeddings.reproducers.table_values import TableValues
from bagbench.suites.embeddings.tables import Spec, row_count


def _scattered(values: TableValues, ranks: str) -> str:
    stride = values.of("stride", lambda table: scatter_stride(row_count(table)))
    return f"({ranks} * {stride} + {values.rows()} // 2) % {values.rows()}"


def _zipf_ids(values: TableValues, shape: str) -> Lines:
    rows = values.rows()
    exponent = zipf_exponent(values.case)
    return [
        "edges = [0]  # Zipf's law, over groups of neighbouring ranks.",
        f"while edges[-1] < {rows}:",
        f"    edges.append(min({rows}, edges[-1] + max(1, edges[-1] // {RANKS_PER_STEP})))",
        f"shares = [(end - start) * ((start + end + 1) / 2) ** -{exponent} for start, end in zip(edges, edges[1:])]",
        "running = np.rint(np.array(shares) * (2**31 / math.fsum(shares))).astype(np.int64).cumsum()",
        f'groups = np.searchsorted(running, np.random.randint(0, running[-1], {shape}), side="right")',
        "ranks = np.array(edges)[groups] + (np.random.random(groups.shape) * np.diff(edges)[groups]).astype(np.int64)",
        f"ids = {_scattered(values, 'ranks')}",
    ]


def _histogram_ids(values: TableValues, shape: str) -> Lines:
    rows = values.rows()
    bins = values.of("bins", lambda table: filled_bins(profile_of(table), lookup_count(table)))
    return [
        "# Each bin has a number of distinct ids, and their total of lookups in a batch.",
        f"histogram = {bins}",
        "counts = np.concatenate([total // size + (np.arange(size) < total % size) for size, total in histogram])",
        f"hot = min((counts >= {HOT_COUNT}).sum(), {rows} - 1)",
        f"ids = np.empty({shape}, dtype=np.int64)",
        "for number, batch in enumerate(ids):",
        "    ranks = np.arange(len(counts))",
        f"    ranks[hot:] = hot + (ranks[hot:] - hot + number * (len(counts) - hot)) % ({rows} - hot)",
        f"    batch[:] = np.repeat({_scattered(values, 'ranks')}, counts)",
        "    np.random.shuffle(batch)",
    ]


def _place_count(values: TableValues, share_axis: str) -> str:
    return values.of(f"{share_axis}_count", lambda table: round(table[share_axis] * lookup_count(table)))


def _hot_ids(values: TableValues) -> Lines:
    return [
        f"hot_places = np.random.permutation({values.lookups()})[:{_place_count(values, 'hot_share')}]",
        f"hot_ranks = np.random.randint(0, {values.case['hot_ids']}, (len(ids), len(hot_places)))",
        f"ids[:, hot_places] = {_scattered(values, 'hot_ranks')}",
    ]


def _padding_ids(values: TableValues) -> Lines:
    rows = row_count(values.case)
    padding = values.case["padding_idx"] % rows
    if values.case["padding_share"] is None:
        return [f"ids[:, 1::{PADDING_PERIOD}] = {padding}"]
    return [
        f"ids[ids == {padding}] = {(padding + 1) % rows}",
        f"ids[:, np.random.permutation({values.lookups()})[:{_place_count(values, 'padding_share')}]] = {padding}",
    ]


def draw_ids(values: TableValues) -> Lines:
    """Define the array `ids`, with a row for each batch."""
    case = values.case
    lines = [f"np.random.seed({values.axis('seed')})"]
    shape = f"({values.batches()}, {values.lookups()})"
    if case["distribution"] == "uniform":
        lines.append(f"ids = np.random.randint(0, {values.rows()}, {shape})")
    elif case["distribution"].startswith("zipf"):
        lines += _zipf_ids(values, shape)
    else:
        lines += _histogram_ids(values, shape)
    if case["hot_share"]:
        lines += _hot_ids(values)
    if case.get("padding_idx") is not None:
        lines += _padding_ids(values)
    return lines


def has_equal_bags(case: Spec) -> bool:
    return case["lengths"] == "fixed" and not case["empty_bags"]


def draw_bag_sizes(values: TableValues) -> Lines:
    """Define the array `bag_sizes`, for bags that are not all equal. The ids must have been drawn just before."""
    case = values.case
    bags = filled_bags(case["bags"], case["empty_bags"])
    if case["lengths"] == "fixed":
        lines = []
        sizes = values.axis("bag_size")
    elif case["lengths"] == "uniform":
        longest = values.of("longest", lambda table: 2 * table["bag_size"])
        lines = [f"half = np.random.randint(0, {longest} + 1, {bags // 2})"]
        odd_bag = f", [{values.axis('bag_size')}]" if bags % 2 else ""
        sizes = f"np.random.permutation(np.concatenate([half, {longest} - half{odd_bag}]))"
    else:
        lines = [f"ends = np.cumsum((1024 * (1 / np.sqrt(1 - np.random.random({bags})) - 1)).astype(np.int64) + 1)"]
        sizes = f"np.diff(np.rint(ends / ends[-1] * {values.lookups()}).astype(np.int64), prepend=0)"
    if not case["empty_bags"]:
        return [*lines, f"bag_sizes = {sizes}"]
    return [
        *lines,
        f"is_filled = np.diff(np.floor(np.arange({case['bags'] + 1}) * {case['empty_bags']})) == 0",
        f"bag_sizes = np.zeros({case['bags']}, dtype=np.int64)",
        f"bag_sizes[is_filled] = {sizes}",
    ]
