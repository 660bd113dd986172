import importlib.util
import itertools
import re

import numpy as np
import pytest
import torch
import torch._dynamo.utils
import torch._inductor.config
from support.caffe2 import assert_agrees, reference_cases, tensors
from torch._subclasses.fake_tensor import FakeTensorMode

from bagbench import load_results
from bagbench.engine.worker.building import build as build_operator
from bagbench.engine.worker.unsupported import is_unsupported
from bagbench.model.case import Case
from bagbench.model.operator import WrongResult
from bagbench.suites.embeddings.timed import optimizers
from bagbench.suites.embeddings.timed.layers import eager
from bagbench.suites.embeddings.timed.layers.base import LayerSpec, TableSpec
from bagbench.suites.embeddings.timed.layers.quantized import QuantizedLayer
from bagbench.sweeps.files import load_sweep

pytestmark = pytest.mark.usefixtures("one_thread")

POOLINGS = ["none", "fixed", "learned"]
OPTIMIZERS = ["sgd", "adagrad", "rwsadagrad"]
needs_fbgemm = pytest.mark.skipif(not importlib.util.find_spec("fbgemm_gpu"), reason="needs the fbgemm extra")
FBGEMM = pytest.param("fbgemm", marks=needs_fbgemm)


def build(**axes):
    small = {"op": "dlrm", "rows": [3000, 50, 3], "dim": [16, 8, 4], "bag_size": [9, 3, 1], "bags": 20, "sparse": True}
    case = Case({**small, "lengths": "uniform", **axes})
    return build_operator(case)


def layer_around(table, **options):
    return eager.EagerLayer(LayerSpec([TableSpec(len(table), table.numpy(), "cpu")], **options))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("case", reference_cases("dlrm_create_emb"))
def test_pooling_agrees_with_caffe2(case, sparse):
    inputs = tensors(case, "inputs")
    expected = tensors(case, "outputs")
    layer = layer_around(inputs["table"], sparse=sparse, weighted_pooling=case["args"]["weighted_pooling"] or "none")
    for weights in layer.row_weights:
        weights.detach().copy_(inputs["v"])
    (output,) = layer.bind([[inputs["indices"]]], [inputs["lengths"]])[0]()
    output.backward(inputs["grad_output"])
    assert_agrees(output, expected["output"])
    assert_agrees(layer.tables[0].grad, expected["grad_table"])
    assert len(layer.learned_weights) == ("grad_v" in expected)
    for weights in layer.learned_weights:
        assert_agrees(weights.grad, expected["grad_v"])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("optimizer", "case"),
    [
        pytest.param(optimizer, *case.values, id=case.id)
        for optimizer, name in zip(OPTIMIZERS, ["sparse_sgd", "sparse_adagrad", "rowwise_sparse_adagrad"], strict=True)
        for case in reference_cases(name)
        if case.values[0]["args"].get("deduplicate", True)  # the others describe the bare operator, not DLRM
    ],
)
def test_updates_agree_with_caffe2(optimizer, case, sparse):
    inputs = tensors(case, "inputs")
    expected = tensors(case, "outputs")
    layer = layer_around(inputs["table"], sparse=sparse, optimizer=optimizer, epsilon=case["args"].get("epsilon", 0))
    layer.set_rate(case["args"]["learning_rate"])
    for accumulator in layer.accumulators():
        accumulator.copy_(inputs["moment"])
    for step in (1, 2):
        (forward,) = layer.bind([[inputs[f"indices_{step}"]]], [inputs[f"lengths_{step}"]])
        layer.step(forward, [inputs[f"grad_output_{step}"]])
        assert_agrees(layer.tables[0], expected[f"table_{step}"])
        if optimizer != "sgd":
            assert_agrees(*layer.accumulators(), expected[f"moment_{step}"])


@pytest.mark.parametrize("impl", ["eager", FBGEMM])
@pytest.mark.parametrize(("pooling", "optimizer"), list(itertools.product(POOLINGS, OPTIMIZERS)))
def test_steps_pass_the_check_and_then_hold_still(impl, pooling, optimizer):
    operator = build(
        phase="step", impl=impl, weighted_pooling=pooling, optimizer=optimizer, distribution="zipf", batches=4
    )
    operator.check()
    before = [table.detach().clone() for table in operator.timed.layer.tables]
    for call in itertools.islice(itertools.cycle(operator.calls), 3 * len(operator.calls)):
        call()
    operator.recheck()
    for table, earlier in zip(operator.timed.layer.tables, before, strict=True):
        torch.testing.assert_close(table.detach(), earlier, atol=1e-4, rtol=0)
        assert table.grad is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("phase", ["backward", "step"])
@pytest.mark.parametrize("sparse", [False, True])
def test_tables_have_their_own_shapes_and_dlrms_start(sparse, phase, dtype):
    operator = build(
        phase=phase, sparse=sparse, dtype=dtype, weighted_pooling="learned", optimizer="rwsadagrad", max_rows=2000
    )
    assert [tuple(table.shape) for table in operator.timed.layer.tables] == [(2000, 16), (50, 8), (3, 4)]
    assert float(operator.timed.layer.tables[0].detach().abs().max()) == pytest.approx(2000**-0.5, rel=0.01)
    operator.check()
    assert all((weights == 1).all() for weights in operator.timed.layer.row_weights)


@pytest.mark.parametrize(
    ("module", "name", "wrong"),
    [
        (eager, "lookup_weights", lambda weights, ids: [torch.ones(len(table_ids)) for table_ids in ids]),
        (optimizers, "RowWiseAdagrad", torch.optim.Adagrad),
    ],
)
def test_the_check_catches_ignored_weights_and_the_wrong_optimizer(monkeypatch, module, name, wrong):
    monkeypatch.setattr(module, name, wrong)
    with pytest.raises(WrongResult):
        build(phase="step", weighted_pooling="fixed", optimizer="rwsadagrad").check()


