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
_ITS_IDS = {"batches": 1, "seed": 2**32 - 1}


def read_name(module: str, name: str) -> Point | None:
    if module not in _OPERATORS:
        return None
    found = {axis: match[1] for axis, pattern in _AXES_IN_NAMES.items() if (match := re.search(pattern, name))}
    axes = {axis: int(value) if value.isdigit() else value == "True" for axis, value in found.items()}
    return {"op": _OPERATORS[module], **axes}


def name_if_alike(case: Parameters, name: str, **own: Any) -> str | None:
    """Fill in the name if the case has operator_benchmark's ids and differs from the defaults only in `own`."""
    shared = {axis: case[axis] for axis in ("op", "rows", "dim", "phase", "device")}
    is_alike = case["phase"] != "step" and Case({**shared, **own, **_ITS_IDS}).id == case.id
    return name.format_map(case) if is_alike else None
