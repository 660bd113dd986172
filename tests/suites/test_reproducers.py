"""A case's stand-alone script is short, and makes the very calls that bagbench times."""

import ast
import sys
from contextlib import ExitStack

import pytest
import torch
from support import random_cases
from support.own_code import kernel, sweep_in
from torch.utils._python_dispatch import TorchDispatchMode

from bagbench.engine.worker import building
from bagbench.engine.worker.process_state import ProcessState
from bagbench.model.case import Case
from bagbench.render.script import reproducer

SMALL = {"rows": 50, "dim": 8, "bags": 6, "bag_size": 3, "lookups": 24, "tables": 2, "batches": 2}
CASES = [
    ("embedding_bag", {}),
    ("embedding_bag", {"rows": 2500, "bags": 1100, "phase": "step", "batches": None, "seed": 7}),
    ("embedding_bag", {"mode": "max", "lengths": "heavy_tailed", "empty_bags": 0.5, "phase": "backward"}),
    ("embedding_bag", {"input_2d": True, "inference": True, "dtype": "bfloat16"}),
    ("embedding_bag", {"include_last_offset": True, "index_dtype": "int32", "distribution": "zipf:1.1"}),
    ("embedding_bag", {"rows": 5000, "distribution": "zipf", "lengths": "uniform", "bags": 7}),
    ("embedding_bag", {"padding_idx": 0, "padding_share": 0.6, "mode": "mean", "hot_share": 0.9, "hot_ids": 2}),
    ("embedding_bag", {"per_sample_weights": "fixed", "input_2d": True, "max_norm": 1.0, "deterministic": True}),
    ("embedding_bag", {"frozen": True, "per_sample_weights": "learned", "phase": "backward"}),
    ("embedding_bag", {"api": "module", "phase": "step", "table_layout": "strided", "grad_layout": "expanded"}),
    ("embedding_bag", {"impl": "int4", "rows": 1500}),
    ("embedding", {"padding_idx": -1, "sparse": True, "phase": "step"}),
    ("embedding", {"ids_shape": (2, 3, 4), "phase": "step", "optimizer": "adam", "grad_layout": "sliced"}),
    ("embedding", {"rows": 3000, "phase": "step", "optimizer": "adagrad", "table_layout": "transposed"}),
    ("embedding", {"scale_grad_by_freq": True, "phase": "backward"}),
    ("sparse_lengths_sum", {"sparse": True, "coalesce": True, "phase": "backward"}),
    ("sparse_lengths_weighted_sum", {"grad_on_weights": True, "lengths": "uniform", "phase": "step"}),
    ("sparse_lengths_weighted_sum", {"impl": "int8"}),
    ("bucket_weighted", {"boundaries": 4}),
    ("bucket_weighted", {"boundaries": (0.5, 2.0, 9.0), "dtype": "float16", "phase": "backward"}),
    ("bucket_weighted", {"max_score": 9, "phase": "backward"}),
    ("bucket_weighted", {"pooled": True, "hash_buckets": False, "lengths": "uniform", "phase": "backward"}),
    ("dlrm", {"tables": 1}),
    ("dlrm", {"rows": (50, 1700), "weighted_pooling": "fixed", "distribution": "meta2021"}),
    ("dlrm", {"dim": (4, 8), "bag_size": (2, 5), "mode": ("sum", "mean"), "lengths": "uniform", "phase": "backward"}),
    ("dlrm", {"mode": ("sum", "mean"), "impl": "indexing", "batches": None}),
    ("dlrm", {"weighted_pooling": "learned", "phase": "step"}),
    ("dlrm", {"frozen": True, "weighted_pooling": "learned", "phase": "step"}),
    ("dlrm", {"optimizer": "adagrad", "sparse": True, "phase": "step"}),
    ("dlrm", {"optimizer": "rwsadagrad", "sparse": True, "phase": "step"}),
    ("dlrm", {"impl": "int8", "weighted_pooling": "fixed"}),
]