@pytest.mark.parametrize("impl", ["int8", "int4", FBGEMM])
@pytest.mark.parametrize("op", ["embedding_bag", "sparse_lengths_weighted_sum", "dlrm"])
def test_rivals_pass_the_check_on_eagers_inputs_and_can_fail_it(op, impl):
    axes = {"weighted_pooling": "fixed"} if op == "dlrm" else {"op": op, "rows": 3000, "dim": 16, "bag_size": 9}
    operator = build(impl=impl, **axes)
    operator.check()
    assert operator.digest == build(**axes).digest
    operator.calls[0] = operator.calls[1]
    with pytest.raises(WrongResult):
        operator.check()


@pytest.mark.parametrize(("impl", "dim", "word"), [("int8", 6, 4), ("int4", 12, 8)])
def test_quantized_rows_on_cuda_must_be_whole_words(impl, dim, word):
    build(impl=impl, dim=dim).check()
    with pytest.raises(NotImplementedError, match=f"on CUDA, {impl} needs a dim that {word} divides") as raised:
        QuantizedLayer(LayerSpec([TableSpec(5, np.ones((5, dim), dtype=np.float32), "cuda")]), bits=int(impl[3:]))
    assert is_unsupported(raised.value)


def peak_bytes(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.mark.parametrize(
    ("axes", "copies"),
    [
        ({"op": "embedding_bag"}, 2),
        *(({"op": "dlrm", "tables": 1, "optimizer": name}, n) for name, n in zip(OPTIMIZERS, [2, 5, 3], strict=True)),
    ],
)
def test_the_footprint_of_a_dense_step_is_its_measured_peak(axes, copies):
    case = Case({"phase": "step", "rows": 20_000, "dim": 64, "bags": 2, "bag_size": 2, "batches": 2, **axes})

    def work():
        operator = build_operator(case)
        for optimizer in operator.timed.layer.optimizers if case.op == "dlrm" else []:
            optimizer.param_groups[0]["foreach"] = True  # As on CUDA, which needs the most.
        operator.check()
        operator.calls[0]()
        operator.recheck()

    footprint = case.benchmark.footprint(case)
    table = 20_000 * 64 * 4
    assert peak_bytes(work) / table == pytest.approx(copies, abs=0.15)
    assert (footprint.resident + footprint.per_call) / table == pytest.approx(copies, abs=0.15)


def test_table_i_is_on_device_i_mod_n(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "copy_", lambda target, source: torch.ops.aten.copy_(target, source))
    with FakeTensorMode(allow_non_fake_inputs=True):
        operator = build(device="cuda", devices=2, inference=True, weighted_pooling="fixed")
        assert [str(output.device) for output in operator.calls[0]()] == ["cuda:0", "cuda:1", "cuda:0"]


def test_the_cap_and_the_lists_are_part_of_the_identity(write_sweep):
    text = '[[sweep]]\nop = "dlrm"\nrows = [[100, 20], [50, 50], [1, 2, 3]]\ntables = 2\nmax_rows = ["none", 30]'
    sweep = load_sweep(write_sweep(text))
    assert [case.id.removeprefix("dlrm-forward-tables:2-").partition("-dim")[0] for case in sweep.cases] == [
        *("rows:[100+20]", "rows:[100+20]-max_rows:30", "rows:50", "rows:50-max_rows:30")
    ]
    assert sweep.dropped.total() == 2


@pytest.mark.parametrize("name", ["dlrm", "dlrm_bench", "fbgemm", "param", "mlperf"])
def test_bundled_shapes_fit_a_16_gb_machine(name):
    for case in load_sweep(name).cases:
        footprint = case.benchmark.footprint(case)
        assert 0 < footprint.resident + footprint.per_call + footprint.host < 16e9


def test_implementations_are_stored_compared_and_set_side_by_side(cli, write_sweep):
    text = '[[sweep]]\nop = "dlrm"\nrows = [[100, 20]]\ndim = 7\nbags = 4\nimpl = ["int8", "eager", "int4"]'
    assert cli("run", "--sweep", write_sweep(text), "--processes", 2, "--out", "run.json").exit_code == 0
    frame = load_results("run.json")
    assert dict(zip(frame["impl"], frame["status"], strict=True)) == {
        "eager": "measured",
        "int8": "measured",
        "int4": "unsupported",
    }
    assert frame["rows"][0] == (100, 20)
    assert cli("compare", "run.json", "run.json", "--json", "v.json", "--csv", "v.csv").exit_code == 0
    report = cli("report", "run.json", "--by", "impl", "--markdown", "by.md").stdout
    assert [line.split() for line in report.splitlines() if line.startswith("case")] == [
        ["case", "eager", "int8", "int4"]
    ]
    (row,) = (line for line in report.splitlines() if line.startswith("dlrm"))
    assert len(re.findall(r"[\d.]+ [nµum]?s\b", row)) == 2
    assert len(re.findall(r"\([=?]?\d+\.\d+x\)", row)) == 1
    assert "even dim" in report
    assert "Did you mean 'impl'?" in cli("report", "run.json", "--by", "imp").stderr


# Inductor's probes of the CPU's vector instructions and its pool of compilers would each import torch afresh.
@torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1})
def test_compiling_happens_once_and_before_any_sample():
    earlier = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    operator = build(impl="compile", phase="backward", sparse=False, rows=100, dim=8, bag_size=3, tables=1)
    operator.check()
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    outputs = [forward()[0].detach().numpy() for forward in operator.timed.forwards]
    operator.recheck()
    assert earlier < graphs == torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert not np.array_equal(outputs[0], outputs[1])
