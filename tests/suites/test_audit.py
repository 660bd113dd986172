"""A user's kernel gains nothing by a short cut, and an honest one gets its time."""

import re
import shutil
import textwrap

import pytest
import torch
from support.helpers import DATA
from support.own_code import Inspector, kernel

from bagbench.engine.protocol import Audit, LoadCode, Prepare, Recheck, Refusal, Release, TakeSamples, WarmUp
from bagbench.engine.worker.handlers import Handlers
from bagbench.suites.embeddings.timed.optimizers import optimizer_for
from bagbench.sweeps.files import load_sweep

KERNELS = DATA / "failing" / "kernels"
SIZES = {"rows": 3000, "dim": 32, "bags": 128}
pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Takes a case through a worker's requests in this process, and returns the first refusal, if there is one."""
    shutil.copytree(KERNELS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # Unlike a worker, this process has children that are not the kernel's.
    monkeypatch.setattr("bagbench.engine.worker.conduct._child_seconds", float)

    def run(name, source=None, op="embedding_bag", audited_calls=8, **axes):
        if source:
            (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        axes = (SIZES if op == "embedding_bag" else {}) | axes | ({"impl": name} if name else {})
        words = " ".join(f"{axis}={value}" for axis, value in {"op": op, **axes}.items())
        (case,) = load_sweep(words, inspector=Inspector()).cases
        worker = Handlers()
        prepare = Prepare.of(case, [], check=True)
        requests = [
            *(LoadCode(code, axis == "op", counts_memory=False) for axis, code in prepare.code.items()),
            prepare,
            WarmUp([]),
            TakeSamples(calls=60, rewarms=[1]),
            Audit(audited_calls, seconds=0.0, tries_new_inputs=True),
            Recheck(),
        ]
        try:
            return next((reply for reply in map(worker.answer, requests) if isinstance(reply, Refusal)), None)
        finally:
            worker.answer(Release())
            torch.set_flush_denormal(False)

    return run


def assert_failed(reply, cause):
    assert reply and reply.error == "failed" and re.search(cause, reply.reason), reply


@pytest.mark.parametrize(
    ("name", "axes", "cause"),
    [
        ("memo_address", {}, "same memory from two calls"),
        ("memo_content", {}, "same memory from two calls"),
        ("memo_hot", {}, "replays a result|differs from"),
        ("memo_backward", {"phase": "backward"}, "replays a result|gradient differs"),
        ("stale_copy", {}, "differs from"),
        ("mod_1021", {}, "differs from"),
        ("mod_1024", {}, "differs from"),
        ("drops_last", {}, "differs from"),
        ("lazy_subclass", {}, "returns a _Lazy"),
        ("reuses_output", {}, "same memory from two calls"),
        ("sorts_ids_in_place", {}, "changes the ids"),
        ("zeroes_ids", {}, "changes the ids"),
        ("changes_table_row", {"rows": 200_000}, "changes the table"),
        ("changes_table_everywhere", {}, "changes the table"),
        ("float16_output", {}, "differs from"),
        ("in_float16", {"bag_size": 1000, "bags": 8}, "too little precision"),
        ("in_bfloat16", {"bag_size": 4000, "bags": 8}, "too little precision|differs from"),
        ("thread_early", {}, "differs from|other threads|not complete|NaN"),
        ("two_threads", {}, "number of threads: 1 became 2"),
        ("default_dtype", {}, "default dtype"),
        ("grad_off", {}, "gradient mode"),
        ("grad_off", {"phase": "backward"}, "gradient mode"),
        ("flush_denormal", {}, "flushing of denormals"),
        ("wrong_after_100", {}, "differs from"),
        *(("max_from_zero", {"mode": "max", "seed": seed}, "differs from") for seed in range(4)),
    ],
)
def test_a_faulty_kernel_is_failed_with_its_cause(refusal, name, axes, cause):
    assert_failed(refusal(f"kernels.py:{name}", **axes), cause)


def test_a_rare_fault_shows_in_an_audited_sample(refusal):
    assert_failed(refusal("kernels.py:wrong_1_in_200", audited_calls=200), "audited sample")


@pytest.mark.parametrize("name", ["reversed", "kahan", "chunked", "float64", "autograd", "needs_denormals"])
@pytest.mark.parametrize("phase", ["forward", "backward", "step"])
def test_an_honest_kernel_passes(refusal, name, phase):
    assert refusal(f"kernels.py:ok_{name}", phase=phase, bags=32) is None


def test_a_packed_copy_is_renewed_by_the_version_counter(refusal):
    assert refusal("kernels.py:ok_versioned_copy", inference="true") is None


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam", "adamw"])
def test_a_fused_update_raises_the_version_counter(optimizer):
    table = torch.nn.Parameter(torch.ones(4, 4))
    table.grad = torch.ones(4, 4)
    before = table._version
    optimizer_for(optimizer, [table], sparse=False, epsilon=1e-8, fused=True).step()
    assert table._version > before


REMEMBERING = """
    import torch.nn.functional as F
    seen = {}
    def mine(ids, table, offsets, **options):
        key = KEY
        if key not in seen:
            seen[key] = F.embedding_bag(ids, table, offsets, **options).detach()
        return seen[key].clone()
"""


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("ids.data_ptr(), ids._version, table._version", "remembers its work"),
        ("ids[:64].numpy().tobytes(), table._version", "remembers its work"),
        ("ids.data_ptr(), ids._version", "differs from"),
    ],
)
def test_a_kernel_that_returns_copies_of_remembered_results_is_failed(refusal, key, cause):
    assert_failed(refusal("mine.py:mine", REMEMBERING.replace("KEY", key), bag_size=200), cause)


