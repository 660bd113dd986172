"""What can be known of the CUDA path on any machine: where tensors live, and the order of events."""

import contextlib
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from bagbench.engine import capacity
from bagbench.engine import gpu as gpu_state
from bagbench.engine.protocol import Profile, Samples
from bagbench.engine.turns import to_replicate
from bagbench.engine.worker import clocks, memory, profiling
from bagbench.engine.worker.building import build as build_operator
from bagbench.engine.worker.building import refusal_for
from bagbench.judge.changes import measure_changes
from bagbench.judge.thresholds import Thresholds
from bagbench.model.case import Case
from bagbench.model.environment import Environment, Gpu
from bagbench.model.operator import Footprint
from bagbench.model.run import Run
from bagbench.model.samples import Outcome
from bagbench.model.verdict import Kind
from bagbench.workflows.recording import Recorder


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
        operator = build_operator(case)
        with Spy() as spy:
            operator.calls[0]()
    inputs = [*spy.tensors, operator.timed.grad_output]
    assert len(inputs) >= 3
    assert {tensor.device.type for tensor in inputs} == {"cuda"}


class Simulator:
    """A GPU with an asynchronous stream: launches take the host 10 µs, and kernels run in order when they can."""

    LAUNCH = 10e-6
    HERTZ = 1e9
    FLUSH = 70e-6
    EVENT = 2e-6

    def __init__(self):
        self.host = 0.0
        self.busy_until = 0.0
        self.log = []
        self.other_stream_busy_until = 0.0

    def launch_on_other_stream(self, seconds, joins=False):
        self.host += self.LAUNCH
        self.other_stream_busy_until = max(self.other_stream_busy_until, self.host) + seconds
        if joins:
            self.busy_until = max(self.busy_until, self.other_stream_busy_until)

    def launch(self, name, seconds):
        self.host += self.LAUNCH
        self.busy_until = max(self.busy_until, self.host) + seconds
        self.log.append(name)

    def read_clock(self):
        self.host += 1e-9  # Or a busy wait would never end.
        return self.host

    def synchronize(self, device=None):
        self.host = max(self.host, self.busy_until, self.other_stream_busy_until)
        self.log.append("sync")

    def event(gpu, enable_timing):
        class Event:
            def record(self, stream):
                gpu.launch("event", gpu.EVENT)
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
    )

    def empty(size, **_):
        return SimpleNamespace(zero_=lambda: gpu.launch("flush", gpu.FLUSH), numel=lambda: size)

    monkeypatch.setattr(clocks, "torch", SimpleNamespace(cuda=cuda, device=torch.device, empty=empty, int8=torch.int8))
    monkeypatch.setattr(clocks, "perf_counter", gpu.read_clock)
    return gpu


def calibrated(flush_l2):
    clock = clocks.CudaClock(["cuda"], flush_l2)
    clock.calibrate()
    return clock


def test_device_time_leaves_out_launch_gaps_and_wall_time_keeps_them(gpu):
    sample = calibrated(flush_l2=False).sample([lambda: gpu.launch("kernel", 2e-6)] * 64)
    assert sample["seconds"] == pytest.approx(2e-6)
    assert sample["wall"] == pytest.approx(10e-6, rel=0.01)
    assert not sample["launch_gaps"]


def test_wall_time_waits_for_a_long_kernel(gpu):
    sample = calibrated(flush_l2=False).sample([lambda: gpu.launch("kernel", 0.05)] * 2)
    assert (sample["seconds"], sample["wall"]) == (pytest.approx(0.05), pytest.approx(0.05, rel=0.01))


def test_the_flush_comes_before_every_call_and_outside_both_times(gpu):
    clock = calibrated(flush_l2=True)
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
    assert (sample["seconds"], sample["wall"]) == (pytest.approx(2e-6), pytest.approx(12e-6, rel=1e-3))


def test_a_call_that_waits_for_the_device_is_marked(gpu):
    def call():
        gpu.launch("kernel", 2e-6)
        gpu.synchronize()

    assert calibrated(flush_l2=False).sample([call] * 8)["launch_gaps"]


def test_a_planted_slowdown_has_its_size(gpu):
    sample = calibrated(flush_l2=False).sample([lambda: gpu.launch("kernel", 50e-6)] * 8, 0.1)
    assert sample["seconds"] == pytest.approx(55e-6, rel=1e-3)
    assert sample["wall"] == pytest.approx(1.1 * 52.5e-6, rel=0.02)


