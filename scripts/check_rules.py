"""Holds bagbench's rules of validity against a release of torch. Run it with each supported release's interpreter.

PYTHONPATH=src ENV/bin/python scripts/check_rules.py

torch must reject every combination that a rule says it rejects, and accept its neighbours. `bagbench check` tries the
valid cases.
"""

import itertools
import sys
import warnings

import torch

from bagbench.engine.worker import building
from bagbench.model.case import Case
from bagbench.model.suite import built_in
from bagbench.suites.embeddings.validity import rejected_by_torch

SMALL = {"rows": 50, "dim": 4, "lookups": 20, "bags": 5, "bag_size": 4}
UNDER_RULES = {
    "mode": ["sum", "mean", "max"],
    "sparse": [False, True],
    "per_sample_weights": ["none", "fixed"],
    "scale_grad_by_freq": [False, True],
    "padding_idx": [None, 49, 50, -51],
    "phase": ["forward", "backward"],
}
OF_A_STEP = {
    "phase": ["step"],
    "sparse": [False, True],
    "optimizer": ["sgd", "adagrad", "adam", "adamw"],
    "fused": [False, True],
}


def case_of(op: str, axes: dict) -> Case:
    return Case({"op": op, **{name: value for name, value in axes.items() if name in built_in()[op].axes}})


def points(grid: dict) -> list[dict]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def wrong_rules() -> list[str]:
    wrong = []
    for op, point in itertools.product(["embedding", "embedding_bag"], points(UNDER_RULES) + points(OF_A_STEP)):
        case = case_of(op, SMALL | point)
        try:
            building.build(case).calls[0]()
            is_rejected = False
        except (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError):
            is_rejected = True
        if is_rejected != any(rejected_by_torch(case)):
            wrong.append(f"{case.id}: torch {'rejects' if is_rejected else 'accepts'} it")
    return wrong


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    faults = wrong_rules()
    print(f"torch {torch.__version__}: {len(faults)} wrong rules", *faults, sep="\n")
    sys.exit(bool(faults))