@pytest.fixture(autouse=True)
def process_put_back(monkeypatch):
    """A script changes the process that it runs in."""
    monkeypatch.setitem(sys.modules, "bagbench", sys.modules["bagbench"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ExitStack() as undo:
        undo.callback(ProcessState.current().restore)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        yield


def snapshot(value):
    """Replace each tensor by all that a kernel can see of it."""
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return repr(value)
    strides = "sparse" if value.is_sparse else value.stride()
    numbers = value.detach().to_dense().double().numpy().tobytes()
    return value.dtype, value.shape, strides, value.requires_grad, hash(numbers)


class Recording(TorchDispatchMode):
    """Keeps each of torch's operators that runs, with its inputs and with what it wrote to them."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        inputs = [arguments, sorted((options or {}).items())]
        before = snapshot(inputs)
        result = function(*arguments, **(options or {}))
        if "empty" in function.__name__:
            result.zero_()  # Whatever the memory held would count as an input of the operator that fills it.
        # These compute no tensor: one marks an optimizer's step, and a script settles its dtypes in advance.
        if function.namespace != "profiler" and function is not torch.ops.aten.promote_types.default:
            self.operators.append((str(function), before, snapshot(inputs)))
        return result


def recorded(calls):
    with Recording() as recording:
        results = [call() for call in calls]
    return recording.operators, results


def tensors_in(result):
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in tensors_in(item)]
    return [] if result is None else [result]


def names_of_script(case):
    """Run the script as far as its timing, and return its variables."""
    setup, _ = reproducer(case, "retain").split("call()  # Warm up.")
    names = {"__name__": __name__}
    exec(setup, names)
    return names


def assert_same_calls(case):
    script_call = names_of_script(case)["call"]
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    assert (is_deterministic, torch.get_num_threads()) == (case["deterministic"], case["threads"]), case.id
    calls = building.build(case).timed.calls
    calls = [*calls, calls[0]]  # The script must begin again where the timed calls do.
    timed_operators, timed_results = recorded(calls)
    script_operators, script_results = recorded([script_call] * len(calls))
    assert timed_operators, case.id
    assert script_operators == timed_operators, case.id
    assert snapshot(tensors_in(script_results)) == snapshot(tensors_in(timed_results)), case.id


def small_case(op, axes):
    return random_cases.case_of(op, SMALL | axes)


@pytest.mark.parametrize("case", [small_case(*entry) for entry in CASES], ids=lambda case: case.id)
def test_a_script_has_the_operators_inputs_and_results_of_the_timed_calls(case):
    assert_same_calls(case)


def test_the_scripts_of_random_cases_make_the_timed_calls():
    for seed in range(25):
        axes = random_cases.random_case(seed).to_dict()
        case = Case(axes | {"batches": 2})
        if random_cases.may_crash(case) or random_cases.problem_of(case):
            continue  # Only a case that was timed gets a script.
        with ExitStack() as undo:
            undo.callback(ProcessState.current().restore)
            assert_same_calls(case)


@pytest.mark.parametrize(
    "axes",
    [
        {"op": "embedding_bag", "bags": 6, "phase": "step", "optimizer": "rwsadagrad"},
        {"op": "embedding_bag", "bags": 6, "per_sample_weights": "fixed"},
        {"op": "embedding", "lookups": 9},
        {"op": "embedding", "lookups": 9, "sparse": True, "coalesce": True, "phase": "step"},
        {"op": "dlrm", "bags": 6, "tables": 2, "sparse": True, "phase": "backward"},
    ],
)
def test_a_users_kernel_gets_the_options_that_it_gets_when_timed(tmp_path, axes):
    function = "embedding_bag" if "bags" in axes else "embedding"
    body = f"""
    torch.tensor(list(repr((len(rest), sorted(options))).encode())).sum()  # It shows among the operators' inputs.
    return torch.nn.functional.{function}(ids, table, *rest, **options)
    """
    (case,) = sweep_in(tmp_path, kernel(body), rows=50, dim=8, batches=2, impl="mine.py:mine", **axes).cases
    assert_same_calls(case)


@pytest.mark.parametrize("op", ["embedding", "embedding_bag", "sparse_lengths_sum"])
def test_a_plain_script_is_short_and_has_only_what_its_case_uses(op):
    script = reproducer(Case({"op": op}), "retain")
    assert len([line for line in script.splitlines() if line]) <= 23
    assert [word for word in ("optim", "grad_output", "weights", "compile", "cuda", "if ") if word in script] == []


@pytest.mark.parametrize("op", ["embedding_bag", "dlrm", "bucket_weighted"])
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_compiled_case_compiles_its_forward_pass(monkeypatch, op, phase):
    compilations = []

    def record(function=None, **options):
        compilations.append(options)
        return function or (lambda function: function)

    monkeypatch.setattr(torch, "compile", record)
    # The timed code and the script set these for good, so each is put back afterwards.
    for setting in ("_dynamo.config.error_on_recompile", "_functorch.config.donated_buffer"):
        module, _, name = f"torch.{setting}".rpartition(".")
        config = pytest.importorskip(module)
        monkeypatch.setattr(config, name, getattr(config, name, None), raising=False)
    assert_same_calls(small_case(op, {"impl": "compile", "phase": phase}))
    assert compilations == [{"fullgraph": True, "dynamic": False}] * 2


def test_a_script_for_cuda_puts_its_tensors_there_and_waits_for_the_gpu():
    script = reproducer(Case({"op": "embedding_bag", "device": "cuda", "phase": "backward"}), "retain")
    assignments = [node for node in ast.parse(script).body if isinstance(node, ast.Assign)]
    on_gpu = {ast.unparse(node.targets[0]) for node in assignments if "cuda" in ast.unparse(node.value)}
    assert on_gpu == {"batches", "offsets", "table", "grad_output"}
    assert "torch.cuda.synchronize(" in script and script.count("timer=clock") == 2