@pytest.mark.parametrize("flush_l2", [False, True])
@pytest.mark.parametrize("joins", [False, True])
def test_work_on_another_stream_gains_nothing(gpu, flush_l2, joins):
    def honest():
        gpu.launch("kernel", 5e-6)
        gpu.launch("kernel", 200e-6)

    def hidden():
        gpu.launch("kernel", 5e-6)
        gpu.launch_on_other_stream(200e-6, joins)

    base, new = (cuda_run([calibrated(flush_l2).sample([call] * 8)] * 3, "one") for call in (honest, hidden))
    assert [outcome.needs_wall_time for run in (base, new) for outcome in run.outcomes.values()] == [False, True]
    assert change_between(base, new).ratio == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("backend", "peak"), [("native", 3_000_000), ("cudaMallocAsync", 4_000_000)])
def test_the_peak_is_what_tensors_asked_for_and_not_their_blocks(monkeypatch, backend, peak):
    counters = {}
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: backend)
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda device: counters)
    for name in ("synchronize", "reset_peak_memory_stats"):
        monkeypatch.setattr(torch.cuda, name, lambda device: None)
    meter = memory.Meter(["cuda:0"])
    with meter.counting():
        counters |= {"requested_bytes.all.peak": 3_000_000, "allocated_bytes.all.peak": 4_000_000}
    assert meter.peak == peak


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("embedding_bag_backward_cuda_max does not have a deterministic implementation, but you set", "unsupported"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB.", "skipped"),
        ("CUDA error: out of memory", "skipped"),
        ("Triton Error [CUDA]: out of memory", "skipped"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "skipped"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "skipped"),
        ("CUDA error: an illegal memory access was encountered", "failed"),
    ],
)
def test_only_a_fault_is_a_failure(message, status):
    assert refusal_for(RuntimeError(message), None, is_building=True).error == status


def test_the_unprofiled_time_on_a_gpu_is_taken_before_the_profiler_attaches(monkeypatch):
    launch_seconds = [10e-6]

    def attaching(*_):
        launch_seconds[0] = 12e-6
        return {}

    monkeypatch.setattr(profiling, "self_times", attaching)
    monkeypatch.setattr(profiling, "by_function", lambda *_: {})
    profiler = profiling.CaseProfiler(lambda count: [], lambda calls: launch_seconds[0], ["cuda:0"])
    assert [profiler.profile(Profile(1, 1))["plain"] for _ in range(3)] == [10e-6] * 3


def test_each_further_worker_takes_room_on_the_gpu():
    case = Case({"op": "embedding", "device": "cuda"})
    assert [capacity.left_beside_contexts(10**9, case, workers) for workers in (1, 2, 4)] == [10**9, 4 * 10**8, 0]


def test_both_sides_must_fit_the_gpu():
    case = Case({"op": "embedding", "device": "cuda"})
    footprint = Footprint(resident=30 * 10**9, per_call=10**10, host=10**6, largest_block=0)
    assert capacity.why_too_large(case, footprint, 10**10, 80 * 10**9, 1, "retain") is None
    assert "80.0 GB of GPU memory for 2 sides" in capacity.why_too_large(
        case, footprint, 10**10, 80 * 10**9, 2, "retain"
    )


def cuda_run(clock_samples, pairing=None, name="H100", **state):
    case = Case({"op": "embedding", "device": "cuda"})
    reply = Samples([{**sample, "yardstick": 1.0} for sample in clock_samples], elapsed=1)
    replicates = [to_replicate(process, [reply], 1.0, state) for process in range(6)]
    for replicate in replicates:
        replicate.samples = [seconds * (1 + replicate.process / 1e4) for seconds in replicate.samples]
    environment = Environment(cpu="Some CPU", gpus=(Gpu(name),))
    return Run(
        {case.id: Outcome(case, "measured", replicates=replicates)}, environment=environment, pairing=pairing, method=1
    )


def change_between(base, new):
    (change,) = measure_changes(base, new, list(base.outcomes), Thresholds()).values()
    return change


