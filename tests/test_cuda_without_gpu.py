"""What can be known of the CUDA path on any machine: where tensors live, and the order of events."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from bagbench.cases.case import Case
from bagbench.measure import capacity
from bagbench.measure.worker import clocks, describe
from bagbench.operators import operator_for


class Spy(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.tensors = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.tensors += [value for value in (*args, *(kwargs or {}).values()) if isinstance(value, torch.Tensor)]
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("op", ["embedding", "embedding_bag", "sparse_lengths_sum", "sparse_lengths_weighted_sum"])
def test_every_input_is_on_the_device(op, monkeypatch):
    # The method's binding asks for a real CUDA runtime; the operator behind it does not.
    monkeypatch.setattr(torch.Tensor, "copy_", lambda target, source: torch.ops.aten.copy_(target, source))
    case = Case({"op": op, "rows": 2000, "device": "cuda", "inference": True})
    with FakeTensorMode(allow_non_fake_inputs=True):
        operator = operator_for(case)(case)
        with Spy() as spy:
            operator.calls[0]()
    inputs = [*spy.tensors, operator.grad_output]
    assert len(inputs) >= 3
    assert {tensor.device.type for tensor in inputs} == {"cuda"}


class Simulator:
    """A GPU with an asynchronous stream: launches take the host 10 µs, and kernels run in order when they can."""

    LAUNCH, HERTZ, FLUSH = 10e-6, 1e9, 70e-6

    def __init__(self):
        self.host, self.busy_until, self.log = 0.0, 0.0, []

    def launch(self, name, seconds):
        self.host += self.LAUNCH
        self.busy_until = max(self.busy_until, self.host) + seconds
        self.log.append(name)

    def synchronize(self, device=None):
        self.host = max(self.host, self.busy_until)
        self.log.append("sync")

    def event(gpu, enable_timing):
        class Event:
            def record(self, stream):
                gpu.launch("event", 0)
                self.time = gpu.busy_until

            def query(self):
                return self.time <= gpu.host

            def elapsed_time(self, end):
                assert end.query(), "read before the device had finished"
                return 1000 * (end.time - self.time)

        return Event()


@pytest.fixture
def gpu(monkeypatch):
    gpu = Simulator()
    cuda = SimpleNamespace(
        Event=gpu.event,
        synchronize=gpu.synchronize,
        _sleep=lambda cycles: gpu.launch("hold", cycles / gpu.HERTZ),
        device=lambda device: contextlib.nullcontext(),
        current_stream=lambda device: None,
        get_device_properties=lambda device: SimpleNamespace(L2_cache_size=500),
        reset_peak_memory_stats=lambda device: None,
        max_memory_allocated=lambda device: 5000,
    )

    def empty(size, **_):
        return SimpleNamespace(zero_=lambda: gpu.launch("flush", gpu.FLUSH), numel=lambda: size)

    monkeypatch.setattr(clocks, "torch", SimpleNamespace(cuda=cuda, device=torch.device, empty=empty, int8=torch.int8))
    monkeypatch.setattr(clocks, "perf_counter", lambda: gpu.host)
    return gpu


def test_device_time_leaves_out_launch_gaps_and_wall_time_keeps_them(gpu):
    sample = clocks.CudaClock(["cuda"], flush_l2=False).sample([lambda: gpu.launch("kernel", 2e-6)] * 64)
    assert sample["seconds"] == pytest.approx(2e-6)
    assert sample["wall"] == pytest.approx(10e-6, rel=0.01)
    assert not sample["launch_gaps"]


def test_wall_time_waits_for_a_long_kernel(gpu):
    sample = clocks.CudaClock(["cuda"], flush_l2=False).sample([lambda: gpu.launch("kernel", 0.05)] * 2)
    assert (sample["seconds"], sample["wall"]) == (pytest.approx(0.05), pytest.approx(0.05, rel=0.01))


def test_the_flush_comes_before_every_call_and_outside_both_times(gpu):
    clock = clocks.CudaClock(["cuda"], flush_l2=True)
    gpu.log.clear()
    sample = clock.sample([lambda: gpu.launch("kernel", 2e-6)] * 4)
    assert gpu.log == 2 * ["flush", "sync", "kernel", "sync"] + 2 * [
        "flush",
        "hold",
        "event",
        "kernel",
        "event",
        "sync",
    ]
    assert (sample["seconds"], sample["wall"]) == (pytest.approx(2e-6), pytest.approx(12e-6))
    assert sample["peak_memory"] == 4000


def test_a_call_that_waits_for_the_device_is_marked(gpu):
    def call():
        gpu.launch("kernel", 2e-6)
        gpu.synchronize()

    assert clocks.CudaClock(["cuda"], flush_l2=False).sample([call] * 8)["launch_gaps"]


def test_a_planted_slowdown_has_its_size(gpu):
    sample = clocks.CudaClock(["cuda"], flush_l2=False).sample([lambda: gpu.launch("kernel", 50e-6)] * 8, 0.1)
    assert sample["seconds"] == pytest.approx(55e-6, rel=1e-3)


def test_both_sides_must_fit_the_gpu():
    case = Case({"op": "embedding", "device": "cuda"})
    footprint = {"resident": 30 * 10**9, "per_call": 10**10, "host": 10**6, "gpu_free": 80 * 10**9}
    assert capacity.why_too_large(case, footprint, 10**10, 1, "retain") is None
    assert "80.0 GB of GPU memory for 2 sides" in capacity.why_too_large(case, footprint, 10**10, 2, "retain")


def test_driver_and_clocks_come_from_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert describe.gpu_state() == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-1, 550.54, 1980, 2619, 1980, 41, 700.00'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (state,) = describe.gpu_state()
    assert (state["driver"], state["sm_mhz"], state["memory_mhz"]) == ("550.54", "1980", "2619")