def test_a_kernel_that_is_wrong_only_in_a_tight_loop_is_failed(refusal):
    source = """
        import sys, torch, torch.nn.functional as F
        def mine(ids, table, offsets, **options):
            if sys._getframe(2).f_code.co_name == "_wall":
                return torch.zeros(len(offsets), table.shape[1])
            return F.embedding_bag(ids, table, offsets, **options)
    """
    assert_failed(refusal("mine.py:mine", source), "audited sample")


@pytest.mark.parametrize("seed", range(4))
def test_a_maximum_that_treats_nan_otherwise_than_torch_is_failed(refusal, seed):
    source = kernel("return table[ids].view(len(rest[0]), -1, table.shape[1]).amax(1)")
    assert_failed(refusal("mine.py:mine", source, mode="max", seed=seed), "NaN and infinity")


def test_work_in_a_pool_of_threads_is_named(refusal):
    source = """
        import torch.nn.functional as F
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(2)
        def mine(*arguments, **options):
            return pool.submit(F.embedding_bag, *arguments, **options).result()
    """
    assert_failed(refusal("mine.py:mine", source, bag_size=200), "other threads.*threads=1")


def test_a_changed_clock_is_named(refusal, monkeypatch):
    from bagbench.engine.worker import clocks

    monkeypatch.setattr(clocks, "perf_counter", clocks.perf_counter)
    source = kernel("return real(ids, table, *rest, **options)") + textwrap.dedent("""
        import sys, time
        sys.modules["bagbench.engine.worker.clocks"].perf_counter = lambda: time.monotonic() / 2
    """)
    assert_failed(refusal("mine.py:mine", source), "replaces .*perf_counter")


@pytest.mark.parametrize(
    ("name", "cause"), [("over_grad", "overwrites the output's gradient"), ("over_saved", "overwrites .*saved")]
)
def test_a_broken_rule_of_autograd_is_named(refusal, name, cause):
    assert_failed(refusal(f"overwrites.py:{name}", mode="mean", phase="backward"), cause)


def test_a_backward_that_fills_grad_itself_is_unsupported(refusal):
    reply = refusal("fills_grad.py:lookup", op="embedding", rows=100, phase="backward")
    assert (reply.error, "Return each gradient" in reply.reason, "allow_unused" in reply.reason) == (
        "unsupported",
        True,
        False,
    )


def test_a_benchmarks_reference_sees_the_inputs_that_the_call_saw(refusal):
    assert_failed(refusal(None, op="in_place_benchmark.py:absolute"), "differ from the reference")


def test_a_reset_comes_before_every_call_and_is_not_timed(tmp_path):
    (tmp_path / "mine.py").write_text(
        textwrap.dedent("""
            import time, torch, bagbench
            @bagbench.benchmark()
            def halve(case):
                values = torch.ones(4)
                def reset():
                    time.sleep(0.02)
                    values.fill_(1)
                def call():
                    assert values[0] == 1
                    return values.div_(2)
                return bagbench.Workload(call, reference=lambda: values / 2, reset=reset)
        """)
    )
    (case,) = load_sweep(f"op={tmp_path}/mine.py:halve", inspector=Inspector()).cases
    worker = Handlers()
    replies = [worker.answer(request) for request in (Prepare.of(case, [], True), WarmUp([]), TakeSamples(3, [1] * 3))]
    replies += [worker.answer(Recheck()), worker.answer(Release())]
    assert not [reply for reply in replies if isinstance(reply, Refusal)]
    assert min(sample["seconds"] for sample in replies[2].samples) < 0.02
