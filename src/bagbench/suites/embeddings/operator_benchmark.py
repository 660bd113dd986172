"""Translates the names of the embedding cases in PyTorch's operator_benchmark."""

import re
from typing import Any

from bagbench.model.case import Case
from bagbench.model.parameters import Parameters, Point

_OPERATORS = {"embedding": "embedding", "embeddingbag": "embedding_bag"}
_AXES_IN_NAMES = {
    "rows": r"_(?:embeddingbags|num_embeddings)(\d{1,18})",
    "dim": r"_dim(\d{1,18})",
    "lookups": r"_input_size(\d{1,18})",
    "sparse": r"_sparse(True|False)",
    "include_last_offset": r"_include_last_offset(True|False)",
}
_SAME_IDS = {"batches": 1, "seed": 2**32 - 1}  # With these axes a case draws the very ids of operator_benchmark.


def read_name(module: str, name: str) -> Point | None:
    if module not in _OPERATORS:
        return None
    point: Point = {"op": _OPERATORS[module]}
    for axis, pattern in _AXES_IN_NAMES.items():
        if match := re.search(pattern, name):
            point[axis] = int(match[1]) if match[1].isdigit() else match[1] == "True"
    return point


def name_if_alike(case: Parameters, template: str, **axes: Any) -> str | None:
    """Fill in the name if the case has operator_benchmark's ids and differs from the defaults only in `axes`."""
    shared = {axis: case[axis] for axis in ("op", "rows", "dim", "phase", "device")}
    is_alike = case["phase"] != "step" and Case({**shared, **axes, **_SAME_IDS}).id == case.id
    return template.format_map(case) if is_alike else None
