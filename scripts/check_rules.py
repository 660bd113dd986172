"""Holds bagbench against a release of torch. Run it with each supported release's interpreter.

PYTHONPATH=src ENV/bin/python scripts/check_rules.py [CASES [DEVICE]]

First, torch must reject every combination that a rule says it rejects, and accept its neighbours. Then random valid
cases over all the axes are checked against the reference, and those that do not pass are counted by their cause.
"""

import itertools
import random
import re
import sys
import warnings
from collections import Counter
from contextlib import ExitStack

import torch

from bagbench.engine.worker import building
from bagbench.engine.worker.process_state import ProcessState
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
CHOICES = {
    "rows": [3, 50, 3000],
    "dim": [1, 8, 36],
    "bags": [1, 16, 200],
    "bag_size": [1, 5, 40],
    "tables": [1, 2],
    "phase": ["forward", "backward", "step", "step"],
    "dtype": ["float32", "float32", "float16", "bfloat16", "float64"],
    "sparse": [False, True],
    "optimizer": ["sgd", "adagrad", "rwsadagrad", "adam"],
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
    **dict.fromkeys(["coalesce", "frozen", "deterministic"], (True,)),
}


def case_of(op: str, axes: dict) -> Case:
    return Case({"op": op, **{name: value for name, value in axes.items() if name in built_in()[op].axes}})


def wrong_rules() -> list[str]:
    wrong = []
    for op, values in itertools.product(["embedding", "embedding_bag"], itertools.product(*UNDER_RULES.values())):
        case = case_of(op, SMALL | dict(zip(UNDER_RULES, values, strict=True)))
        try:
            building.build(case).calls[0]()
            is_rejected = False
        except (AssertionError, NotImplementedError, RuntimeError, ValueError):
            is_rejected = True
        if is_rejected != any(rejected_by_torch(case)):
            wrong.append(f"{case.id}: torch {'rejects' if is_rejected else 'accepts'} it")
    return wrong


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


def known_cause(case: Case, problem: str) -> str | None:
    """docs/releases.md describes these faults of torch's."""
    if case.op == "embedding_bag" and case["scale_grad_by_freq"] and re.search("gradient|updated|Ada", problem):
        return "EmbeddingBag's scale_grad_by_freq"
    if case.get("frozen") and "isDifferentiableType" in problem:
        return "a frozen table with learned weights"
    if case["sparse"] and case.get("table_layout", "contiguous") != "contiguous" and "view of a leaf" in problem:
        return "a sparse update of a table that is not contiguous"
    if (case["dtype"], case["optimizer"], case["sparse"]) == ("float16", "adam", True) and "NaN" in problem:
        return "SparseAdam's overflow in float16"
    return None


def may_crash(case: Case) -> bool:
    """A release that drops the last bag of 2-D ids with include_last_offset can also crash on them."""
    if not (case.get("input_2d") and case["include_last_offset"]):
        return False
    ids = torch.zeros(2, 1, dtype=torch.long)
    return len(torch.nn.functional.embedding_bag(ids, torch.ones(1, 1), include_last_offset=True)) != 2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    faults = wrong_rules()
    causes = Counter()
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    for case in (random_case(seed, *sys.argv[2:3]) for seed in range(count)):
        if may_crash(case):
            causes["not tried: 2-D ids with include_last_offset"] += 1
            continue
        problem = problem_of(case)
        cause = "pass" if problem is None else known_cause(case, problem) or problem
        if cause == problem and not problem.startswith("unsupported"):
            faults.append(f"{case.id}: {problem[:200]}")
        else:
            causes[cause] += 1
    print(
        f"torch {torch.__version__}",
        *(f"{count:6} {cause}" for cause, count in causes.most_common()),
        *faults,
        sep="\n",
    )
    sys.exit(bool(faults))