@pytest.mark.parametrize("pairing", [None, "one"])
@pytest.mark.parametrize(("work", "on_wall_time"), [("kernel", False), ("none", True), ("waits", True)])
def test_a_call_that_events_cannot_time_is_judged_on_wall_time(gpu, work, on_wall_time, pairing):
    def run(host_seconds):
        def call():
            gpu.host += host_seconds
            if work != "none":
                gpu.launch("kernel", 2e-6)
            if work == "waits":
                gpu.synchronize()

        return cuda_run([calibrated(flush_l2=False).sample([call] * 8)] * 3, pairing)

    base = run(20e-6)
    change = change_between(base, run(60e-6))
    (outcome,) = base.outcomes.values()
    assert (change.on_wall_time, change.kind) == (on_wall_time, Kind.SLOWER if on_wall_time else Kind.SAME)
    assert outcome.figures()["judged_on"] == ("wall" if on_wall_time else "device")
    assert outcome.median > (15e-6 if on_wall_time else 1e-6)


@pytest.mark.parametrize(
    ("other", "kind"),
    [({"sm_mhz": 1980}, Kind.SLOWER), ({"sm_mhz": 1700}, Kind.INCONCLUSIVE), ({"name": "A100"}, Kind.INCONCLUSIVE)],
)
def test_stored_device_times_allow_for_another_clock_or_gpu(other, kind):
    def samples(seconds):
        return [{"seconds": seconds, "wall": 1e-3, "launch_gaps": False}] * 3

    assert change_between(cuda_run(samples(1e-4), sm_mhz=1980), cuda_run(samples(1.08e-4), **other)).kind == kind


def test_a_region_on_the_device_is_not_a_kernel():
    def event(name, device):
        return SimpleNamespace(name=name, device_type=SimpleNamespace(name=device))

    events = [event("Optimizer.step#SGD.step", "CPU"), event("add_kernel", "CUDA")]
    assert profiling._without_annotations([*events, event("Optimizer.step#SGD.step", "CUDA")]) == events


@pytest.fixture
def two_gpus(monkeypatch):
    """The second is exclusive and too hot, and a third may not be read. The driver lacks most readings."""

    def lacking(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def handle(index):
        if index == 2:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return index

    for name in ("MaxClockInfo", "TemperatureV", "PowerManagementLimit"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lacking)
    monkeypatch.setattr(gpu_state, "_count", lambda: 3)
    monkeypatch.setattr(gpu_state, "_handles", gpu_state._handles.__wrapped__)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", ["GPU-aa", "GPU-bb"].__getitem__)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "550.54")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda handle, clock: 1980 - 500 * handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda handle: 3 * handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", lambda handle: 0x20 if handle else 0x1)
    return [Gpu("H100", uuid="bb"), Gpu("H100", uuid="aa")]


def test_a_gpus_state_is_found_by_its_uuid(two_gpus):
    hot, idle = map(gpu_state.state_of, two_gpus)
    assert (hot["driver"], hot["sm_mhz"], hot["throttled_by"], idle["throttled_by"]) == ("550.54", 1480, ["heat"], [])
    assert gpu_state.state_of(Gpu("H100")) == {}


def test_throttling_is_read_from_old_drivers_and_from_those_without_the_old_call(two_gpus, monkeypatch):
    def not_found(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    for name in ("CurrentClocksThrottleReasons", "Temperature"):
        monkeypatch.delattr(pynvml, f"nvmlDeviceGet{name}", raising=False)
    assert gpu_state.state_of(two_gpus[0])["throttled_by"] == ["heat"]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", not_found)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda handle: 0x4, raising=False)
    assert gpu_state.state_of(two_gpus[0])["throttled_by"] == ["power cap"]


def test_an_exclusive_gpu_is_found_among_the_cases_devices(two_gpus):
    cases = [Case({"op": "embedding", "device": device}) for device in ("cuda", "cuda:1", "cpu")]
    assert capacity.exclusive_gpus(cases, two_gpus) == ["cuda:0"]


def test_throttling_is_warned_of(capsys):
    run = cuda_run([{"seconds": 1e-4, "wall": 1e-3, "launch_gaps": False}], throttled_by=["heat"])
    with Recorder(SimpleNamespace(pools=[run]), [run]):
        pass
    assert "lowered its clocks during 1 case (heat)" in capsys.readouterr().err
