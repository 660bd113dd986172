"""Random valid cases over all the axes, and their checks in this process."""

import random
from contextlib import ExitStack

import torch

from bagbench.engine.worker import building
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case
from bagbench.model.suite import built_in

CHOICES = {
    "rows": [3, 50, 3000],
    "dim": [1, 8, 36],
    "bags": [1, 16, 200],
    "bag_size": [1, 5, 40],
    "tables": [1, 2],
    "phase": ["forward", "backward", "step", "step"],
    "dtype": ["float32", "float32", "float16", "bfloat16", "float64"],
    "sparse": [False, True],
    "optimizer": ["sgd", "adagrad", "rwsadagrad", "adam", "adamw"],
}
# A case takes each of these one time in four.
RARE = {
    "ids_shape": [(), (7,), (4, 50), (2, 3, 40)],
    "mode": ["mean", "max"],
    "lengths": ["uniform", "heavy_tailed"],
    "padding_idx": [0, -1],
    "padding_share": [0.0, 0.3, 0.95],
    "max_norm": [0.01, 1.0, 100.0],
    "per_sample_weights": ["fixed", "learned"],
    "weighted_pooling": ["fixed", "learned"],
    "table_layout": ["sliced", "strided", "transposed"],
    "grad_layout": ["sliced", "strided", "transposed", "expanded"],
    "hot_share": [0.5, 0.99],
    "hot_ids": [3],
    "index_dtype": ["int32"],
    "api": ["module"],
    "impl": ["indexing", "index_select"],
    **dict.fromkeys(["include_last_offset", "input_2d", "scale_grad_by_freq", "grad_on_weights"], (True,)),
    **dict.fromkeys(["coalesce", "frozen", "deterministic", "fused"], (True,)),
}


def case_of(op: str, axes: dict) -> Case:
    return Case({"op": op, **{name: value for name, value in axes.items() if name in built_in()[op].axes}})


def random_case(seed: int, device: str = "cpu") -> Case:
    draw = random.Random(seed)
    op = draw.choice(["embedding", "embedding_bag", "embedding_bag", "sparse_lengths_weighted_sum", "dlrm"])
    while True:
        axes = {name: draw.choice(values) for name, values in CHOICES.items()} | {"device": device}
        axes |= {name: draw.choice(values) for name, values in RARE.items() if draw.random() < 0.25}
        case = case_of(op, axes if "ids_shape" in axes else {**axes, "lookups": axes["bags"] * axes["bag_size"]})
        if not case.benchmark.why_invalid(case):
            return case


def problem_of(case: Case) -> str | None:
    with ExitStack() as undo:
        undo.callback(ProcessState.current().restore)
        try:
            operator = building.build(case)
            operator.check()
            for call in operator.calls[:20]:
                call()
            operator.recheck()
        except Exception as error:
            refusal = building.refusal_for(error, case, is_building=True)
            return f"{refusal.error}: {refusal.reason}"
    return None


def may_crash(case: Case) -> bool:
    """A release that drops the last bag of 2-D ids with include_last_offset can also crash on them."""
    if not (case.get("input_2d") and case["include_last_offset"]):
        return False
    ids = torch.zeros(2, 1, dtype=torch.long)
    return len(torch.nn.functional.embedding_bag(ids, torch.ones(1, 1), include_last_offset=True)) != 2
